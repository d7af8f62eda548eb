"""Requests to a learned ranker: their moment, their filters, and users without a history."""

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from tests.recommender.ranker.logs import ORDERED_ITEMS, ordered_log
from tests.shops import AISLES, ITEMS


@pytest.fixture(scope="module")
def shop(shop_run):
    return lightning_ccf.load(shop_run)


@pytest.fixture(scope="module")
def index(ordered_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    lightning_ccf.export(ordered_run, out=folder, onnx=False, index=True)
    return folder


def scores(recommender, *users, **request):
    return recommender.recommend(*users, k=ITEMS + 1, **request).set_index("item")["score"].sort_index()


def test_a_year_old_history_scores_as_a_fresh_one_does_a_year_later(shop, shop_events):
    fresh = shop_events.loc[shop_events["user"] == "h3", ["item", "time"]]
    end, year = shop_events["time"].max(), pd.Timedelta(days=365)
    old = scores(shop, history=fresh.assign(time=fresh["time"] - year), at=end)
    assert np.ptp(old - scores(shop, history=fresh, at=end)) > 0.1
    pd.testing.assert_series_equal(old, scores(shop, history=fresh, at=end + year), atol=1e-4)


def test_the_time_of_a_request_changes_its_list(lccf, shop, shop_run, tmp_path):
    users = ["h3", "h4", "h5"]
    later = shop.recommend(users, at="2026-06-01")["item"].tolist()
    assert later != shop.recommend(users)["item"].tolist()
    named = [word for user in users for word in ("--user", user)]
    assert lccf("recommend", shop_run, *named, "--at", "2026-06-01", "--out", tmp_path / "a.csv").status == 0
    assert pd.read_csv(tmp_path / "a.csv")["item"].tolist() == later


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--at", "2026-03-01"], "is before 2026-04-10"),
        (["--at", "2026-06-01", "ranker.name=trending"], "Only a learned ranker"),
        (["--at", "teatime"], "'teatime' cannot be read"),
    ],
)
def test_a_refused_time_names_its_cause(arguments, cause, lccf, shop_run):
    outcome = lccf("recommend", shop_run, "--user", "h3", *arguments)
    assert outcome.status == 2
    assert cause in " ".join(outcome.err.split())


@pytest.mark.parametrize("with_index", [False, True])
@pytest.mark.parametrize(("allowed", "k"), [(25, 10), (60, 45), (270, 240), (ORDERED_ITEMS, 400)])
def test_a_filtered_list_is_as_long_as_the_allowed_items_permit(allowed, k, with_index, ordered_run, index):
    recommender = lightning_ccf.load(ordered_run, index=index if with_index else None)
    items = {f"p{n}" for n in np.random.default_rng(0).permutation(ORDERED_ITEMS)[:allowed]}
    users, had = ["c0", "c1", "c2", "nobody"], ordered_log().groupby("user")["item"].agg(set)
    lists = recommender.recommend(users, items=items, k=k).groupby("user")["item"].agg(list)
    for user in users:
        left = items - had.get(user, set())
        assert len(lists[user]) == len(set(lists[user]) & left) == min(k, len(left))


def test_a_filter_by_attribute_keeps_the_order_of_the_whole_list(shop):
    garden = [f"p{n}" for n in range(2, ITEMS, 3)]
    expected = scores(shop, "h3")[garden].nlargest(25).index.tolist()
    assert shop.recommend("h3", where="aisle=garden", k=25)["item"].tolist() == expected


def test_a_user_without_a_history_gets_what_is_in_demand(shop):
    lists = shop.recommend("nobody")
    assert (len(lists), lists["item"][0], lists["fallback"].all()) == (10, "p89", True)


def mean_by_aisle(values):
    return np.array([values[[f"p{n}" for n in range(first, ITEMS - 1, 3)]].mean() for first in range(3)])


def test_features_move_a_new_users_list_towards_their_kind(shop):
    plain = scores(shop, "nobody")
    for kind in range(len(AISLES)):
        assert mean_by_aisle(scores(shop, features={"home": f"kind{kind}"}) - plain).argmax() == kind
    pd.testing.assert_series_equal(scores(shop, "stranger"), scores(shop, features={"home": "kind0"}))


def test_attributes_give_an_item_without_events_to_those_who_like_its_kind(shop):
    places = shop.recommend([f"h{n}" for n in range(60)], k=ITEMS + 1).query("item == 'twin'")
    dairy, *others = places.groupby(places["user"].str[1:].astype(int) % 3)["rank"].median()
    assert dairy + 10 < min(others)
