"""What is counted at a cut-off comes from the events before it, and from all of them."""

import numpy as np
import pandas as pd
import pytest

from lightning_ccf.core.storage import Location
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log import buckets
from lightning_ccf.data.log.prepared import TEST, TRAIN, VALIDATION, PreparedLog
from lightning_ccf.recommender.catalogue import IndexedLog
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.training.lists import PADDING, Lists, lists_of, requests_at
from lightning_ccf.recommender.ranking.training.made import Made
from lightning_ccf.recommender.signals.counting import Counts, catalogue_at
from lightning_ccf.recommender.signals.cut_off import CutOff
from lightning_ccf.runtime.local import LocalEngine
from tests.recommender.ranker.logs import nanoseconds, prepared_task
from tests.shops import shop_log, side_tables

LOG = shop_log().reset_index(drop=True)
MOMENT = pd.Timestamp("2026-02-20")
AT_MOMENT = CutOff(TEST, MOMENT.value)
HALF_LIVES = [25 * DAY / 2.5**step for step in range(8)]
SIGNALS = {"item_knn": {"memory": None}, "ease": {"ridge": 30, "memory": None}}


def counted(events, folder, cut, settings=()):
    log = PreparedLog.open(prepared_task(events, folder, settings)[1])
    indexed = IndexedLog(log, catalogue_at(log, cut))
    return indexed, Counts(indexed, cut, HALF_LIVES, 3000)


def features_by_id(events, folder, cut, settings=()):
    """A row for each user with a past and each item that is known at the cut-off."""
    log, counts = counted(events, folder, cut, settings)
    users = log.sequences(0)
    users = users.only(cut.is_earlier(users))
    users = users.take(np.diff(users.offsets) > 0)
    features, size = Features(counts.signals(SIGNALS), True, cut.moment is not None), len(log.catalogue)
    made = features.of(users)
    pairs = made.with_items(np.tile(np.arange(size), (len(users), 1))).reshape(len(users) * size, -1)
    return pd.DataFrame(
        np.hstack([made.users.repeat(size, axis=0), pairs]),
        pd.MultiIndex.from_product([users.users.to_pylist(), log.catalogue.ids.to_pylist()]),
        [*(f"user:{name}" for name in features.names.users), *features.names.items],
    ).sort_index()


def differing(first, second):
    """The features that differ. Items that only the second log has are left out."""
    return set(first.columns[~np.isclose(first, second.loc[first.index], atol=5e-3).all(axis=0)])


def with_other(events, rows):
    """These rows get other items, some of them new."""
    items = np.random.default_rng(1).choice(["p1", "p2", "p89", "unheard", "unseen"], len(events))
    return events.assign(item=np.where(rows, items, events["item"]))


def test_features_at_a_moment_follow_the_past_and_not_the_future(tmp_path):
    sides, later = side_tables(tmp_path), LOG["time"] >= MOMENT
    future = with_other(LOG, later)
    future.loc[later, "time"] = MOMENT + (future.loc[later, "time"] - MOMENT) * 3
    newcomers = future[later].assign(user=lambda rows: rows["user"] + "new", time=MOMENT)
    past = LOG.assign(item=LOG["item"].mask(~later & (LOG["time"] > "2026-02-17"), "p1"))
    original, other_future, other_past = (
        features_by_id(events, tmp_path / str(number), AT_MOMENT, sides)
        for number, events in enumerate([LOG, pd.concat([future, newcomers]), past])
    )
    assert {"likeness", "segments", "due", "ease"} <= set(original.columns)
    assert differing(original, other_future) == set()
    assert {"popularity", "trend", "ease", "item_knn", "had", "likeness"} <= differing(original, other_past)


def test_features_under_leave_one_out_do_not_follow_the_hidden_likes(tmp_path):
    events = LOG.groupby("user").filter(lambda rows: len(rows) > 5)
    events = events.assign(time=events["time"] + pd.to_timedelta(events.groupby("user").cumcount(), "s"))
    from_end = events.groupby("user").cumcount(ascending=False)
    # Two likes are held out, and the cut-off hides two more.
    future = with_other(events, from_end < 4)
    future.loc[from_end < 4, "time"] += pd.Timedelta(days=30)
    past = events.assign(item=events["item"].mask((from_end == 4) & (events["item"] == "p89"), "p1"))
    original, other_future, other_past = (
        features_by_id(each, tmp_path / str(n), CutOff(TRAIN, last_likes=2), {"data.split": "leave_one_out"})
        for n, each in enumerate([events, future, past])
    )
    assert differing(original, other_future) == set()
    assert {"popularity", "ease", "had"} <= differing(original, other_past)


def test_an_item_that_only_the_future_names_is_no_candidate(tmp_path):
    log, counts = counted(LOG, tmp_path, AT_MOMENT)
    users = log.sequences(0)
    earlier = AT_MOMENT.is_earlier(users)
    is_craze = np.asarray(log.ids(users.items)) == "p89"
    assert is_craze.any() and not is_craze[earlier].any()
    features = Features(counts.signals(SIGNALS), True, True)
    assert len(lists_of(features, users.only(earlier), users.only(~earlier))) > 100
    assert len(lists_of(features, users.only(earlier), users.only(is_craze))) == 0


