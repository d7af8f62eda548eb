"""The signals against their formulas, worked out densely."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.data.log import buckets
from lightning_ccf.data.log.prepared import TEST, PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.lists import top_items
from lightning_ccf.recommender.signals.attributes import Attributes
from lightning_ccf.recommender.signals.counting import Counts
from lightning_ccf.recommender.signals.cut_off import CutOff
from lightning_ccf.recommender.signals.neighbours import Ease, ItemKnn, gram_of, like_matrix
from lightning_ccf.recommender.signals.own_items import OwnItems
from lightning_ccf.recommender.signals.repeats import repeat_share
from lightning_ccf.recommender.signals.segments import Segments
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.weighted import WeightedScorer, for_all
from tests.recommenders import sequences
from tests.shops import shop_log, side_tables


def prepared(log, folder, settings=()):
    return PreparedLog.open(
        Location.of(lightning_ccf.prepare("recommender", dict(settings), data=log, out=folder))
    )


@pytest.fixture
def likes():
    random = np.random.default_rng(0)
    return sequences(*(random.integers(0, 12, random.integers(1, 9)) for _ in range(40)))


def test_trends_merge_across_shards_and_count_each_user_once(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "EVENTS_PER_SHARD", 500)
    events = shop_log()
    log, days = prepared(events, tmp_path, {"data.positive_from": 3}), [30] * 7 + [2]
    catalogue = Catalogue.of(log)
    counts = Counts(IndexedLog(log, catalogue), CutOff(TEST), [each * 86400e9 for each in days], 10)
    trend = counts.signals({}).trend
    first_shard = events[events["user"].isin(log.sequences(0).users.to_pylist())]
    now = first_shard.groupby("user")["time"].max().nlargest(3).iloc[-1]
    ago, ids = ((now - events["time"]) / pd.Timedelta(days=1)).clip(0), catalogue.ids.to_pylist()
    pairs = [events["item"], events["user"]]
    assert log.shards > 3 and trend.now == now.value
    for found, half_life in zip(trend.decayed, days, strict=True):
        expected = (
            (0.5 ** (ago / half_life) * (events["rating"] >= 3)).groupby(pairs).max().groupby("item").sum()
        )
        if half_life == days[-1]:
            # Two days hold too few likes, so they move towards 30 until the tenth item has about six.
            tenth, longer = expected.nlargest(10).iloc[-1], pd.Series(trend.decayed[0], ids)
            expected += (longer - expected) * (6 - tenth) / (longer.nlargest(10).iloc[-1] - tenth)
        np.testing.assert_allclose(found, expected[ids], rtol=1e-4, atol=1e-6)
    first_likes = ago[events["rating"] >= 3].groupby(pairs).max()
    ages = first_likes.groupby("item").agg(lambda each: each.nlargest(2).iloc[-1])
    np.testing.assert_allclose(trend.ages() * days[-1], ages[ids])


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(likes):
    ease = Ease.fit(gram_of(likes, OwnItems.among(likes, 10), 10), {"ridge": 3})
    matrix = like_matrix(likes, 10).toarray()
    for item in range(10):
        expected = Ridge(3, fit_intercept=False).fit(np.delete(matrix, item, 1), matrix[:, item]).coef_
        np.testing.assert_allclose(ease.weights[:, item], np.insert(expected, item, 0), atol=1e-3)


@pytest.mark.parametrize("items", [12, 2000], ids=["dense", "sparse"])
def test_the_products_of_likes_are_those_of_dense_matrices(items):
    random = np.random.default_rng(0)
    users = sequences([], *(random.integers(0, items, random.integers(9)) for _ in range(40)), [])
    likes, weights = like_matrix(users, items), random.random((10, 10), np.float32)
    whole = likes.toarray()
    np.testing.assert_allclose(gram_of(users, OwnItems.among(users, items), items), whole.T @ whole, 1e-5)
    np.testing.assert_allclose(Ease({}, weights).scores(likes), whole[:, :10] @ weights, 1e-5)


@pytest.mark.parametrize("share", [0, 0.03, 1], ids=["only codes", "categories", "vectors"])
def test_attributes_cosines_sum_their_dense_and_their_coded_part(share):
    random = np.random.default_rng(0)
    dense = random.random((50, 40 if share else 0), np.float32)
    dense *= random.random(dense.shape) < share
    codes, weights = random.integers(4, size=(50, 1), dtype=np.int32), random.random((50, 1), np.float32)
    vectors, items = np.hstack([dense, (codes == [1, 2, 3]) * weights]), np.array([49, 3, 20])
    found = Attributes(dense, codes, weights).cosines_with(30)(items)
    np.testing.assert_allclose(found, vectors[items] @ vectors[:30].T, 1e-5)


def test_item_knn_is_the_cosine_between_items(likes):
    cosines = cosine_similarity(like_matrix(likes, 12).toarray().T)
    np.testing.assert_allclose(ItemKnn.fit(likes, 12, {}).weights.toarray(), cosines - np.eye(12), atol=1e-6)


def test_a_like_fades_from_its_latest_time():
    np.testing.assert_allclose(
        like_matrix(sequences([2, 0, 7, 2], [1]), 3, 2).toarray(), [[0.5, 0, np.log2(3)], [0, 1, 0]]
    )


def test_only_a_later_return_to_an_item_is_a_repeat(tmp_path):
    once = pd.DataFrame(
        [(u, i, 100 * i + u) for u in range(20) for i in range(10)], columns=["user", "item", "time"]
    )
    assert repeat_share(prepared(pd.concat([once, once]), tmp_path / "doubled")) == 0
    assert (
        repeat_share(prepared(pd.concat([once, once.assign(time=once["time"] + 50)]), tmp_path / "again"))
        > 0.45
    )


def test_a_shortlist_gives_the_same_top_as_scoring_everything(likes, prepared_log):
    catalogue = Catalogue.of(PreparedLog.open(Location.of(prepared_log)))
    knn = ItemKnn.fit(likes, 12, {"memory": None})
    scores = WeightedScorer(
        Signals(catalogue, of_users={"item_knn": knn}), for_all({"item_knn": 1, "popularity": 1})
    ).scores(likes)
    assert len(scores.shortlist(20)) < len(catalogue)
    whole, seen = scores.against(slice(None)), Pairs.of(likes)
    np.testing.assert_allclose(
        scores.paired(torch.from_numpy(seen.rows), torch.from_numpy(seen.items)), whole[seen.rows, seen.items]
    )
    whole[seen.rows, seen.items] = -np.inf
    np.testing.assert_allclose(top_items(scores, len(catalogue), 10, seen)[1], whole.topk(10).values)


def test_rare_categories_and_whole_numbers_become_codes(tmp_path):
    settings = side_tables(tmp_path)
    items = pd.read_csv(tmp_path / "items.csv")
    items["tags"] = [f"tag{n % 80}|tag{(n + 1) % 80}" for n in range(len(items))]
    items.to_csv(tmp_path / "items.csv", index=False)
    log = prepared(shop_log(), tmp_path / "prepared", settings)
    assert log.manifest["item_codes"] == 30 + 80 - 64
    by_brand = pd.Series(log.item_codes()[:, 0]).groupby(log.item_attributes()["brand"].to_numpy())
    assert (by_brand.nunique() == 1).all()
    assert by_brand.first().nunique() == 30


def test_users_numbers_stay_numbers_with_decimal_commas_and_gaps(tmp_path):
    ages = ["n/a", "about 30", *(f"{20 + n},5" for n in range(60))]
    lines = (f"h{number};{age}" for number, age in enumerate(ages))
    (tmp_path / "users.csv").write_text("\n".join(["user;age", *lines]))
    log = prepared(shop_log(), tmp_path / "prepared", {"data.user_features": tmp_path / "users.csv"})
    levels = Segments.fit(log.sequences(0), 10).settings["columns"]["age"]
    assert levels["edges"][:2] == [24.5, 29.5]
