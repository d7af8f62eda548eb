"""The link between the halves: a forecaster of a recommender's ratings."""

import json
import shutil

import pytest

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.table.prepared import SPLITS, PreparedTable
from tests.forecasters import TINY
from tests.recommenders import train_tiny


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("link")
    log = lightning_ccf.simulate(12_000, users=600, items=100, out=folder / "simulated")
    train_tiny(log["data.path"], folder / "recommender", {"data.positive_from": 4, "train.max_epochs": 1})
    lightning_ccf.train(
        "forecaster", TINY | {"data.recommender": folder / "recommender"}, out=folder / "forecaster"
    )
    return folder / "recommender", folder / "forecaster"


def test_ratings_are_split_by_user_and_certified_on_one_row_of_each(runs):
    prepared = PreparedTable(Location.of(runs[1] / "prepared"))
    train, validation, test = (
        set(rows.table(rows.parts[0])["user"].to_pylist()) for rows in map(prepared.rows, SPLITS)
    )
    findings = json.loads((runs[1] / "metrics.json").read_text())["details"]["test"]
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    assert findings["discrete"]
    assert findings["certificate"]["rows"] == len(test) < findings["rows"]
    assert findings["metrics"]["average_error"] < 0.06


def test_recommendations_get_an_interval_on_the_scale_and_a_chance_of_a_like(runs):
    table = lightning_ccf.recommend(runs[0], all_users=True, k=3, forecaster=runs[1])
    assert set(table["q0.05"]) | set(table["q0.95"]) <= {1, 2, 3, 4, 5}
    assert (table["q0.05"] <= table["q0.95"]).all()
    assert table["like_probability"].between(0, 1, inclusive="neither").all()
    assert table["like_probability"].corr(table["q0.05"]) > 0


def test_a_forecaster_of_something_else_is_refused(runs, forecaster_run, tmp_path):
    model = shutil.copytree(runs[1] / "model", tmp_path / "model")
    manifest = json.loads((model / "manifest.json").read_text())
    manifest["link"]["fingerprint"] = "another"
    (model / "manifest.json").write_text(json.dumps(manifest))
    for forecaster, words in ((model, "another recommender"), (forecaster_run, "trained on a table")):
        with pytest.raises(InputError, match=words):
            lightning_ccf.recommend(runs[0], all_users=True, forecaster=forecaster)
    with pytest.raises(InputError, match="holds a recommender"):
        lightning_ccf.audit(runs[0])
