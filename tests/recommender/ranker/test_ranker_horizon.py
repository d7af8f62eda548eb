"""Which requests a horizon makes, and what becomes of one that the log cannot support."""

import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.data.log.prepared import TEST, VALIDATION, PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.evaluation.batch import eval_batches
from lightning_ccf.recommender.evaluation.horizon import Horizon
from tests.recommender.ranker.logs import QUICK, nanoseconds, prepared_task
from tests.shops import shop_log, visits

LOG = shop_log()
EVENTS = LOG.assign(time=nanoseconds(LOG["time"]))


def requests(folder, horizon, split):
    """Each request's user, moment, history and targets, and when the two held-out splits start."""
    task, prepared = prepared_task(LOG, folder, {"ranker.horizon": horizon})
    log = PreparedLog.open(prepared)
    indexed, found = IndexedLog(log, Catalogue.of(log)), []
    horizon = Horizon.of(task.config, log)
    for batch in eval_batches(indexed.sequences(0), split, "catalogue", indexed.catalogue, horizon):
        for row, user in enumerate(batch.history.users.to_pylist()):
            history, later = batch.history.take([row]), batch.held_out.take([row])
            events = sorted(zip(history.times.tolist(), indexed.ids(history.items).to_pylist(), strict=True))
            found.append((user, int(history.moments[0]), events, set(indexed.ids(later.items).to_pylist())))
    starts = [pd.Timestamp(log.manifest["split"][key]).value for key in ("validation_from", "test_from")]
    return sorted(found), starts


def before(user, moment):
    rows = EVENTS[(EVENTS["user"] == user) & (EVENTS["time"] < moment)]
    return sorted(zip(rows["time"], rows["item"], strict=True))


def test_under_next_each_visit_is_asked_for_from_all_events_before_it(tmp_path):
    found, (_, start) = requests(tmp_path, "next", TEST)
    baskets = EVENTS[EVENTS["time"] >= start].groupby(["user", "time"])["item"].agg(set)
    assert baskets.index.get_level_values("user").has_duplicates
    assert found == [(user, time, before(user, time), items) for (user, time), items in baskets.items()]


@pytest.mark.parametrize("split", [VALIDATION, TEST])
def test_a_duration_limits_what_is_scored(split, tmp_path):
    found, starts = requests(tmp_path, "36h", split)
    start = starts[split - VALIDATION]
    inside = EVENTS[EVENTS["time"].between(start, start + pd.Timedelta(hours=36).value, "left")]
    assert 0 < len(inside) < len(EVENTS) / 20
    wanted = inside.groupby("user")["item"].agg(set)
    assert found == [(user, start, before(user, start), items) for user, items in wanted.items()]


def with_a_dull_start():
    """The validation rows begin with days of dislikes."""
    first, last = LOG["time"].iloc[[len(LOG) * 78 // 100, len(LOG) * 85 // 100]]
    return LOG.assign(rating=5 - 4 * LOG["time"].between(first, last))


@pytest.mark.parametrize(
    ("events", "settings", "cause"),
    [
        (LOG, ["ranker.horizon=20w"], "20w is longer than the 8"),
        (with_a_dull_start(), ["ranker.horizon=1h", "data.positive_from=3"], "validation rows hold no like"),
        (LOG[["user", "item"]], ["ranker.horizon=7d"], "this log has no times"),
        (LOG[["user", "item"]], ["ranker.horizon=next"], "this log has no times"),
        (LOG, ["ranker.horizon=7d", "data.split=leave_one_out"], "data.split=leave_one_out holds out"),
        (LOG, ["ranker.horizon=soon"], "'soon' is no horizon"),
        (LOG, ["ranker.horizon=0d"], "'0d' is no horizon"),
    ],
)
def test_a_refused_horizon_names_its_cause(events, settings, cause, lccf, tmp_path):
    events.to_csv(tmp_path / "log.csv", index=False)
    path = f"data.path={tmp_path / 'log.csv'}"
    outcome = lccf("train", "recommender", path, *settings, "--out", tmp_path / "run")
    assert outcome.status == 2
    assert cause in " ".join(outcome.err.split())


def test_a_tiny_log_is_served_by_the_untrained_ranker_and_is_told_so(lccf, tmp_path):
    visits(300, users=30, items=40).to_csv(tmp_path / "log.csv", index=False)
    settings = [f"{key}={value}" for key, value in (QUICK | {"data.path": tmp_path / "log.csv"}).items()]
    outcome = lccf("train", "recommender", *settings, "--out", tmp_path / "run")
    assert "too few to train a ranker on" in " ".join((outcome.out + outcome.err).split())
    assert not (tmp_path / "run/checkpoints/ranker").exists()
    assert lightning_ccf.recommend(tmp_path / "run", history=[], k=1)["item"].item() in ("p0", "p1", "p2")


def test_a_log_without_times_trains_a_ranker_and_serves(tmp_path):
    metrics = lightning_ccf.train("recommender", QUICK, data=LOG[["user", "item"]], out=tmp_path).attrs
    assert metrics["details"]["test"]["learned"]["is_trained"]
    assert metrics["test"]["ndcg@10"] > 1.5 * metrics["baselines"]["popularity"]["ndcg@10"]
    recommender = lightning_ccf.load(tmp_path)
    usual = LOG.loc[LOG["user"] == "h3", "item"].value_counts().index[:3]
    assert set(usual) <= set(recommender.recommend("h3")["item"])
    with pytest.raises(lightning_ccf.InputError, match="trained on a split by time"):
        recommender.recommend("h3", at="2027-01-01")
