import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from tests.recommenders import TINY, train_tiny

COLUMNS = ["user", "rank", "item", "score", "fallback"]


def rows_of(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype={"user": str, "item": str}, keep_default_na=False)


@pytest.fixture(scope="module")
def events(simulated):
    return pd.read_parquet(simulated["data.path"])


def test_a_known_user_gets_unseen_items_from_their_whole_log(lccf, recommender_run, events):
    own = events[events["user"] == "u3"].sort_values("timestamp", kind="stable")
    rows = rows_of(lccf("recommend", recommender_run, "--user", "u3", "-k", 500))
    assert list(rows.columns) == COLUMNS
    assert rows["rank"].tolist() == list(range(1, len(rows) + 1))
    assert rows["score"].is_monotonic_decreasing
    assert not rows["fallback"].any()
    assert not set(rows["item"]) & set(own["item"])
    as_history = lightning_ccf.load(recommender_run).recommend(
        history=own["item"], liked=own["rating"] >= 4, k=500
    )
    assert as_history["item"].tolist() == rows["item"].tolist()


def test_an_unknown_user_or_history_gets_popularity_and_a_flag(lccf, recommender_run):
    likes = pd.read_parquet(recommender_run / "model/items.parquet").set_index("id")["likes"]
    stranger, history = (
        lccf("recommend", recommender_run, *who) for who in (["--user", "who"], ["--history", "x,y"])
    )
    for rows in map(rows_of, (stranger, history)):
        assert rows["fallback"].all()
        assert likes[rows["item"]].tolist() == likes.nlargest(10).tolist()
    assert "2 of the 2 items" in history.err


def test_lists_of_users_and_allowed_items(lccf, recommender_run, tmp_path):
    (tmp_path / "users.txt").write_text("u5\nwho\nu2\n")
    (tmp_path / "items.csv").write_text("item_id,name\ni1,a\ni9,b\ni20,c\ngone,d\n")
    outcome = lccf(
        "recommend", recommender_run, "--users", tmp_path / "users.txt", "--items", tmp_path / "items.csv"
    )
    rows = rows_of(outcome)
    assert list(rows["user"].unique()) == ["u5", "who", "u2"]
    assert set(rows["item"]) == {"i1", "i9", "i20"}
    assert rows["fallback"].tolist() == (rows["user"] == "who").tolist()
    assert "'gone'" in outcome.err


@pytest.mark.parametrize("name", ["all.csv", "all.parquet", "parts"])
def test_all_users_equal_single_requests(name, lccf, recommender_run, events, tmp_path):
    assert lccf("recommend", recommender_run, "--all", "-k", 3, "--out", tmp_path / name).status == 0
    rows = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(tmp_path / name)
    assert set(rows["user"]) == set(events["user"])
    single = lightning_ccf.recommend(recommender_run, users="u7", k=3)
    assert rows[rows["user"] == "u7"]["item"].tolist() == single["item"].tolist()
    np.testing.assert_allclose(rows[rows["user"] == "u7"]["score"], single["score"], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--user"),
        (["--user", "u1", "--all"], "one of"),
        (["--user", "u1", "--out", "list.txt"], ".csv"),
        (["--user", "u1", "train.patience=3"], "no bearing"),
        (["--user", ""], "empty"),
    ],
)
def test_a_mistaken_request_is_explained(arguments, message, lccf, recommender_run):
    outcome = lccf("recommend", recommender_run, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_ids_come_back_as_they_were_written(tmp_path):
    ids = ["007", "7", "NA", "9007199254740993", "9007199254740992", "товар", "a,b"]
    rows = [(user, ids[(user + step) % 7], 21 * step + user) for user in range(21) for step in range(5)]
    lightning_ccf.train(
        "recommender", TINY, data=pd.DataFrame(rows, columns=["user", "item", "time"]), out=tmp_path
    )
    assert set(lightning_ccf.recommend(tmp_path, history=[7])["item"]) == set(ids) - {"7"}


def test_a_model_serves_without_its_log_and_without_ray_or_lightning(recommender_run, tmp_path):
    model = shutil.copytree(recommender_run / "model", tmp_path / "copy")
    program = (
        "import sys, lightning_ccf\n"
        "assert not {'torch', 'pandas', 'pyarrow'} & set(sys.modules)\n"
        "print(len(lightning_ccf.load(sys.argv[1]).recommend(history=['i1'])))\n"
        "print({'ray', 'pytorch_lightning', 'torchmetrics'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, model], text=True) == "10\nset()\n"
    with pytest.raises(lightning_ccf.InputError, match="history"):
        lightning_ccf.load(model).recommend("u1")


def test_a_custom_backbone_is_imported_only_with_consent(lccf, prepared_log, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("from tests.custom_backbone import Convolved\n")
    monkeypatch.syspath_prepend(tmp_path)
    run = tmp_path / "run"
    train_tiny(prepared_log, run, {"backbone.name": "mine:Convolved", "backbone.options": {"reach": 2}})
    del sys.modules["mine"]
    for command in (
        ["recommend", run, "--user", "u1"],
        ["evaluate", run],
        ["export", run, "--out", tmp_path / "out"],
    ):
        outcome = lccf(*command)
        assert outcome.status == 2
        assert "--trust-code" in outcome.err
    assert "mine" not in sys.modules
    assert len(rows_of(lccf("recommend", run, "--user", "u1", "--trust-code"))) == 10


def test_a_request_may_spell_a_space_either_way_and_unknown_items_are_told_once(events, tmp_path, capsys):
    log = events.assign(user="a\xa0" + events["user"], item="red\xa0" + events["item"])
    train_tiny(lightning_ccf.prepare("recommender", data=log, out=tmp_path / "data"), tmp_path / "run", {})
    model, item = lightning_ccf.load(tmp_path / "run"), events["item"].mode()[0]
    capsys.readouterr()
    for key, asked in (("users", ["a{}u3"]), ("history", ["red{}" + item, "x{}y"])):
        plain, unbroken = (model.recommend(**{key: [a.format(space) for a in asked]}) for space in " \xa0")
        assert plain.equals(unbroken) and not plain["fallback"].any()
    assert capsys.readouterr().err.count("unknown to the model") == 1
