"""Each rule for a list, against the same rule applied by hand to all of a user's scores."""

import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import InputError
from tests.nights import EARLY, item_table

ITEMS = item_table().set_index("item")
USERS = ["h1", "h2", "h30", "nobody"]


@pytest.fixture(scope="module", params=["learned", "network", "repeat"])
def any_ranker(shop, request):
    return lightning_ccf.load(shop, {"ranker.name": request.param})


@pytest.fixture(scope="module")
def model(shop):
    return lightning_ccf.load(shop)


def all_scores(model, user):
    return model.recommend(user, k=len(ITEMS)).set_index("item")["score"]


def assert_best(listed, keys, scores):
    """Of items that tie, any will do."""
    assert keys[listed["item"]].tolist() == pytest.approx(keys.nlargest(10).tolist(), abs=1e-4)
    assert listed["score"].tolist() == pytest.approx(scores[listed["item"]].tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("price<=25.5", "price <= 25.5"),
        ("price<25.5", "price < 25.5"),
        (["price > 100", "aisle!=dairy"], "price > 100 and aisle != 'dairy'"),
        (["price>=9", "price<=1e1"], "9 <= price <= 10"),
        ("added>=2025-11-15", "added >= '2025-11-15'"),
    ],
)
def test_a_range_keeps_the_items_within_it_and_none_without_a_value(model, where, query):
    assert set(model.recommend("h1", where=where, k=99)["item"]) == set(ITEMS.query(query).index)


def test_boosts_multiply_and_leave_the_score_as_it_is(any_ranker):
    factors = np.where(ITEMS["brand"] == "b2", 30, 1) * np.where(ITEMS["price"] > 60, 0.1, 1)
    lists = any_ranker.recommend(USERS, boost=["brand=b2:30", "price>60:0.1"])
    for user, listed in lists.groupby("user"):
        scores = all_scores(any_ranker, user)
        assert_best(listed, scores + pd.Series(np.log(factors), ITEMS.index), scores)
    assert not lists["item"].equals(any_ranker.recommend(USERS)["item"])
    assert lists.equals(any_ranker.recommend(USERS, boost={"brand=b2": 30, "price>60": 0.1}))


@pytest.mark.parametrize("caps", [{"aisle": 2}, {"brand": 1}, {"tags": 3}, {"aisle": 4, "brand": 2}])
@pytest.mark.parametrize("k", [2, 10])
def test_a_cap_passes_over_the_items_of_a_full_category(model, caps, k):
    lists = model.recommend(USERS, at_most=caps, k=k)
    for user, listed in lists.groupby("user"):
        held, wanted = Counter(), []
        for item in all_scores(model, user).index:
            cells = ITEMS.loc[item, list(caps)].dropna()
            labels = [(column, label) for column, cell in cells.items() for label in cell.split("|")]
            if len(wanted) < k and all(held[each] < caps[each[0]] for each in labels):
                wanted.append(item)
                held.update(labels)
        assert listed["item"].tolist() == wanted


def test_a_cap_searches_on_when_the_first_candidates_are_all_of_one_kind(any_ranker, monkeypatch):
    monkeypatch.setattr("lightning_ccf.recommender.ranking.two_stages.CANDIDATES", 3)
    monkeypatch.setattr("lightning_ccf.recommender.ranking.two_stages.NETWORK_CANDIDATES", 3)
    lists = any_ranker.recommend(USERS, at_most="aisle=1", boost="aisle=dairy:1000000", k=3)
    aisles = lists.assign(aisle=ITEMS.loc[lists["item"], "aisle"].values).groupby("user")["aisle"]
    assert (set(aisles.first()), aisles.nunique().tolist()) == ({"dairy"}, [3] * len(USERS))


def test_new_only_leaves_out_all_that_the_user_has_had(any_ranker):
    had, scores = set(EARLY.query("user == 'h1'")["item"]), all_scores(any_ranker, "h1")
    assert_best(any_ranker.recommend("h1", new_only=True), scores.drop(list(had)), scores)


