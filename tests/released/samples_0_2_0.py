"""What 0.2.0 stored and answered, kept in tests/samples/0.2.0.tar.xz.

Running this file with 0.2.0 on PYTHONPATH made that archive, which is never made again. The tests put the
same questions to today's code. Paths are relative to the folder that the archive is unpacked in.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd

import lightning_ccf
from tests.released.samples import as_json, without_owner

HERE = Path(__file__).parent
ARCHIVE = HERE.parent / "samples/0.2.0.tar.xz"

_SHORT = {"train.max_epochs": 2, "logging.tensorboard": False}
_LOG = _SHORT | {"data.path": "inputs/week.csv", "data.positive_from": 4, "train.catch_up_epochs": 2}
_LOG |= {"backbone.dim": 4, "backbone.max_history": 8, "evaluation.probe_users": 0}
_TABLE = _SHORT | {"data.path": "inputs/table.csv", "data.target": "y", "data.ignore": "stars"}
_TABLE |= {"forecaster.width": 4, "forecaster.members": 2}
_EVERY_STEP = {"train.checkpoint_seconds": 1e-9}

# For each run, the verb, its first argument, its overrides and its further arguments.
FINISHED = {
    "shop": ("train", "recommender", _LOG | {"data.item_features": "inputs/items.csv"}, {}),
    "shop-2": ("update", "shop", {}, {"data": "inputs/day.csv"}),
    "network": ("train", "recommender", _LOG | {"ranker.name": "network", "ranker.signals": False}, {}),
    "amounts": ("train", "forecaster", _TABLE, {}),
    "chances": ("train", "forecaster", _TABLE | {"data.path": "inputs/loans.csv", "data.ignore": []}, {}),
    "repaired": ("repair", {}, None, {"predictions": "inputs/predictions.csv", "groups": "town"}),
}
# For each unfinished one, also the folder of checkpoints in which it was stopped.
HALF_DONE = {
    "first-stage": ("train", "recommender", _LOG | _EVERY_STEP, {}, "base"),
    "constrained": (
        "train",
        "recommender",
        _LOG | _EVERY_STEP | {"constraint.name": "discrete"},
        {},
        "constrained",
    ),
    "catching-up": ("train", "recommender", _LOG | _EVERY_STEP, {}, "with-test"),
    "updating": ("update", "shop", _EVERY_STEP, {"data": "inputs/day.csv"}, ""),
    "forecasting": ("train", "forecaster", _TABLE | _EVERY_STEP, {}, "base"),
    "search": ("tune", "recommender", _LOG | _EVERY_STEP | {"tune.trials": 3}, {}, "002/checkpoints"),
    "forecaster-search": (
        "tune",
        "forecaster",
        _TABLE | _EVERY_STEP | {"tune.trials": 3, "tune.fixed": "forecaster.width"},
        {},
        "002/checkpoints",
    ),
}


def give_command(run):
    verb, first, overrides, options, *_ = (FINISHED | HALF_DONE)[run]
    return getattr(lightning_ccf, verb)(first, *[overrides] * (overrides is not None), out=run, **options)


def answers(run, **forecast_options):
    """What a finished run says when it is served, as {question: {column: values}}."""
    if Path(run, "model/items.parquet").exists():
        served = lightning_ccf.load(run)
        tables = {
            "users": served.recommend(["u1", "u2", "a stranger"], k=4),
            "history": served.recommend(history=["i1", "i2"], liked=[True, False], k=4),
            "similar": served.recommend(similar="i1", k=3),
            "scores": lightning_ccf.evaluate(run).reset_index(),
        }
    else:
        file = {"amounts": "table", "chances": "loans", "repaired": "predictions"}[run]
        rows = pd.read_csv(f"inputs/{file}.csv")[:12]
        tables = {"forecasts": lightning_ccf.forecast(run, input=rows, **forecast_options)}
        if run != "repaired":
            tables["scores"] = lightning_ccf.evaluate(run).reset_index()
    return {question: as_json(table) for question, table in tables.items()}


def exported_items(folder):
    return as_json(pd.read_parquet(f"{folder}/items.parquet")[["item", "bias"]][:20])


def _write_inputs():
    shutil.copytree(HERE / "inputs", "inputs")
    log, table = pd.read_csv("inputs/log.csv"), pd.read_csv("inputs/table.csv")
    log[:720].to_csv("inputs/week.csv", index=False)
    log[720:].to_csv("inputs/day.csv", index=False)
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(table["age"] * 3, "D")
    loans = table.drop(columns="stars").assign(y=table["y"] > 1, opened=days)
    loans.to_csv("inputs/loans.csv", index=False)
    predictions = table[["town", "y"]].assign(mean=table["size"] + (table["town"] == "Ely"), deviation=1)
    predictions.to_csv("inputs/predictions.csv", index=False)


def _begin(run):
    from lightning_ccf.runtime.lightning.checkpoints import Snapshot

    write, stage = Snapshot.write_head, HALF_DONE[run][-1]

    def write_and_stop(snapshot, folder):
        write(snapshot, folder)
        if f"/{stage}" in folder.address.removeprefix(str(Path(run).absolute())):
            raise KeyboardInterrupt

    with mock.patch.object(Snapshot, "write_head", write_and_stop), contextlib.suppress(KeyboardInterrupt):
        give_command(run)
        sys.exit(f"{run} was not interrupted")


def main():
    from tests.make_samples import remove_paths

    assert lightning_ccf.__version__ == "0.2.0"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("made").mkdir()
        with contextlib.chdir("made"):
            _write_inputs()
            for run in FINISHED:
                give_command(run)
            lightning_ccf.export("shop", out="exported", onnx=False)
            for run in HALF_DONE:
                _begin(run)
        shutil.copytree(
            "made", "kept", ignore=shutil.ignore_patterns(".lock", "per_*", "baselines", "*.html")
        )
        remove_paths(f"{scratch}/made", Path("kept"))
        with contextlib.chdir("made"):
            expected = {run: answers(run) for run in FINISHED} | {"exported": exported_items("exported")}
            for run in HALF_DONE:
                attrs = give_command(run).attrs
                results = Path(run).glob("checkpoints/*/result.json")
                expected[run] = {
                    "resumed_from_step": attrs.get("resumed_from_step"),
                    "curves": {file.parent.name: json.loads(file.read_text())["curve"] for file in results},
                }
        Path("kept/expected.json").write_text(json.dumps(expected))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add("kept", ".", filter=without_owner)


if __name__ == "__main__":
    main()