def usable_lists(events, folder, through):
    """Of the lists at a late cut-off: the users' and the candidates' features, weights and gains."""
    task, prepared = prepared_task(events, folder, {"ranker.horizon": "30d"})
    # The window after this cut-off reaches into the test rows.
    counting, cut = task.groundwork(prepared), CutOff(TEST, pd.Timestamp("2026-03-15").value)
    log = IndexedLog(counting.log, catalogue_at(counting.log, cut))
    features = counting.features(Counts(log, cut, HALF_LIVES, 3000).signals(SIGNALS))
    requests = requests_at(log.sequences(0), cut, cut.moment + 30 * DAY, counting.horizon, 1000)
    lists = Lists.join([lists_of(features, *each) for each in requests])
    lists = lists.take(lists.usable(through))
    return lists.users, lists.items, lists.log_weights, lists.gains(through)


def same(first, second):
    return all(np.array_equal(one, other) for one, other in zip(first, second, strict=True))


def test_test_rows_do_not_shape_the_lists_of_a_ranker_that_may_not_learn_them(tmp_path):
    changed = with_other(LOG, LOG["time"] > LOG["time"].iloc[len(LOG) * 91 // 100])
    for through, is_same in ((TEST, False), (TRAIN, True), (VALIDATION, True)):
        first, second = (
            usable_lists(events, tmp_path / f"{n}-{through}", through)
            for n, events in enumerate([LOG, changed])
        )
        assert len(first[0]) > 20
        assert same(first, second) == is_same


def test_test_rows_do_not_shape_the_lists_that_a_run_lays_for_its_first_ranker(tmp_path):
    def laid(events, folder):
        task, prepared = prepared_task(events, folder)
        files = Location.of(folder / "files")
        task.groundwork(prepared).lay(files, LocalEngine())
        lists = Lists.read(Made(files).lists_file(0))
        lists = lists.take(lists.usable(TRAIN))
        return lists.users, lists.items, lists.log_weights, lists.gains(TRAIN)

    changed = with_other(LOG, LOG["time"] > LOG["time"].iloc[len(LOG) * 91 // 100])
    first, second = laid(LOG, tmp_path / "first"), laid(changed, tmp_path / "second")
    assert (first[2] > PADDING).any()
    assert same(first, second)


def test_two_trials_that_lay_one_groundwork_at_once_both_get_all_its_lists(tmp_path):
    task, prepared = prepared_task(LOG, tmp_path)
    groundwork, files, others = task.groundwork(prepared), Location.of(tmp_path / "files"), []

    class Overtaken(LocalEngine):
        def map(self, function, items, label):
            if label == "Mixing the lists":
                others.append(groundwork.lay(files, LocalEngine()))
            return super().map(function, items, label)

    assert [groundwork.lay(files, Overtaken())] == others
    assert others[0]["lists"][0][TRAIN] and not any(entry.is_folder() for entry in files.children())


def test_the_sums_of_several_shards_equal_a_dense_count(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "EVENTS_PER_SHARD", 600)
    log, counts = counted(LOG, tmp_path, AT_MOMENT, {"data.positive_from": 2})
    assert log.log.shards > 3
    ids, trend = log.catalogue.ids.to_pylist(), counts.signals({}).trend
    past = LOG.assign(time=nanoseconds(LOG["time"]))[LOG["time"] < MOMENT]
    likes = past[past["rating"] >= 2]
    pairs = likes.groupby(["user", "item"])["time"].agg(["size", "min", "max"]).reset_index()
    ago = (trend.now - pairs["max"]).clip(lower=0)
    is_new = pairs["max"] - pairs["user"].map(past.groupby("user")["time"].min()) <= HALF_LIVES[2]

    def by_item(values, how="sum", missing=0):
        return values.groupby(pairs["item"]).agg(how).reindex(ids, fill_value=missing).to_numpy()

    dense = np.log2(1 + pd.crosstab(likes["user"], likes["item"]).reindex(columns=ids, fill_value=0))
    trained = past["item"].nunique()
    equal = pairs.groupby("user")["item"].transform("size") ** -0.5
    assert log.catalogue.events.tolist() == past["item"].value_counts().reindex(ids, fill_value=0).tolist()
    assert len(counts.sample.items) == len(likes)
    for found, expected in [
        (counts.gram, dense.iloc[:, :trained].T @ dense.iloc[:, :trained]),
        (counts.activity.users, by_item(pairs["size"] > 0)),
        (counts.activity.returns, by_item(pairs["max"] > pairs["min"])),
        (counts.activity.idle, by_item(ago.astype(float), "min", np.inf)),
        (counts.activity.equals, by_item(equal * 2 ** (-ago / HALF_LIVES[2]))),
        (counts.activity.newcomers[0], by_item(is_new * 2 ** (-ago / HALF_LIVES[1]))),
        (trend.decayed[0], by_item(2 ** (-ago / HALF_LIVES[0]))),
    ]:
        assert found == pytest.approx(np.asarray(expected), rel=1e-4, abs=1e-6)
    second_liker = pairs.groupby("item")["min"].agg(lambda times: times.nsmallest(2).max())
    assert pd.Series(trend.first_seen, ids)[second_liker.index].tolist() == second_liker.tolist()
