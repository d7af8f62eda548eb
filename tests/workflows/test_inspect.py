import json
import subprocess
import sys

import pandas as pd
import pytest

import lightning_ccf
from tests.data.saved_logs import CLEAN, save

LOG = """user,item,rating,ts
007,a,5,1700000000
007,b,2,1700000000
7,a,,1700000000
7,a,4,1700000001.5
,c,1,1
"""


def test_the_facts_of_a_log(lccf, tmp_path):
    outcome = lccf("inspect", save(tmp_path, LOG), "data.max_rejected_share=0.2", "--json")
    facts = json.loads(outcome.out, parse_constant=pytest.fail)
    counts = {"rows": 4, "users": 2, "items": 2, "rejected": 1, "ties": 2, "repeats": 1, "likes": 4}
    assert facts.items() >= {**counts, "time_unit": "s", "rating_range": [2, 5], "problem": None}.items()
    assert facts["time_range"] == ["2023-11-14T22:13:20Z", "2023-11-14T22:13:21.5Z"]
    assert facts["columns"] == {"user": "user", "item": "item", "rating": "rating", "time": "ts"}
    assert (facts["first_rejected"][0]["line"], outcome.status, outcome.err) == (6, 0, "")


def test_the_text_shows_every_guess_and_no_control_character(lccf, tmp_path):
    file = save(tmp_path, LOG.replace("007", "\x1b[2J"))
    text = lccf("inspect", file).out
    assert all(guess["reason"] in text for guess in lightning_ccf.inspect(file)["guesses"])
    assert f"{file}:6: no user" in text
    assert "\x1b" not in text


def test_keys_are_checked_and_take_effect(lccf, tmp_path):
    file = save(tmp_path, LOG)
    plain, changed = (
        lightning_ccf.inspect(file, keys) for keys in ([], ["data.positive_from=4", "backbone.dim=512"])
    )
    assert (changed["likes"], changed["rejected"]) == (2, 2)
    assert changed["training_memory_bytes"] > plain["training_memory_bytes"]
    outcome = lccf("inspect", file, "data.usr=0")
    assert (outcome.status, "Did you mean data.user" in outcome.err) == (2, True)


def test_too_many_bad_rows_are_reported_and_an_empty_log_is_refused(lccf, tmp_path):
    outcome = lccf("inspect", save(tmp_path, CLEAN + "junk\n" * 10))
    assert (outcome.status, "10 too few fields" in outcome.out) == (0, True)
    assert "data.max_rejected_share" in outcome.err
    assert lccf("inspect", save(tmp_path, "user,item\n")).status == 2


def test_a_table_for_the_forecaster(lccf, tmp_path):
    file = save(tmp_path, "id;size;town;price\na;1,5;Ulm;3\nb;;Aue;4\nc;2\n")
    facts = lightning_ccf.inspect(file, {"data.target": "PRICE"})
    expected = {
        "rows": 2,
        "rejected": 1,
        "numeric": ["size"],
        "categorical": ["town"],
        "missing": {"size": 1},
    }
    assert facts.items() >= expected.items()
    assert "target=price, id=id" in lccf("inspect", file, "data.target=price").out
    assert "data.target" in lccf("inspect", file).err


def test_a_data_frame():
    assert lightning_ccf.inspect(pd.DataFrame({"user": [1, 1], "item": [2, 3]}))["items"] == 2


def test_movielens(data_dir):
    facts = lightning_ccf.inspect(data_dir / "ml-100k/u.data")
    assert (facts["rows"], facts["users"], facts["items"], round(facts["ties"], -3)) == (
        100_000,
        943,
        1682,
        76_000,
    )


def test_inspecting_loads_neither_torch_nor_ray(tmp_path):
    script = (
        "import sys, lightning_ccf as ccf; ccf.inspect(sys.argv[1]);"
        "ccf.inspect(sys.argv[1], ['data.target=2']);"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, save(tmp_path, CLEAN)], text=True) == "set()\n"
    )
