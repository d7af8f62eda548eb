"""How preparation, training and ranking behave on large logs. docs/scale.md has the figures.

    python -m benchmarks.scale --work DIR [prepare] [training] [ranking] [skew]

Logs are made in DIR once (about 3 GB, and 8 GB more while the largest is prepared). Each command runs in a
fresh process, and its figures cover everything that it starts.
"""

import argparse
import json
import shutil
from pathlib import Path

from benchmarks.markdown import header, row
from benchmarks.scale_logs import HUGE_USER, Logs
from benchmarks.scale_meter import Usage, measured

PROBES = ("-m", "benchmarks.scale_probes")
STEPS = 400
SIMULATED = ("data.positive_from=4",)
ONE_EPOCH = ("train.max_epochs=1", "scaling.engine=local")


def lccf(*arguments: object) -> Usage:
    return measured("-m", "lightning_ccf", *arguments)


def cost(usage: Usage) -> list[str]:
    return [f"{usage.cpu_seconds:.0f}", f"{usage.wall_seconds:.0f}", f"{usage.peak_gib:.2f}"]


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def prepared(log: Path, *settings: str) -> Path:
    """Left as it is when an earlier part has made it."""
    out = log.with_name("prepared")
    if not (out / "manifest.json").exists():
        lccf("prepare", "recommender", f"data.path={log}", *settings, "--out", out)
    return out


def prepare(logs: Logs) -> None:
    header("Events", "Input", "Engine", "CPU s", "Wall s", "Peak GiB", "Rows a CPU second")
    prepare_one(logs, 10**7, "csv", "local")
    prepare_one(logs, 10**7, "parquet", "local")
    prepare_one(logs, 10**7, "parquet", "ray")
    prepare_one(logs, 10**8, "parquet", "ray")


def prepare_one(logs: Logs, rows: int, kind: str, engine: str) -> None:
    log = logs.simulated(rows, 10**6, kind)
    out = emptied(log.with_name("prepared"))
    usage = lccf(
        "prepare", "recommender", f"data.path={log}", *SIMULATED, f"scaling.engine={engine}", "--out", out
    )
    kept = json.loads((out / "manifest.json").read_text())["rows"]
    row(f"{kept:,}", kind, engine, *cost(usage), f"{round(kept / usage.cpu_seconds, -3):,.0f}")


def training(logs: Logs) -> None:
    memory = ("Model and optimiser GiB", "A worker's peak beyond them", "All processes' peak")
    header("Events", "Trained items", "Ranks", "CPU ms a step", "Wall ms a step", *memory)
    for ranks in (1, 2):
        for rows, items in ((2 * 10**6, 10**4), (10**7, 10**6), (10**8, 10**6)):
            train_one(logs, rows, items, ranks)


def train_one(logs: Logs, rows: int, items: int, ranks: int) -> None:
    data = prepared(logs.simulated(rows, items), *SIMULATED)
    usage = measured(*PROBES, "steps", data, ranks, emptied(data.with_name("steps")), STEPS)
    found = json.loads(usage.output)
    times = (f"{1000 * found[key]:.1f}" for key in ("cpu_seconds", "wall_seconds"))
    sizes = (found["state_gib"], usage.largest_gib - found["state_gib"], usage.peak_gib)
    row(f"{found['events']:,}", f"{found['items']:,}", ranks, *times, *(f"{gib:.2f}" for gib in sizes))


def ranking(logs: Logs) -> None:
    header("Command", "CPU s", "Wall s", "Peak GiB")
    data = prepared(logs.wide(), "data.split=leave_one_out")
    run, rule = (
        emptied(data.with_name("run")),
        ("constraint.name=discrete", "constraint.rule=replace_nearest"),
    )
    settings = (
        f"data.path={data}",
        *rule,
        "evaluation.sample_users=200",
        "evaluation.max_users=200",
        *ONE_EPOCH,
    )
    row("train", *cost(lccf("train", "recommender", *settings, "--out", run)))
    row("evaluate", *cost(lccf("evaluate", run, "evaluation.max_users=null")))
    row("recommend --all", *cost(lccf("recommend", run, "--all", "--out", run / "top.parquet")))


def skew(logs: Logs) -> None:
    header("Log", "Command", "CPU s", "Wall s", "Peak GiB")
    balances = {}
    for name, log in (("even", logs.skewed(False)), ("skewed", logs.skewed(True))):
        data, run = emptied(log.with_name("prepared")), emptied(log.with_name("run"))
        row(name, "prepare", *cost(lccf("prepare", "recommender", f"data.path={log}", "--out", data)))
        settings = (f"data.path={data}", "constraint.name=none", "train.batch_size=1024", "backbone.dim=16")
        settings += ("evaluation.max_users=20000", *ONE_EPOCH)
        row(name, "train", *cost(lccf("train", "recommender", *settings, "--out", run)))
        row(name, "recommend --user", *cost(lccf("recommend", run, "--user", HUGE_USER)))
        balances[name] = json.loads(measured(*PROBES, "balance", data, 1024).output)
    header("Log", "Ranks", "Busiest rank's work over the mean", "The same, step by step")
    for name, by_ranks in balances.items():
        for ranks, ratios in by_ranks.items():
            row(name, ranks, *(f"{ratio:.2f}" for ratio in ratios))


PARTS = {part.__name__: part for part in (prepare, training, ranking, skew)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}. Default: all.")
    parser.add_argument("--work", type=Path, required=True, help="A folder for the logs and the runs.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    for name in arguments.parts or PARTS:
        PARTS[name](Logs(arguments.work.resolve()))


if __name__ == "__main__":
    main()
