"""What 0.1.0 stored and answered, kept in tests/samples/0.1.0.tar.xz.

Running this file with 0.1.0 on PYTHONPATH made that archive, which is never made again. The tests put the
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

HERE = Path(__file__).parent
ARCHIVE = HERE.parent / "samples/0.1.0.tar.xz"

_SHORT = {"train.max_epochs": 2, "logging.tensorboard": False}
_LOG = {"data.path": "inputs/log.csv", "data.positive_from": 4}
_FEATURES = {"data.item_features": "inputs/items.csv"}
_SMALL = {**_SHORT, "backbone.dim": 4, "backbone.max_history": 8, "train.learning_rate": 0.02}
_TABLE = {"data.path": "inputs/table.csv", "data.target": "y", "data.ignore": "stars"}
_NARROW = {**_SHORT, "forecaster.width": 4, "train.batch_size": 64}
_ON_PREPARED = {**_SMALL, "data.path": "prepared", "constraint.name": "none"}
_EVERY_STEP = {"train.checkpoint_seconds": 1e-9}

SIMULATE = {"rows": 1200, "users": 60, "items": 40, "out": "simulated"}
PREPARE = ("recommender", _LOG | _FEATURES)
# For each finished run, its preset and overrides.
FINISHED = {
    "gru4rec": ("recommender", _SMALL | _LOG),
    **{
        name: ("recommender", _ON_PREPARED | {"backbone.name": name})
        for name in ("sasrec", "stamp", "pooled", "mf", "ncr")
    },
    "custom": ("recommender", _ON_PREPARED | {"backbone.name": "tests.custom_backbone:Convolved"}),
    "dial": ("forecaster", _NARROW | _TABLE | {"forecaster.recalibration": "global"}),
    "stars": ("forecaster", _NARROW | _TABLE | {"data.target": "stars", "data.ignore": "y"}),
    "paic": ("forecaster", _NARROW | _TABLE | {"forecaster.name": "paic", "data.hidden": "town"}),
    "ratings": ("forecaster", _NARROW | {"data.recommender": "gru4rec"}),
}
# For each unfinished one: the verb, its preset and overrides, and the checkpoint that it was stopped after.
HALF_DONE = {
    "first-stage": ("train", "ml-100k", _SMALL | _LOG | _EVERY_STEP, "base", 4),
    "second-stage-sparse": (
        "train",
        "recommender",
        _SMALL | _LOG | _FEATURES | _EVERY_STEP | {"train.sparse_items": True, "constraint.adaptive": True},
        "constrained",
        5,
    ),
    "dial-mid-epoch": ("train", "forecaster", _NARROW | _TABLE | _EVERY_STEP, "base", 7),
    "paic-mid-epoch": (
        "train",
        "forecaster",
        _NARROW | _TABLE | _EVERY_STEP | {"forecaster.name": "paic"},
        "paic",
        7,
    ),
    "search": ("tune", "recommender", _SMALL | _LOG | {"tune.trials": 3}, "002/checkpoints/constrained", 1),
    "forecaster-search": (
        "tune",
        "forecaster",
        _SHORT | _TABLE | _EVERY_STEP | {"tune.trials": 3, "tune.fixed": "forecaster.width", **_NARROW},
        "002/checkpoints/base",
        1,
    ),
    "comparison": (
        "compare",
        "recommender",
        _SMALL | _LOG | {"compare.trials": 1, "compare.seeds": 2, "compare.arms": "base,discrete"},
        "discrete/seed-1/checkpoints/constrained",
        1,
    ),
}


def as_json(table):
    """{column: values}, without what depends on the clock or the machine."""
    table = table.reset_index(drop=table.index.name is None)
    timed = [name for name in table if name.endswith(("seconds", "started", "process"))]
    content = json.loads(table.to_json(orient="split", double_precision=7, date_format="iso"))
    return {
        name: None if name in timed else [row[index] for row in content["data"]]
        for index, name in enumerate(content["columns"])
    }


def answers(run):
    """What a finished run says when it is served."""
    if run == "ratings":
        return {"lists": as_json(lightning_ccf.recommend("gru4rec", users=["u1", "u2"], k=3, forecaster=run))}
    if FINISHED[run][0] == "forecaster":
        rows = pd.read_csv("inputs/table.csv")
        return {
            "forecasts": as_json(lightning_ccf.forecast(run, input=rows[:12], randomized=True)),
            "dialled": as_json(lightning_ccf.forecast(run, {"forecaster.a": 0.9}, input=rows[:3]))
            if run != "paic"
            else {},
            "scores": as_json(lightning_ccf.evaluate(run)),
        }
    served = lightning_ccf.load(run, trust_code=True)
    everyone = lightning_ccf.recommend(run, all_users=True, k=1, trust_code=True)
    return {
        "users": as_json(served.recommend(["u1", "u2", "a stranger"], k=4)),
        "history": as_json(served.recommend(history=["i1", "i2"], liked=[True, False], k=4)),
        "allowed": as_json(served.recommend(history=["i7"], items=["i1", "i2", "i3"])),
        "all": as_json(everyone),
        "scores": as_json(lightning_ccf.evaluate(run, trust_code=True)),
    }


def resume(name):
    """Give a half-done run's command again."""
    verb, preset, overrides, *_ = HALF_DONE[name]
    return getattr(lightning_ccf, verb)(preset, overrides, out=name)


