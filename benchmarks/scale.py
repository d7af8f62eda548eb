"""How preparing, training and ranking behave on large logs.

    python -m benchmarks.scale --work DIR [growth] [prepare] [skew] [--times 10]

Logs are made in DIR once (about 3 GB, and 8 GB more while the largest is prepared). Each command runs in a
fresh process, and its figures cover everything that it starts.
"""

import argparse
import json
import os
import shutil
from pathlib import Path

import numpy as np

from benchmarks.markdown import header, row
from benchmarks.scale_logs import SIMULATED, Logs, emptied
from benchmarks.scale_meter import Usage, lccf
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.tasks import load_config, task_for

_EVENTS = 10**7
_ONE_EPOCH = ("train.max_epochs=1", "train.catch_up_epochs=0", "scaling.engine=local")


def cost(usage: Usage) -> list[str]:
    return [f"{usage.cpu_seconds:.0f}", f"{usage.peak_gib:.2f}"]


def growth(logs: Logs, times: int = 10) -> None:
    """From raw files to every user's list with the default model, on `times` ten million events."""
    log = logs.repeated(logs.simulated(_EVENTS, 10**6), times)
    out = emptied(log.with_name("whole"))
    run, export = out / "run", out / "export"

    def listed(run: Path) -> Usage:
        lists = run.with_name(f"{run.name}-lists")
        return lccf("recommend", run, "scaling.engine=local", "--all", "--index", export, "--out", lists)

    header(f"Command on {times * _EVENTS:,} events", "CPU s", "Peak GiB", "Target")
    train = lccf("train", "recommender", f"data.path={log}", SIMULATED, *_ONE_EPOCH, "--out", run)
    row("`train`", *cost(train), "under 12 GiB")
    row("`export --index`", *cost(lccf("export", run, "--no-onnx", "--index", "--out", export)), "the same")
    row("`recommend --all`", *cost(listed(run)), "the same")
    fewer = listed(_with_fewer_users(run, times))
    row(f"`recommend --all` for 1/{times} of the users", *cost(fewer), "the memory of all users")


def _with_fewer_users(run: Path, divisor: int) -> Path:
    """The same model and items, beside only the first shards of users."""
    copy = shutil.copytree(run, run.with_name("fewer"), copy_function=os.link)
    file = copy / "prepared" / "manifest.json"
    manifest = json.loads(file.read_text())
    file.unlink()
    file.write_text(json.dumps(manifest | {key: manifest[key] // divisor for key in ("shards", "users")}))
    return copy


def prepare(logs: Logs, times: int = 10) -> None:
    header("Events", "Input", "Engine", "CPU s", "Peak GiB", "Driver's GiB", "Rows a CPU second")
    small = logs.simulated(_EVENTS, 10**6)
    for log, kind, engine in (
        (logs.simulated(_EVENTS, 10**6, "csv"), "CSV", "local"),
        (small, "Parquet", "local"),
        (small, "Parquet", "ray"),
        (logs.repeated(small, times), "Parquet", "ray"),
    ):
        out = emptied(log.with_name("prepared"))
        settings = (f"data.path={log}", SIMULATED, f"scaling.engine={engine}")
        usage = lccf("prepare", "recommender", *settings, "--out", out)
        kept = json.loads((out / "manifest.json").read_text())["rows"]
        rate = f"{round(kept / usage.cpu_seconds, -3):,.0f}"
        row(f"{kept:,}", kind, engine, *cost(usage), f"{usage.driver_gib:.2f}", rate)


def skew(logs: Logs, _: int = 0) -> None:
    """Work is the positions in a batch, padding included. Ranks wait for each other at every step."""
    header("Log", "Busiest of 2 ranks over the mean", "Of 8", "Positions for each event")
    for name, log in (("50 each", logs.skewed(False)), ("One user's", logs.skewed(True))):
        data = emptied(log.with_name("prepared"))
        lccf("prepare", "recommender", f"data.path={log}", "scaling.engine=local", "--out", data)
        works = [_work(data, ranks) for ranks in (2, 8)]
        ratios = (f"{work[..., 0].max(0).sum() / work[..., 0].mean(0).sum():.2f}" for work in works)
        row(name, *ratios, f"{works[1][..., 0].sum() / works[1][..., 1].sum():.2f}")


def _work(data: Path, ranks: int) -> np.ndarray:
    """[ranks, steps, 2]: each batch's positions and targets."""
    settings = {"data.path": str(data), "constraint.name": "none", "train.batch_size": 1024}
    config = load_config("recommender", settings)
    source = task_for(config).stages(Location.of(data))[0].feed({})
    sampler = ShardSampler(source.shard_rows, 1024, source.rows_per_fetch, config.seed, ranks)
    return np.array(
        [
            [
                (batch.events.items.size, len(batch.targets.items))
                for rows in sampler.row_ranges(0, rank)
                for batch in source.train_batches(rows)
            ]
            for rank in range(ranks)
        ]
    )


PARTS = {part.__name__: part for part in (growth, prepare, skew)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}. Default: all.")
    parser.add_argument("--work", type=Path, required=True, help="A folder for the logs and the runs.")
    parser.add_argument(
        "--times", type=int, default=10, help="The larger log, in tens of millions of events."
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    for name in arguments.parts or PARTS:
        PARTS[name](Logs(arguments.work.resolve()), arguments.times)


if __name__ == "__main__":
    main()
