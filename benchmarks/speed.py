"""The figures of docs/performance.md:  python -m benchmarks.speed [PART ...] [--work DIR] [--gpu]"""

import argparse
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.markdown import header, row

DEFAULT_PARTS = ("workers", "matrix", "rectools", "network", "lightgbm", "growth")
PARTS = (
    *DEFAULT_PARTS,
    "recbole",
    "steps",
    "compile",
    "ray",
    "launch",
    "start-up",
    "forecaster",
    "index",
    "memory",
)
_WIDE = [{"backbone.name": name, "backbone.dim": 256} for name in ("sasrec", "hstu")]
_ON_GPU = {"scaling.use_gpu": True, "scaling.threads": None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: the first six"
    )
    parser.add_argument("--work", type=Path, help="a folder that keeps the large logs for another run")
    parser.add_argument("--gpu", action="store_true", help="in place of the parts, test and time one GPU")
    parser.add_argument("--install", action="store_true", help="only install the peers")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    parts = [] if options.gpu else options.parts or DEFAULT_PARTS
    if options.install:
        install(parts)
        return
    header("Measure", "Ours", "Other", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        if options.gpu:
            measure_gpu(Path(scratch))
        else:
            measure(parts, Path(scratch), (options.work or Path(scratch)).resolve())


def install(parts):
    from benchmarks import peer_setups

    peers = {"rectools": "rectools", "recbole": "recbole", "forecaster": "ngboost", "lightgbm": "lightgbm"}
    for part, name in peers.items():
        if part in parts:
            getattr(peer_setups, f"{name}_python")()


def measure_gpu(folder):
    import torch

    import lightning_ccf
    from benchmarks import speed_steps

    if not torch.cuda.is_available():
        raise SystemExit("--gpu needs a GPU, and torch sees none.")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not cluster"], stdout=sys.stderr
    )
    row("The `gpu` tests", "fail" if tests.returncode else "pass", "", "", "pass")
    log = lightning_ccf.simulate(12_000_000, users=100_000, items=100_000, out=folder / "simulated")
    prepared = lightning_ccf.prepare("recommender", {"data.path": log["data.path"]}, out=folder / "prepared")
    speed_steps.steps(prepared, _ON_GPU | _WIDE[0])
    speed_steps.matrix_rates(prepared, _ON_GPU, _WIDE, (False, True, "graphs"), steps=32)


def measure(parts, folder, work):
    import torch

    import lightning_ccf
    from benchmarks import (
        forecaster_speed,
        scale,
        scale_memory,
        scale_workers,
        speed_network,
        speed_peers,
        speed_steps,
        speed_workers,
    )
    from benchmarks.scale_logs import Logs

    torch.set_num_threads(1)
    movies = cache(lambda: lightning_ccf.prepare("ml-100k", out=folder / "prepared"))
    models = [{}, {"backbone.dim": 128}, _WIDE[0]]
    actions = {
        "rectools": lambda: speed_peers.rectools(movies(), folder),
        "network": lambda: speed_network.beside_hybrid(work),
        "recbole": lambda: speed_peers.recbole(movies(), folder),
        "steps": lambda: speed_steps.steps(movies(), {}),
        "matrix": lambda: speed_steps.matrix_rates(movies(), {}, models, [False], steps=12),
        "compile": lambda: speed_steps.matrix_rates(movies(), {}, [{}], [False, True], steps=12),
        "ray": lambda: speed_workers.one_ray_worker(movies()),
        "launch": lambda: speed_workers.launch(movies()),
        "start-up": speed_steps.start_up,
        "lightgbm": lambda: forecaster_speed.beside_lightgbm(folder),
        "workers": lambda: scale_workers.workers(Logs(work)),
        "index": lambda: scale_workers.index(Logs(work)),
        "memory": lambda: scale_memory.memory(Logs(work)),
        "growth": lambda: scale.growth(Logs(work)),
        "forecaster": lambda: subprocess.run(
            [sys.executable, "-m", "benchmarks.forecaster_speed"], check=True
        ),
    }
    for part in parts:
        actions[part]()


if __name__ == "__main__":
    main()
