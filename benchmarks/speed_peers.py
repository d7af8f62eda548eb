"""Our recommenders beside RecTools' and RecBole's: one split, one thread, CPU seconds."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pandas as pd

import lightning_ccf
from benchmarks.peer_setups import recbole_python, rectools_python
from benchmarks.speed_clock import ONE_THREAD, now, ratio_row, steady, timed_epochs
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.network.batching.ragged import owners, places

_SASREC = {"n_factors": 64, "n_heads": 2, "n_blocks": 1, "dropout_rate": 0.2, "lr": 0.005, "batch_size": 32}
# RecTools trains on each user's last `session_max_len` events only, so that is the setting that matters.
RECTOOLS_CONFIGS = [_SASREC | {"session_max_len": 50}, _SASREC | {"session_max_len": 150}]
_SHAPE = {"embedding_size": 64, "hidden_size": 64, "MAX_ITEM_LIST_LENGTH": 50, "train_batch_size": 256}
RECBOLE_CONFIGS = {
    "GRU4Rec": _SHAPE,
    "STAMP": _SHAPE,
    "SASRec": _SHAPE | {"n_layers": 1, "n_heads": 2, "inner_size": 64},
}
_SEEDS = (0, 1, 2)


def write_split(prepared, folder):
    users = PreparedLog.open(prepared).sequences(0)
    rows = owners(users)
    events = {"user_id": rows, "item_id": users.items, "position": places(rows), "split": users.split}
    pd.DataFrame(events).to_csv(folder / "events.csv", index=False)
    (folder / "log").mkdir(exist_ok=True)


def peer(python, script, folder, settings):
    print(f"{script}: {settings}", file=sys.stderr)
    command = [python, Path(__file__).with_name(script), folder, json.dumps(settings)]
    output = subprocess.check_output(
        command, text=True, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    return json.loads(output.splitlines()[-1])


def rectools(prepared, folder):
    write_split(prepared, folder)
    runs = [peer(rectools_python(), "rectools_peer.py", folder, settings) for settings in RECTOOLS_CONFIGS]
    bests = [max(run["curve"], key=lambda point: point[1]) for run in runs]
    print(f"RecTools' (CPU s, best validation NDCG@10) by config: {bests}", file=sys.stderr)
    seconds, goal = max(bests, key=lambda point: point[1])
    times = [seconds_to(goal, prepared, {"seed": seed}) for seed in _SEEDS]
    measure = f"The default network to RecTools' best validation NDCG@10, {goal:.3f}"
    ratio_row(measure, times, [seconds], "40 times faster", faster=True)
    settings = ONE_THREAD | {"data.path": prepared, "train.max_epochs": 1, "ranker.name": "network"}
    lightning_ccf.train("recommender", settings, out=folder / "run")
    marks = []
    for _ in range(8):
        marks.append(now())
        lightning_ccf.recommend(folder / "run", all_users=True)
    ours = [end - start for start, end in pairwise(marks)]
    ratio_row(
        "`recommend --all`, against RecTools'", ours, runs[0]["recommend"], "2 times faster", faster=True
    )


def seconds_to(goal, prepared, settings):
    """The time for first weights and training, up to the first epoch at the goal; infinite if none is."""
    key = "validation/ndcg@10"
    (epochs,) = timed_epochs(prepared, settings, lambda scores: scores[key] >= goal).values()
    return (
        epochs[0]["building"] + sum(epoch["work"] for epoch in epochs)
        if epochs[-1][key] >= goal
        else float("inf")
    )


def recbole(prepared, folder):
    write_split(prepared, folder)
    for name, theirs in peer(recbole_python(), "recbole_peer.py", folder, RECBOLE_CONFIGS).items():
        for loss in ("sampled_softmax", "softmax"):
            settings = {"backbone.name": name.lower(), "loss.name": loss, "train.max_epochs": 4}
            ours = steady(timed_epochs(prepared, settings)["base"])
            measure = f"An epoch of `{name.lower()}` with `{loss}`, against RecBole's"
            ratio_row(measure, ours, theirs, "20 times faster", faster=True)