def test_a_stock_list_holds_for_every_later_request(shop):
    model = lightning_ccf.load(shop, stock=["p1", "p2", "p4", "gone"])
    assert set(model.recommend(USERS)["item"]) == {"p1", "p2", "p4"}
    assert set(model.recommend(similar="p1", exclude="p2")["item"]) == {"p4"}
    assert set(model.recommend("h1", candidates=["p1", "p7"])["item"]) == {"p1"}
    assert set(model.recommend(USERS, explore=1)["item"]) == {"p1", "p2", "p4"}
    assert model.recommend(USERS, items=["p7"], explore=0.5, reasons=True).empty
    with pytest.raises(InputError, match="knows no item of the stock list"):
        model.set_stock(["1", "2"])
    assert len(model.recommend("h1")) == 3
    model.set_stock(None)
    assert len(model.recommend("h1")) == 10


def test_each_users_own_candidates_are_scored(any_ranker):
    given = {"h2": ["p8", "p3", "p8", "unknown"], "h1": ["p70", "p1", "p4"], "nobody": ["p89"]}
    lists = any_ranker.recommend(candidates=given)
    assert list(dict.fromkeys(lists["user"])) == list(given)
    for user, listed in lists.groupby("user"):
        scores = all_scores(any_ranker, user).reindex(list(set(given[user]))).dropna()
        assert_best(listed, scores, scores)
    frame = pd.Series(given, name="item").explode().rename_axis("user").reset_index()
    assert lists.equals(any_ranker.recommend(candidates=frame))
    for none in ({"users": "h1", "candidates": []}, {"candidates": {"h1": []}}):
        assert any_ranker.recommend(**none, reasons=True).empty


def test_a_candidate_is_scored_although_seen_items_are_left_out(shop):
    model, had = lightning_ccf.load(shop, {"evaluation.exclude_seen": True}), EARLY.iloc[0]
    assert had["item"] not in set(model.recommend(had["user"], k=99)["item"])
    assert model.recommend(had["user"], candidates=[had["item"]])["item"].tolist() == [had["item"]]
    assert model.recommend(had["user"], candidates=[had["item"]], new_only=True).empty


def test_a_guests_basket_leads_to_its_aisle_in_any_order_and_is_not_recommended(model):
    basket = ["p2", "p11", "p20"]
    listed = model.recommend(basket=basket, k=6)
    assert not set(basket) & set(listed["item"]) and not listed["fallback"].any()
    assert set(ITEMS.loc[listed["item"], "aisle"]) == {"garden"}
    assert listed.equals(model.recommend(basket=basket[::-1], k=6))
    assert model.recommend("h1", basket=basket).equals(model.recommend("h1", history=basket))
    assert "p5" in set(model.recommend(history=["p5"], basket=basket, k=99)["item"])


def test_reasons_are_true_of_the_log_and_change_no_list(model):
    users = [f"h{n}" for n in range(60)] + ["nobody"]
    lists = model.recommend(users, reasons=True, k=15)
    assert lists.drop(columns=["reason", "because_of"]).equals(model.recommend(users, k=15))
    had = set(zip(EARLY["user"], EARLY["item"], strict=True))
    lists["is_own"] = [pair in had for pair in zip(lists["user"], lists["item"], strict=True)]
    assert lists.query("reason == 'repeat'")["is_own"].all()
    assert (lists.query("is_own and item != 'p89'")["reason"] == "repeat").mean() > 0.5
    assert set(lists.query("user == 'nobody'")["reason"]) == {"popular"}
    assert lists.query("reason == 'repeat'")["because_of"].isna().all()


def test_a_baseline_names_its_own_signal_only_where_that_applies(shop):
    lists = lightning_ccf.load(shop, {"ranker.name": "repeat"}).recommend("h1", reasons=True, k=40)
    is_own = lists["item"].isin(EARLY.query("user == 'h1'")["item"])
    assert lists["reason"].tolist() == np.where(is_own, "repeat", "popular").tolist()


