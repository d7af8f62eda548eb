"""The figures of docs/nightly.md.

    python -m benchmarks.nightly --work DIR update requests promotions nights gate forecasts

The timed studies, `update` and `requests`, need a quiet machine with two cores.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import lightning_ccf
from benchmarks import nightly_forecasts, nightly_load
from benchmarks.markdown import header, row
from benchmarks.ranker import read_log
from benchmarks.scale_meter import lccf

ITEMS, NIGHTS, MILLION = 100_000, 14, 10**6
# What goes wrong with each of these nights' files. On the night after, the whole of it comes as well.
FAULTS = {3: "truncated", 6: "sent again", 9: "mangled ids", 12: "a future date"}
GATED = {
    "movietweetings": {},
    "groceries-sample": {},
    "ml-100k": {"data.positive_from": 4, "evaluation.candidates": "rated"},
}


@cache
def groceries(work):
    """The log in order of time. The 92,331 products get their median price, and copies fill their table."""
    folder = Path(os.environ["LCCF_DATA_DIR"]) / "complete-journey"
    log, table = (pd.read_parquet(folder / f"{name}.parquet") for name in ("transactions", "products"))
    prices = (log["sales_value"] / log["quantity"].clip(lower=1)).groupby(log["product_id"]).median()
    table["price"] = table["product_id"].map(prices.round(2))
    copies = table.sample(ITEMS - len(table), random_state=0)
    table = pd.concat([table, copies.assign(product_id=10**8 + np.arange(len(copies)))])
    table.to_parquet(work / "products.parquet", index=False)
    log = log[["household_id", "product_id", "transaction_timestamp"]].set_axis(
        ["user", "item", "time"], axis=1
    )
    return log.sort_values("time", kind="stable")


def trained(work, name, log, items="products.parquet"):
    """The run, and its wall seconds if it was not there already."""
    if (work / name / "metrics.json").exists():
        return work / name, None
    log.to_parquet(file := work / f"{name}.parquet", index=False)
    usage = lccf(
        "train",
        "recommender",
        f"data.path={file}",
        f"data.item_features={work / items}",
        "--out",
        work / name,
    )
    return work / name, usage.wall_seconds


def simulated(work):
    """A million simulated events on 100,000 items, and a hundredth more. The network is served there."""
    if not (work / "simulation").exists():
        lightning_ccf.simulate(MILLION + MILLION // 100, items=ITEMS, out=work / "simulation")
        table, random = pd.read_parquet(work / "simulation/items.parquet"), np.random.default_rng(0)
        table["price"] = random.lognormal(1, 1, ITEMS).round(2)
        table["brand"] = random.choice(["Private", "National"], ITEMS, p=[0.2, 0.8])
        table["product_category"] = [f"c{n}" for n in random.integers(300, size=ITEMS)]
        table["department"] = random.choice(["GROCERY", "DRUG GM", "PRODUCE"], ITEMS)
        table.to_parquet(work / "simulated-items.parquet", index=False)
    log = pd.read_parquet(work / "simulation/log", columns=["user", "item", "timestamp"])
    return log.sort_values("timestamp", kind="stable")


LOGS = {"groceries": (groceries, "products.parquet"), "simulated": (simulated, "simulated-items.parquet")}


def megabytes(*folders, pattern="**/*"):
    """Links to one file count once."""
    found = [file.stat() for folder in folders for file in folder.glob(pattern) if file.is_file()]
    return sum({each.st_ino: each.st_size for each in found}.values()) / 1e6


def update(work, logs):
    header(
        "Log",
        "Network served",
        "Run, s",
        "Update, s",
        "Ratio",
        "With ten events, s",
        "Run, MB",
        "Update, MB",
        "Model, MB",
    )
    for name in logs:
        log, out = LOGS[name][0](work), work / f"{name}-updated"
        shutil.rmtree(work / name, ignore_errors=True)
        run, seconds = trained(work, name, log[:MILLION], LOGS[name][1])
        times = []
        for events in (10, *[MILLION // 100] * 3):
            shutil.rmtree(out, ignore_errors=True)
            log[MILLION : MILLION + events].to_parquet(work / "new.parquet", index=False)
            times.append(lccf("update", run, "--data", work / "new.parquet", "--out", out).wall_seconds)
        own = np.median(times[1:])
        sizes = megabytes(run), megabytes(run, out) - megabytes(run), megabytes(out / "model", pattern="*")
        is_served = lightning_ccf.load(run).saved.serves_network
        row(
            name,
            is_served,
            f"{seconds:.0f}",
            f"{own:.1f}",
            f"1/{seconds / own:.1f}",
            f"{times[0]:.1f}",
            *(f"{n:.0f}" for n in sizes),
        )


def delivered(days, night):
    """The text of a night's file, with its fault."""
    fault, events = FAULTS.get(night), days[night]
    if FAULTS.get(night - 1) in ("truncated", "sent again", "mangled ids"):
        events = pd.concat([days[night - 1], events])
    if fault == "sent again":
        events = days[night - 1]
    elif fault == "mangled ids":
        events = events.assign(item=events["item"].map("{:010d}".format))
    elif fault == "a future date":
        events = events.assign(
            time=events["time"].mask(np.arange(len(events)) % 400 == 0, pd.Timestamp("2099-01-01"))
        )
    text = events.to_csv(index=False)
    return text[: len(text) * 2 // 5] if fault == "truncated" else text


def one_night(live, text, scratch):
    """The exit status of the first command that failed, and the most megabytes seen meanwhile."""
    (file := scratch.with_suffix(".csv")).write_text(text)
    peak, ended, status = [0], threading.Event(), 0

    def watch():
        while not ended.wait(0.05):
            try:
                peak.append(megabytes(live, scratch))
            except OSError:
                continue

    (watcher := threading.Thread(target=watch)).start()
    for words in (("update", live, "--data", file, "--out", scratch), ("promote", scratch, "--to", live)):
        status = (
            status
            or subprocess.run([sys.executable, "-m", "lightning_ccf", *words], capture_output=True).returncode
        )
    ended.set()
    watcher.join()
    shutil.rmtree(scratch, ignore_errors=True)
    return status, max(peak)


def ndcg(live, events):
    liked = events.astype(str).groupby("user")["item"].agg(set)
    lists = lightning_ccf.load(live).recommend(liked.index).groupby("user")["item"].agg(list)
    gains = 1 / np.log2(np.arange(2, 12))
    return np.mean(
        [
            gains @ [each in own for each in lists[user]] / gains[: len(own)].sum()
            for user, own in liked.items()
        ]
    )


def nights(work, logs):
    """Each night's served model is scored on the next day, beside that of a chain of sound files."""
    log = groceries(work)
    day = log["time"].dt.floor("D")
    # The shops close at Christmas, so the fortnight lies before it.
    dates = pd.date_range(end="2017-12-20", periods=NIGHTS + 1)
    days = {night: log[day == date] for night, date in enumerate(dates, 1)}
    run, _ = trained(work, "until-december", log[day < dates[0]])
    faulty, sound = work / "faulty", work / "sound"
    for live in (faulty, sound):
        shutil.rmtree(live, ignore_errors=True)
        lightning_ccf.promote(run, to=live)
    header(
        "Night",
        "Its file",
        "Exit status",
        "NDCG@10",
        "With sound files",
        "Disk, MB",
        "At most",
        "Model",
        "Log",
    )
    for night in range(1, NIGHTS + 1):
        other = threading.Thread(
            target=one_night, args=(sound, days[night].to_csv(index=False), work / "other")
        )
        other.start()
        status, peak = one_night(faulty, delivered(days, night), work / "tonight")
        other.join()
        current = max((faulty / "models").iterdir())
        sizes = (
            megabytes(faulty),
            peak,
            megabytes(current / "model", pattern="*"),
            megabytes(current / "prepared"),
        )
        scores = (f"{ndcg(live, days[night + 1]):.4f}" for live in (faulty, sound))
        row(night, FAULTS.get(night, ""), status, *scores, *(f"{n:.0f}" for n in sizes))
    rows = [lightning_ccf.load(live).log.log.manifest["rows"] for live in (faulty, sound)]
    print(f"\nThe logs end with {rows[0]:,} and {rows[1]:,} events.")


def gate(work, logs):
    """A sound new run should pass, and the same run on a log whose items are shuffled should not."""
    header("Log", "The current model", "The new run", "Outcome", "Findings")
    for name, keys in GATED.items():
        log, live = read_log(name, work), work / f"{name}-live"
        shutil.rmtree(live, ignore_errors=True)
        ends = [len(log) * share // 100 for share in (94, 96, 98, 99)]
        lightning_ccf.train("recommender", keys, data=log[: ends[0]], out=work / f"{name}-first")
        lightning_ccf.promote(work / f"{name}-first", to=live)
        for night, (start, stop) in enumerate(pairwise(ends)):
            shutil.rmtree(out := work / f"{name}-night-{night}", ignore_errors=True)
            lightning_ccf.update(live, data=log[start:stop], out=out)
            lightning_ccf.promote(out, to=live)
        shuffled = log.assign(item=np.random.default_rng(0).permutation(log["item"]))
        for kind, events in (("shuffled", shuffled), ("sound", log)):
            lightning_ccf.train("recommender", keys | {"seed": 1}, data=events, out=work / f"{name}-{kind}")
            try:
                lightning_ccf.promote(work / f"{name}-{kind}", to=live)
                outcome, said = (
                    "promoted",
                    json.loads((live / "current.json").read_text())["models"][0]["findings"],
                )
            except lightning_ccf.LccfError as refusal:
                outcome, said = "refused", str(refusal).splitlines()[1:-1]
            row(name, "three updates", kind, outcome, " ".join(said))


def forecasts(work, logs):
    nightly_forecasts.refusals(work)


def requests(work, logs):
    nightly_load.requests(
        {name: trained(work, name, LOGS[name][0](work)[:MILLION], LOGS[name][1])[0] for name in logs}, work
    )


def promotions(work, logs):
    """It needs the two runs that `update` leaves."""
    nightly_load.promotions([work / logs[0], work / f"{logs[0]}-updated"], work)


def main():
    studies = {each.__name__: each for each in (update, nights, gate, forecasts, requests, promotions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--log", action="append", choices=LOGS, help="unset: both")
    parser.add_argument("studies", nargs="+", choices=studies)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    (work := options.work.resolve()).mkdir(parents=True, exist_ok=True)
    for study in options.studies:
        studies[study](work, options.log or list(LOGS))


if __name__ == "__main__":
    main()
