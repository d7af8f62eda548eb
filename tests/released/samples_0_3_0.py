"""What 0.3.0 stored and answered, beyond tests/samples/v3, kept in tests/samples/0.3.0.tar.xz.

`python -m tests.released.samples_0_3_0` made that archive, which is never made again once it is released.
Paths are relative to the folder that it is unpacked in.
"""

import contextlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import lightning_ccf
from tests.released.samples import as_json, without_owner

HERE = Path(__file__).parent
ARCHIVE = HERE.parent / "samples/0.3.0.tar.xz"

_SHORT = {"train.max_epochs": 2, "logging.tensorboard": False}
_LOG = _SHORT | {"data.path": "inputs/week.csv", "data.positive_from": 4, "train.catch_up_epochs": 1}
_LOG |= {"backbone.dim": 4, "backbone.max_history": 8, "evaluation.probe_users": 0, "constraint.name": "none"}
_CLAIMS = _SHORT | {"data.path": "inputs/claims.csv", "data.target": "claims", "data.exposure": "years"}
_CLAIMS |= {
    "data.time": "day",
    "forecaster.width": 4,
    "forecaster.members": 2,
    "forecaster.monotone": "size:up",
}

# `shop` has so many items and categories that its features are stored sparsely.
TRAINED = {
    "shop": ("recommender", _LOG | {"data.item_features": "inputs/items.csv", "ranker.horizon": "next"}),
    "likes": (
        "recommender",
        _LOG | {"evaluation.candidates": "rated", "data.randomized": "drawn", "data.split": "random"},
    ),
    "claims": ("forecaster", _CLAIMS),
}
# `live` is a promoted folder, whose current model is an update of `shop`.
# `likes-night` is an update that shares the network of `likes`, which is not served.
SERVED = ("shop", "likes", "likes-night", "claims", "live", "live/models/000001")


def answers(run):
    """What a run says when it is served, as {question: {column: values}}."""
    if run == "claims":
        tables = {"forecasts": lightning_ccf.forecast(run, input=pd.read_csv("inputs/claims.csv")[-8:])}
    else:
        served = lightning_ccf.load(run)
        tables = {"users": served.recommend(["u1", "u2", "a stranger"], k=4)}
        if run == "likes-night":
            tables["network"] = lightning_ccf.load(run, {"ranker.name": "network"}).recommend("u1", k=4)
        elif run != "likes":
            tables["rules"] = served.recommend("u1", where="price<=20", at_most="kind=1", k=3)
    if "/" not in run:
        tables["scores"] = lightning_ccf.evaluate(run).reset_index()
    return {question: as_json(table) for question, table in tables.items()}


def _write_inputs(scratch):
    random, simulated = (
        np.random.default_rng(0),
        lightning_ccf.simulate(1800, users=80, items=40, out=scratch),
    )
    log = pd.read_parquet(simulated["data.path"]).sort_values("timestamp")
    log["drawn"] = random.random(len(log)) < 0.1
    Path("inputs").mkdir()
    log[:-40].to_csv("inputs/week.csv", index=False)
    log[-40:].to_csv("inputs/day.csv", index=False)
    numbers = np.arange(2000)
    kinds = [f"k{n % 15}|l{n % 19}" for n in numbers]
    items = {"item": [f"i{n}" for n in numbers], "kind": kinds, "price": 1 + numbers * 7 % 40}
    pd.DataFrame(items).to_csv("inputs/items.csv", index=False)
    days = np.sort(random.integers(730, size=1500))
    table = pd.DataFrame({"size": random.normal(size=1500), "years": random.uniform(0.1, 1, 1500)}).round(3)
    table["claims"] = random.poisson(table["years"] * np.exp(table["size"] / 2 + days / 730))
    table.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).to_csv(
        "inputs/claims.csv", index=False
    )


def main():
    from tests.make_samples import remove_paths

    assert lightning_ccf.__version__ == "0.3.0"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("made").mkdir()
        with contextlib.chdir("made"):
            _write_inputs(f"{scratch}/simulated")
            for run, command in TRAINED.items():
                lightning_ccf.train(*command, out=run)
            lightning_ccf.promote("shop", to="live")
            lightning_ccf.update("live", data="inputs/day.csv", out="night")
            lightning_ccf.promote("night", to="live")
            shutil.rmtree("night")
            lightning_ccf.update("likes", data="inputs/day.csv", out="likes-night")
            Path("expected.json").write_text(json.dumps({run: answers(run) for run in SERVED}))
        shutil.copytree(
            "made", "kept", ignore=shutil.ignore_patterns(".lock", "per_*", "baselines", "*.html")
        )
        remove_paths(f"{scratch}/made", Path("kept"))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add("kept", ".", filter=without_owner)


if __name__ == "__main__":
    main()
