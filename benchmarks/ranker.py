"""The default recommender beside a LightGBM re-ranker: python -m benchmarks.ranker --work DIR STUDY...

The logs are read from LCCF_DATA_DIR. Each run's result is kept in DIR, and processes that are given the same
DIR share the runs among them. CPU seconds are those of whole commands, with their imports and children.
"""

import argparse
import fcntl
import hashlib
import json
import os
import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd

import lightning_ccf
from benchmarks.accuracy import logs
from benchmarks.markdown import header, row
from benchmarks.peer_environments import peer_python
from benchmarks.scale_logs import SIMULATED, Logs
from benchmarks.scale_meter import lccf, measured

LAST_TENTH = ("movietweetings", "ml-100k", "groceries-sample", "groceries")
DAILY = ("daily-movietweetings", "daily-groceries-sample")
DRIVER = "driver"
DAYS, K = 7, 10
_ITEMS_PER_ROW = 0.1
# The command line, whose last line of output is then the CPU time of its own process.
_TIMED = (
    "import atexit, runpy, time; atexit.register(lambda: print(time.process_time())); "
    "runpy.run_module('lightning_ccf', run_name='__main__')"
)


def rival_python():
    return peer_python("reranker", ["lightgbm==4.7.0", "pandas", "pyarrow", "scipy"])


@contextmanager
def locked(file, wait=True):
    with file.open("w") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def read_log(name, work):
    """`user` and `item` as text, `time`, and `rating` where the log has one, oldest first."""
    with locked(work / "logs.lock"):
        path = logs(Path(os.environ["LCCF_DATA_DIR"]), work)[name]()["data.path"]
    if path.suffix == ".parquet":
        names = {"household_id": "user", "product_id": "item", "transaction_timestamp": "time"}
        log = pd.read_parquet(path).rename(columns=names)[["user", "item", "time"]]
    else:
        columns, ids = ["user", "item", "rating", "time"], {"user": str, "item": str}
        log = pd.read_csv(path, sep=r"::|\t", names=columns, dtype=ids, engine="python")
        log["time"] = pd.to_datetime(log["time"], unit="s")
    return log.astype({"user": str, "item": str}).sort_values("time", kind="stable")


def ndcg(lists, hidden):
    """For each user of the `hidden` events. `lists` has rows of user and item, each user's best first."""
    discounts = 1 / np.log2(np.arange(K) + 2)
    listed = lists.groupby("user")["item"].agg(list)
    return [
        float(discounts[[n for n, item in enumerate(listed.get(user, [])[:K]) if item in wanted]].sum())
        / float(discounts[: len(wanted)].sum())
        for user, wanted in hidden.groupby("user")["item"].agg(set).items()
    ]


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of_lccf(*arguments):
    """The kernel's count is exact but misses workers that are killed, which the meter samples."""
    before = _cpu_of_children()
    sampled = lccf(*arguments).cpu_seconds
    return max(sampled, _cpu_of_children() - before)


def written(events, file):
    events.to_parquet(file, index=False)
    return file


def rival(past, hidden, seed, folder):
    files = (
        written(past[["user", "item", "time"]], folder / "rival-past.parquet"),
        written(hidden[["user"]].drop_duplicates(), folder / "rival-users.parquet"),
        folder / "rival-lists.parquet",
    )
    command = [rival_python(), Path(__file__).with_name("ranker_peer.py"), *files, str(seed)]
    before = _cpu_of_children()
    subprocess.run(command, check=True)
    return {"cpu": _cpu_of_children() - before, "ndcg": ndcg(pd.read_parquet(files[-1]), hidden)}


def trained(past, seed, settings, run):
    """Trains, and returns the CPU seconds."""
    path = written(past, run.with_suffix(".parquet"))
    return cpu_of_lccf("train", "recommender", f"data.path={path}", f"seed={seed}", *settings, "--out", run)


def own_ndcg(run, hidden):
    return ndcg(lightning_ccf.load(run).recommend(hidden["user"].unique().tolist(), k=K), hidden)


def network_of(run):
    learned = json.loads((run / "metrics.json").read_text())["details"]["test"]["learned"] or {}
    added = (learned.get("network_gain") or {}).get("validation/added")
    return {"is_served": learned.get("serves_network", False), "added": added}