@pytest.mark.parametrize("ranker", ["ease", "item_knn"])
def test_an_item_goes_with_one_of_the_users_own(shop, ranker):
    lists = lightning_ccf.load(shop, {"ranker.name": ranker}).recommend(
        USERS[:3], reasons=True, new_only=True
    )
    had, caused = set(zip(EARLY["user"], EARLY["item"], strict=True)), lists.dropna(subset="because_of")
    assert set(caused["reason"]) == {"goes with"} and len(caused) > 20
    assert set(zip(caused["user"], caused["because_of"], strict=True)) <= had
    together = EARLY.merge(EARLY, on="user")
    pairs = set(zip(together["item_x"], together["item_y"], strict=True))
    assert np.mean([pair in pairs for pair in zip(caused["item"], caused["because_of"], strict=True)]) > 0.9


def test_a_boost_or_a_draw_is_named_as_the_reason(model):
    boosted = model.recommend("h1", boost="aisle=dairy:1e6", reasons=True, k=3)
    is_new = ~boosted["item"].isin(model.recommend("h1", k=3)["item"])
    assert is_new.any() and (boosted["reason"] == "boost").equals(is_new)
    drawn = model.recommend(USERS, explore=0.5, reasons=True)
    assert (drawn["reason"] == "random").equals(drawn["randomized"])


def test_the_command_and_a_batch_give_the_lists_of_single_requests(shop, lccf, tmp_path):
    (stock := tmp_path / "stock.csv").write_text("sku\n" + "\n".join(ITEMS.index[3:]))
    flags = [
        "--where",
        "price<=90",
        "--boost",
        "tags=local:3",
        "--at-most",
        "brand=2",
        "--new-only",
        "--reasons",
    ]
    done = lccf("recommend", shop, "--all", "--stock", stock, *flags)
    lists = pd.read_csv(io.StringIO(done.out)).set_index("user")
    model = lightning_ccf.load(shop, stock=ITEMS.index[3:])
    rules = {"where": "price<=90", "boost": "tags=local:3", "at_most": "brand=2", "new_only": True}
    for user in USERS[:3]:
        alone = model.recommend(user, reasons=True, **rules)
        assert (
            lists.loc[user, ["item", "reason"]].values.tolist() == alone[["item", "reason"]].values.tolist()
        )
    (given := tmp_path / "given.csv").write_text("Customer ID;note;SKU\nh1;a;p4\nh2;b;p8\nh1;c;p7\n")
    scored = pd.read_csv(io.StringIO(lccf("recommend", shop, "--candidates", given).out))
    assert scored.groupby("user")["item"].agg(set).to_dict() == {"h1": {"p4", "p7"}, "h2": {"p8"}}
    guest = pd.read_csv(io.StringIO(lccf("recommend", shop, "--basket", "p8,p11").out))
    assert guest["item"].tolist() == lightning_ccf.load(shop).recommend(basket=["p8", "p11"])["item"].tolist()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": "price<=cheap"}, "'cheap' is not a number"),
        ({"where": "price<=12,5"}, "'12,5' is not a number"),
        ({"where": "added>5"}, "'5' is not a date"),
        ({"where": "aisle>5"}, "needs numbers or ISO dates"),
        ({"where": "price<0"}, "No item meets"),
        ({"boost": "brand=b1"}, "is no boost"),
        ({"boost": "brand=b1:0"}, "Give a factor"),
        ({"boost": "brand=b1:nan"}, "Give a factor"),
        ({"boost": "brand=nike:2"}, "No item has brand=nike"),
        ({"at_most": "brand=1.5"}, "whole number"),
        ({"at_most": "colour=2"}, "no column 'colour'"),
        ({"at_most": "brand=2", "explore": 0.1}, "no cap"),
        ({"liked": [True]}, "Give that too"),
        ({"history": pd.DataFrame({"item": ["p1"], "time": ["1700-01-01"]})}, "cannot be read"),
        ({"candidates": ["x"]}, "knows none of the candidates"),
        ({"history": ["p1"], "basket": ["p2"]}, "not both"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(model, rules, message):
    with pytest.raises(InputError, match=message):
        model.recommend("h1", **rules)
