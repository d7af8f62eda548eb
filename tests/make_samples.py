"""Writes the stored-format samples for a new format version:  python -m tests.make_samples v2

The item index has versions of its own:  python -m tests.make_samples index-v1

Samples of a released version are never made again or edited.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.store.formats import MANIFEST, SIZES, file_sizes

SAMPLES = Path(__file__).with_name("samples")
_SHORT = {"train.max_epochs": 2, "train.checkpoint_epochs": 1, "logging.tensorboard": False}
TABLE = pd.DataFrame({"id": ["a", "b"], "size": [0.3, -1.0], "kind": ["x", "unseen"]})


def answers(run):
    """What a sample's model says, in JSON's terms."""
    if (Path(run) / "model/items.parquet").exists():
        table = lightning_ccf.load(run).recommend(history=["i1", "i2"], k=5)
    else:
        table = lightning_ccf.forecast(run, input=TABLE, randomized=True)
    return json.loads(table.to_json(orient="split"))


def indexed_answers(sample):
    """A list longer than the commonest items can fill, so that the index must propose the rest."""
    model = lightning_ccf.load(sample / "model", index=sample / "index")
    return model.recommend(history=["i1", "i2"], k=100)["item"].tolist()


def remove_paths(scratch, sample):
    for file in [*sample.rglob("*.json"), *sample.rglob("*.yaml")]:
        file.write_text(file.read_text().replace(f"{scratch}/", ""))
    # A model holds earlier models, whose manifests have just lost this machine's paths, and so shrunk.
    for file in sorted(sample.rglob(MANIFEST), key=lambda file: -len(file.parts)):
        manifest = json.loads(file.read_text()) | {SIZES: file_sizes(Location.of(file.parent))}
        Location.of(file).write_json(manifest)


def make_index(scratch, sample):
    log = lightning_ccf.simulate(3000, users=100, items=300, out=scratch / "simulated")
    network = {"constraint.name": "none", "ranker.name": "network", "ranker.signals": False}
    small = {"backbone.dim": 4, "train.catch_up_epochs": 0, "data.path": log["data.path"]}
    lightning_ccf.train("recommender", _SHORT | network | small, out=scratch / "run")
    lightning_ccf.export(scratch / "run", out=scratch / "export", onnx=False, index=True)
    shutil.copytree(scratch / "run/model", sample / "model")
    shutil.copytree(scratch / "export/index", sample / "index")
    remove_paths(scratch, sample)
    (sample / "expected.json").write_text(json.dumps(indexed_answers(sample)) + "\n")


def make(task, data, settings, scratch, sample):
    prepared = lightning_ccf.prepare(task, data, out=scratch / f"{task}-data")
    # A sample must hold the checkpoints that a finished run drops.
    with mock.patch("lightning_ccf.runtime.finishing.drop_checkpoints"):
        scores = lightning_ccf.train(
            task, data | _SHORT | settings | {"data.path": prepared}, out=scratch / task
        )
    unneeded = shutil.ignore_patterns(".*", "logs", "per_*", "baselines", "*.html", "metrics.json")
    shutil.copytree(scratch / task, sample, ignore=unneeded)
    shutil.copytree(prepared, sample / "prepared", ignore=unneeded)
    remove_paths(scratch, sample)
    expected = {
        "answers": answers(sample),
        "test": scores.attrs["test"],
        "test_rows": scores.attrs["test_rows"],
    }
    (sample / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main(version):
    with tempfile.TemporaryDirectory() as folder:
        scratch, out = Path(folder), SAMPLES / version
        if version.startswith("index"):
            make_index(scratch, out)
            return
        log = lightning_ccf.simulate(1800, users=80, items=40, out=scratch / "simulated")
        data = {
            key: log[key]
            for key in ("data.path", "data.positive_from", "data.item_features", "data.user_groups")
        }
        data["data.user_features"] = log["data.user_groups"]
        sparse = {
            # Here the ranker is trained and the network served, so the answers rest on every stored part.
            "ranker.horizon": "next",
            "seed": 0,
            "train.catch_up_epochs": 2,
            "backbone.dim": 4,
            "backbone.max_history": 8,
            "train.sparse_items": True,
            "constraint.start": "base",
            "constraint.select": True,
        }
        make("recommender", data, sparse | {"constraint.name": "discrete"}, scratch, out / "recommender")
        learned = json.loads((out / "recommender/model" / MANIFEST).read_text())["learned"]
        assert learned["is_trained"] and learned["serves_network"], "try another seed"
        random = np.random.default_rng(0)
        table = pd.DataFrame(
            {"id": range(400), "size": random.normal(size=400), "kind": random.choice(["x", "y"], 400)}
        )
        table.assign(target=table["size"] + random.normal(size=400)).round(4).to_csv(
            scratch / "table.csv", index=False
        )
        small = {"forecaster.width": 4, "forecaster.members": 2, "forecaster.recalibration": "global"}
        make("forecaster", {"data.path": str(scratch / "table.csv")}, small, scratch, out / "forecaster")


if __name__ == "__main__":
    main(*sys.argv[1:])