def truth():
    """What the simulator's stored truth says."""
    from lightning_ccf.data.simulator.truth import Truth

    return Truth.open("simulated/truth").like_probabilities(["u0", "u1"], ["i0", "i1", "i2"]).ravel().tolist()


def other_outputs():
    """The names of the columns and keys that the other verbs put out."""
    lightning_ccf.export("gru4rec", out="exported", onnx=False)
    lightning_ccf.evaluate("gru4rec", out="rows")
    audit = lightning_ccf.audit("paic", out="audited")
    return {
        "export": list(pd.read_parquet("exported/items.parquet")),
        "per_user": list(pd.read_parquet("rows/per_user/test")),
        "audit": list(audit),
        "audit.json": list(audit.attrs),
        "inspect a log": list(lightning_ccf.inspect("inputs/log.csv")),
        "inspect a table": list(lightning_ccf.inspect("inputs/table.csv", {"task": "forecaster"})),
        "simulate": list(lightning_ccf.simulate(**SIMULATE)),
        "simulated log": list(pd.read_parquet("simulated/log")),
    }


def _begin(name):
    from lightning_ccf.runtime.checkpoints import Checkpoint

    write, (*_, stage, step) = Checkpoint.write, HALF_DONE[name]

    def write_and_stop(checkpoint, folder):
        write(checkpoint, folder)
        if folder.address.endswith(stage) and checkpoint.position.total_steps >= step:
            raise KeyboardInterrupt

    with mock.patch.object(Checkpoint, "write", write_and_stop), contextlib.suppress(KeyboardInterrupt):
        resume(name)
        sys.exit(f"{name} was not interrupted")


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    assert lightning_ccf.__version__ == "0.1.0"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(HERE / "inputs", "made/inputs")
        with contextlib.chdir("made"):
            lightning_ccf.simulate(**SIMULATE)
            lightning_ccf.prepare(*PREPARE, out="prepared")
            for name, command in FINISHED.items():
                lightning_ccf.train(*command, out=name)
            for name in HALF_DONE:
                _begin(name)
        unneeded = shutil.ignore_patterns(".lock", "per_*", "baselines", "*.html")
        shutil.copytree("made", "kept", ignore=unneeded)
        shutil.copytree("made/comparison/runs", "kept/comparison/runs", dirs_exist_ok=True)
        for file in [*Path("kept").rglob("*.json"), *Path("kept").rglob("*.yaml")]:
            file.write_text(file.read_text().replace(f"{scratch}/made/", ""))
        with contextlib.chdir("made"):
            expected = {name: answers(name) for name in FINISHED} | {
                "outputs": other_outputs(),
                "truth": truth(),
            }
            for name in HALF_DONE:
                table = resume(name)
                expected[name] = {"table": as_json(table), "attrs": table.attrs}
                results = Path(name).glob("checkpoints/*/result.json")
                expected[name]["stages"] = {f.parent.name: json.loads(f.read_text()) for f in results}
        Path("kept/expected.json").write_text(json.dumps(expected).replace(f"{scratch}/made/", ""))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add("kept", ".", filter=without_owner)


if __name__ == "__main__":
    main()
