"""What 0.3.0 stored opens, answers as it did, and goes on to the next night."""

import json
from pathlib import Path

import pandas as pd
import pytest

import lightning_ccf
from tests.released.samples_0_3_0 import ARCHIVE, SERVED, answers
from tests.released.test_stored import _SCORES, _VALUES, assert_table_holds


@pytest.fixture
def then(unpacked):
    return unpacked(ARCHIVE)


def test_the_samples_hold_each_new_part(then):
    likes, claims, live = (
        json.loads(Path(run, "model/manifest.json").read_text())
        for run in ("likes", "claims", "live/models/000002")
    )
    assert likes["learned"]["is_trained"] and sum(likes["learned"]["randomized"])
    assert claims["recency"] and claims["balance"] and claims["profile"]["columns"]["exposure"]
    assert live["learned"]["is_trained"] and live["learned"]["events"] == 1760
    assert not pd.read_parquet("likes-night/model/items.parquet")["network_row"].is_monotonic_increasing
    assert b"features#places" in Path("shop/model/weights.safetensors").read_bytes()


@pytest.mark.parametrize("run", SERVED)
def test_a_saved_model_answers_as_it_did(run, then):
    for question, table in answers(run).items():
        assert_table_holds(table, then[run][question], _SCORES if question == "scores" else _VALUES)


def test_a_promoted_folder_takes_the_next_night(then):
    day = pd.read_csv("inputs/day.csv").eval("timestamp = timestamp + 86400")
    lightning_ccf.update("live", {"data.item_features": "inputs/items.csv"}, data=day, out="night")
    lightning_ccf.promote("night", to="live")
    assert sorted(each.name for each in Path("live/models").iterdir()) == ["000002", "000003"]


def test_a_promoted_folder_of_a_later_release_is_refused(then):
    file = Path("live/current.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    with pytest.raises(lightning_ccf.InputError, match="Upgrade"):
        lightning_ccf.load("live")
