"""The table of docs/performance.md:  python -m benchmarks.speed [PART ...] [--gpu]"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.markdown import header

PARTS = ("rectools", "recbole", "steps", "ray", "ddp", "launch", "start-up", "forecaster")
GPU_SETTINGS = {
    "scaling.use_gpu": True,
    "scaling.threads": None,
    "train.batch_size": 4096,
    "backbone.dim": 128,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--gpu", action="store_true", help="time `steps` on a GPU, with a simulated log")
    parser.add_argument("--install", action="store_true", help="only install the peers")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    parts = ["steps"] if options.gpu else options.parts or PARTS
    if options.install:
        install(parts)
        return
    header("Measure", "Ours", "Other", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        measure(parts, options.gpu, Path(scratch))


def install(parts):
    from benchmarks import peer_setups

    for part, name in (("rectools", "rectools"), ("recbole", "recbole"), ("forecaster", "ngboost")):
        if part in parts:
            getattr(peer_setups, f"{name}_python")()


def measure(parts, on_gpu, folder):
    import torch

    import lightning_ccf
    from benchmarks import speed_peers, speed_steps, speed_workers

    if on_gpu:
        log = lightning_ccf.simulate(4_000_000, users=50_000, items=100_000, out=folder / "simulated")
        prepared = lightning_ccf.prepare(
            "recommender", {"data.path": log["data.path"]}, out=folder / "prepared"
        )
    else:
        torch.set_num_threads(1)
        prepared = lightning_ccf.prepare("ml-100k", out=folder / "prepared")
    actions = {
        "rectools": lambda: speed_peers.rectools(prepared, folder),
        "recbole": lambda: speed_peers.recbole(prepared, folder),
        "steps": lambda: speed_steps.steps(prepared, GPU_SETTINGS if on_gpu else {}),
        "ray": lambda: speed_workers.one_ray_worker(prepared),
        "ddp": lambda: speed_workers.two_workers(prepared),
        "launch": lambda: speed_workers.launch(prepared),
        "start-up": speed_steps.start_up,
        "forecaster": lambda: subprocess.run(
            [sys.executable, "-m", "benchmarks.forecaster_speed"], check=True
        ),
    }
    for part in parts:
        actions[part]()


if __name__ == "__main__":
    main()
