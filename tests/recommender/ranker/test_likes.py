"""The ranker of likes, and the randomized rows that calibrate it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lightning_ccf
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log.prepared import TEST, TRAIN, VALIDATION, PreparedLog
from lightning_ccf.recommender.ranking.training.like_weights import ShownRows
from lightning_ccf.recommender.serving.request import Request

START, DAY = 1_700_000_000, 86_400
QUICK = {"backbone.dim": 8, "train.max_epochs": 2, "logging.tensorboard": False, "evaluation.probe_users": 0}
MARKED = {"data.randomized": "at_random"}


@pytest.fixture(scope="module")
def world():
    """The old recommender shows an item if it looks good, on evidence that the log lacks."""
    random = np.random.default_rng(0)
    users, items = np.divmod(np.arange(300 * 150), 150)
    appeal, hunch = random.normal(size=150)[items], random.normal(size=len(items))
    liked = random.random(len(items)) < expit(appeal + hunch + random.normal(size=300)[users] - 2)
    pairs = pd.DataFrame({"user": users, "item": items, "rating": liked.astype(int)})
    is_logged = appeal + hunch > 1.5
    pairs = pairs[pairs["item"].map(pd.Series(is_logged).groupby(items).sum() > 8)]
    is_logged = is_logged[pairs.index]
    log = pairs[is_logged].assign(
        time=START + random.integers(30 * DAY, size=is_logged.sum()), at_random=False
    )
    return log, pairs[~is_logged].sample(4000, random_state=0).assign(time=START + 31 * DAY, at_random=True)


@pytest.fixture(scope="module")
def calibrated(world, tmp_path_factory):
    out = tmp_path_factory.mktemp("likes")
    log = pd.concat([world[0], world[1][:3000]])
    return out, lightning_ccf.train("recommender", QUICK | MARKED, data=log, out=out).attrs


def test_randomized_rows_make_the_scores_chances_of_a_like_if_shown(world, calibrated):
    run, metrics = calibrated
    new = world[1][3000:].astype({"user": str, "item": str})
    scores = new.merge(lightning_ccf.recommend(run, all_users=True, k=150))["score"]
    assert world[0]["rating"].mean() > 2 * new["rating"].mean()
    assert scores.mean() == pytest.approx(new["rating"].mean(), abs=0.03)
    rows = pd.read_parquet(run / "per_rating/test")
    assert metrics["test"]["log_loss"] == pytest.approx(log_loss(rows["liked"], rows["score"]))
    constant = log_loss(rows["liked"], np.full(len(rows), rows["liked"].mean()))
    assert metrics["test"]["log_loss"] < constant < metrics["as_logged"]["log_loss"]


def test_the_rows_that_test_the_weights_did_not_fit_them_and_the_served_model_has_all(calibrated):
    run, metrics = calibrated
    assert sum(metrics["details"]["test"]["learned"]["randomized"]) + metrics["test_rows"] == 3000
    assert 1400 < metrics["test_rows"] < 1600
    assert sum(lightning_ccf.load(run).saved.learned["randomized"]) == 3000


def test_the_report_gives_the_logs_bias(world, calibrated):
    *bands, whole = calibrated[1]["details"]["test"]["bias"]
    assert whole["logged"] == {"rows": len(world[0]), "like_rate": pytest.approx(world[0]["rating"].mean())}
    assert whole["random"] == {"rows": 3000, "like_rate": pytest.approx(world[1][:3000]["rating"].mean())}
    assert bands[0]["random"]["like_rate"] < bands[-1]["random"]["like_rate"]
    assert "How biased the log is" in (calibrated[0] / "report.html").read_text()


def test_an_update_adds_its_randomized_rows_to_the_weights(world, calibrated, tmp_path):
    new = world[1][3000:].assign(time=START + 32 * DAY)
    lightning_ccf.update(calibrated[0], {"evaluation.check_served": False}, data=new, out=tmp_path)
    before, after = (lightning_ccf.load(run).saved.learned for run in (calibrated[0], tmp_path))
    assert after["randomized"] == (before["randomized"] + np.bincount(new["rating"])).tolist()
    assert after["blend"] != before["blend"]


def test_a_like_in_a_row_of_its_own_calibrates_as_one_in_its_impressions_row(world, calibrated, tmp_path):
    new = world[1][3000:].assign(time=START + 32 * DAY)
    clicks = new[new["rating"] == 1].assign(time=START + 32 * DAY + 60, at_random=False)
    lightning_ccf.update(calibrated[0], data=pd.concat([new.assign(rating=0), clicks]), out=tmp_path)
    before, after = (lightning_ccf.load(run).saved.learned for run in (calibrated[0], tmp_path))
    assert after["randomized"] == (before["randomized"] + np.bincount(new["rating"])).tolist()


def test_an_update_with_only_the_liked_random_rows_is_refused(world, calibrated, tmp_path):
    new = world[1][3000:].assign(time=START + 32 * DAY).query("rating == 1")
    with pytest.raises(InputError, match="Give every row of each list, liked or not"):
        lightning_ccf.update(calibrated[0], data=new, out=tmp_path)


def test_a_day_without_exploration_keeps_the_key_and_the_level_of_the_chances(world, calibrated, tmp_path):
    new = world[0][:300].assign(time=START + 32 * DAY).drop(columns="at_random")
    lightning_ccf.update(calibrated[0], data=new, out=tmp_path)
    assert lightning_ccf.load(tmp_path).config.data.randomized == "at_random"
    keys = {"evaluation.exclude_seen": False}
    before, after = (
        lightning_ccf.recommend(run, keys, all_users=True, k=150) for run in (calibrated[0], tmp_path)
    )
    assert after["score"].mean() == pytest.approx(before["score"].mean(), abs=0.01)
    assert lightning_ccf.load(tmp_path).recommend([]).empty


def test_a_list_is_in_the_test_whole_or_not_at_all(world, tmp_path):
    lists = world[1].assign(
        at_random=np.arange(4000) % 4 == 0, propensity=0.5, time=START + 31 * DAY + np.arange(4000)
    )
    users = prepared_users(pd.concat([world[0], lists]), tmp_path)
    listed = users.only(np.isfinite(users.propensities))
    splits = pd.Series(listed.split == TEST).groupby(np.repeat(listed.keys, np.diff(listed.offsets)))
    assert (splits.nunique() == 1).all() and 0.4 < splits.first().mean() < 0.6


def test_the_counts_do_not_read_the_order_of_a_history(calibrated):
    loaded = lightning_ccf.load(calibrated[0])
    events = pd.DataFrame(
        {"item": loaded.saved.catalogue.ids[:4].to_pylist(), "liked": [True, False, True, True]}
    )
    histories = (loaded.answer(Request(history=each))[0] for each in (events, events[::-1]))
    first, second = (
        loaded.rankers.learned.scores(each).inputs(np.arange(50)[None])[:2] for each in histories
    )
    for own, other in zip(first, second, strict=True):
        assert own.numpy() == pytest.approx(other.numpy(), abs=1e-6)


def test_the_exported_ranker_gives_the_served_chances(calibrated, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    lightning_ccf.export(calibrated[0], out=tmp_path / "files")
    loaded = lightning_ccf.load(calibrated[0])
    scores, items = loaded.rankers.served.scores(loaded.log.sequences(0).take([0])), np.arange(9)
    users, features, *network = (each.numpy() for each in scores.inputs(items[:, None], np.zeros(9, int)))
    inputs = {"users": users, "items": features[:, 0]} | ({"network": network[0][:, 0]} if network else {})
    (found,) = onnxruntime.InferenceSession(tmp_path / "files/ranker.onnx").run(None, inputs)
    assert found == pytest.approx(scores.of_items(items[None])[0].numpy(), abs=1e-5)


def test_the_weights_are_a_ridge_regressions_and_can_be_fitted_night_by_night():
    random = np.random.default_rng(0)
    terms = random.normal(size=(4000, 5))
    rows = ShownRows(terms, random.random(4000) < expit(terms @ [1, -1, 0.5, 0, 2]), np.arange(4000))
    weights, _ = rows.posterior(np.zeros(5), np.eye(5) / 0.1)
    wanted = LogisticRegression(C=0.1, fit_intercept=False, tol=1e-8).fit(terms, rows.liked).coef_[0]
    assert weights == pytest.approx(wanted, abs=1e-4)
    first = rows.take(rows.keys < 2000).posterior(np.zeros(5), np.eye(5) / 0.1)
    assert rows.take(rows.keys >= 2000).posterior(*first)[0] == pytest.approx(weights, abs=0.02)


def prepared_users(log, folder, keys=()):
    prepared = lightning_ccf.prepare("recommender", MARKED | dict(keys), data=log, out=folder)
    return PreparedLog.open(Location.of(prepared)).sequences(0)


@pytest.mark.parametrize("split", ["time", "random", "leave_one_out"])
@pytest.mark.parametrize("days", [(0, 30), (27, 30), (31, 32)])
def test_randomized_rows_never_train_and_at_most_about_half_of_them_test(world, tmp_path, split, days):
    times = START + np.random.default_rng(0).integers(days[0] * DAY, days[1] * DAY, 4000)
    users = prepared_users(
        pd.concat([world[0], world[1].assign(time=times)]), tmp_path, {"data.split": split}
    )
    splits = users.split[users.randomized]
    assert len(splits) == 4000 and TRAIN not in splits
    assert 0.05 < (splits == TEST).mean() < 0.56
    if split == "time":
        assert (
            users.times[users.split <= VALIDATION].max()
            < users.times[users.split == TEST].min() + DAY * 10**9
        )


@pytest.mark.parametrize(("yes", "no"), [("TRUE", "FALSE"), ("1", "0"), ("yes", ""), ("1.0", "NaN")])
def test_flags_are_read_as_users_write_them(world, tmp_path, yes, no):
    log = pd.concat([world[0].assign(at_random=no), world[1].assign(at_random=yes)])
    log.to_csv(tmp_path / "log.csv", index=False)
    assert (
        prepared_users(None, tmp_path / "out", {"data.path": tmp_path / "log.csv"}).randomized.sum() == 4000
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:30], "marks 30 rows, which are too few"),
        (lambda rows: rows.assign(rating=0), "hold 0 likes"),
        (lambda rows: rows.assign(at_random="maybe"), "randomized neither yes nor no.*Check data.randomized"),
        (lambda rows: rows.assign(propensity=5.0), r"propensity not in \(0, 1\].*no percentages"),
        (lambda rows: rows.assign(propensity=0.0), r"propensity not in \(0, 1\]"),
    ],
)
def test_unusable_rows_get_their_cause(world, tmp_path, change, cause):
    log = pd.concat([world[0], change(world[1])]).astype({"at_random": str})
    keys = {"data.propensity": "propensity" if "propensity" in log else None}
    with pytest.raises(InputError, match=cause):
        lightning_ccf.train("recommender", QUICK | MARKED | keys, data=log, out=tmp_path)


def test_our_own_score_column_is_not_taken_for_a_rating(world, tmp_path):
    log = (
        world[0]
        .rename(columns={"rating": "clicked"})
        .assign(score=0.7, rank=1, fallback=False, propensity=0.9)
    )
    users = prepared_users(log, tmp_path, {"data.randomized": None})
    assert users.ratings is None and users.liked.sum() == log["clicked"].sum()


def test_a_propensity_to_buy_changes_nothing_in_a_log(world, tmp_path):
    log = world[0].rename(columns={"rating": "score"}).assign(propensity=np.arange(len(world[0])) % 100)
    users = prepared_users(log, tmp_path, {"data.randomized": None})
    assert users.propensities is None
    assert (len(users.liked), users.liked.sum()) == (len(log), log["score"].sum())