def last_tenth(log, seed, settings, folder):
    is_hidden = log["time"] >= log["time"].iloc[len(log) * 9 // 10]
    past, hidden, run = log[~is_hidden], log[is_hidden], folder / "run"
    own = {"cpu": trained(past, seed, settings, run), "ndcg": own_ndcg(run, hidden)}
    return {"own": own, "rival": rival(past, hidden, seed, folder), "network": network_of(run)}


def daily(log, seed, settings, folder):
    """`cpu` is that of one day's update or refit. The log's last day is cut short, and so is left out."""
    day = log["time"].dt.floor("D")
    days, run = pd.date_range(end=day.max(), periods=DAYS + 1)[:-1], folder / "run"
    trained(log[day < days[0]], seed, settings, run)
    network, own, rivals = network_of(run), [], []
    for number, today in enumerate(days):
        events, updated = log[day == today], folder / f"day-{number}"
        rivals.append(rival(log[day < today], events, seed, folder))
        path = written(events, updated.with_suffix(".parquet"))
        cpu = cpu_of_lccf("update", run, "--data", path, "--out", updated)
        own.append({"cpu": cpu, "ndcg": own_ndcg(run, events)})
        run = updated
    return {"own": _pooled(own), "rival": _pooled(rivals), "network": network}


def _pooled(days):
    return {"cpu": mean(day["cpu"] for day in days), "ndcg": [each for day in days for each in day["ndcg"]]}


def cached(work, name, settings, compute, wait=True):
    """A run that was cut short starts again, since a resumed one would understate its CPU time."""
    folder = work / (name + f"-{hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}" * bool(settings))
    record = folder.with_suffix(".json")
    with locked(folder.with_suffix(".lock"), wait):
        if not record.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            record.write_text(json.dumps(compute(folder)))
        return json.loads(record.read_text())


def result(study, seed, settings, work, wait=True):
    def compute(folder):
        log = read_log(study.removeprefix("daily-"), work)
        return (daily if study in DAILY else last_tenth)(log, seed, settings, folder)

    return cached(work, f"{study}-{seed}", settings, compute, wait)


def report(study, runs):
    scores = {side: [mean(run[side]["ndcg"]) for run in runs] for side in ("own", "rival")}
    cpu = {side: mean(run[side]["cpu"] for run in runs) for side in scores}
    added = [run["network"]["added"] for run in runs if run["network"]["added"] is not None]
    row(
        study,
        len(runs),
        *(f"{mean(each):.4f} ({min(each):.4f} to {max(each):.4f})" for each in scores.values()),
        f"{mean(scores['own']) / mean(scores['rival']):.3f}",
        *(f"{each:.0f}" for each in cpu.values()),
        f"{cpu['own'] / cpu['rival']:.1f}",
        f"{sum(run['network']['is_served'] for run in runs)} of {len(runs)}",
        f"{mean(added):+.4f}" if added else "",
    )


def driver(rows, settings, folder):
    log = Logs(folder.parent).simulated(rows, int(rows * _ITEMS_PER_ROW))
    keys = (f"data.path={log}", SIMULATED, "scaling.engine=ray", *settings)
    usage = measured("-c", _TIMED, "train", "recommender", *keys, "--out", folder / "run")
    return {"own": float(usage.output.split()[-1]), "all": usage.cpu_seconds, "gib": usage.peak_gib}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for `lccf train`")
    parser.add_argument("--rows", type=int, default=10**7, help="the events of `driver`")
    parser.add_argument("--install", action="store_true", help="only install the rival")
    parser.add_argument("studies", nargs="*", help=f"{', '.join((*LAST_TENTH, *DAILY))} or {DRIVER}")
    options = parser.parse_args()
    if options.install:
        rival_python()
        return
    if unknown := set(options.studies) - {*LAST_TENTH, *DAILY, DRIVER}:
        parser.error(f"no such study: {', '.join(unknown)}")
    if not options.work or not options.studies:
        parser.error("give --work and at least one study")
    os.environ["OMP_NUM_THREADS"] = "1"
    work, settings, seeds = options.work.resolve(), options.set, range(options.seeds)
    work.mkdir(parents=True, exist_ok=True)
    if studies := [each for each in options.studies if each != DRIVER]:
        rival_python()
        # The first pass leaves out the runs that another process is making, and the second waits for them.
        for study in studies:
            for seed in seeds:
                with suppress(BlockingIOError):
                    result(study, seed, settings, work, wait=False)
        scores, costs = ("NDCG@10", "The rival's", "Ratio"), ("CPU s", "The rival's", "Ratio")
        header("Study", "Seeds", *scores, *costs, "Network served", "It added in validation")
        for study in studies:
            report(study, [result(study, seed, settings, work) for seed in seeds])
    if DRIVER in options.studies:
        cpu = cached(work, f"{DRIVER}-{options.rows}", settings, partial(driver, options.rows, settings))
        header("Events", "The driver's CPU s", "All processes'", "Share", "Peak GiB")
        share = f"{cpu['own'] / cpu['all']:.1%}"
        row(f"{options.rows:,}", f"{cpu['own']:.0f}", f"{cpu['all']:.0f}", share, f"{cpu['gib']:.1f}")


if __name__ == "__main__":
    main()
