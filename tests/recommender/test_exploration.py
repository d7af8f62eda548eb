"""`recommend --explore`, and the estimates that are made from its traffic."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import lightning_ccf
from lightning_ccf.cli.recommender_commands import recommend
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import mix
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.evaluation.shown_days import ShownDay
from lightning_ccf.recommender.evaluation.traffic import Traffic
from lightning_ccf.recommender.serving.exploration import Exploration
from tests.recommenders import TINY, sequences, train_tiny

DAY = "2025-06-01"


def explored(best, users, share, allowed, hidden=(), day=0):
    rows, items = np.repeat(np.arange(users), len(hidden)), np.tile(np.array(hidden, np.int64), users)
    return Exploration(share, day).of(
        np.tile(best, (users, 1)), mix(np.arange(users)), Pairs(rows, items), allowed
    )


@pytest.mark.parametrize(
    ("best", "share"),
    [([6, 2, 9], 0.3), ([6, 2, 9], 1.0), ([6, 2, 9, 0, 3, 8], 0.5), ([6, 2, 9, 0, 3, 8, 5, -1], 0.5)],
)
def test_each_propensity_is_how_often_that_item_is_listed(best, share):
    users = 6000
    found = explored(np.array(best), users, share, np.array([0, 2, 3, 4, 5, 6, 8, 9]), hidden=[4, 7, 4, 99])
    assert set(found.items.ravel()) - {-1} == {0, 2, 3, 5, 6, 8, 9}
    assert (np.diff(np.sort(found.items), axis=1) > 0).all()
    assert found.randomized[found.items >= 0].mean() == pytest.approx(share, abs=0.015)
    stated = {item: np.unique(found.propensities[found.items == item]) for item in (0, 2, 3, 5, 6, 8, 9)}
    for item, (chance,) in stated.items():
        assert (found.items == item).sum() / users == pytest.approx(chance, abs=0.025)
    assert sum(stated.values()) == pytest.approx(np.count_nonzero(np.array(best) >= 0))


@pytest.fixture(scope="module")
def run(simulated, tmp_path_factory):
    out = tmp_path_factory.mktemp("exploring")
    keys = {key: simulated[key] for key in ("data.positive_from", "data.item_features")}
    train_tiny(simulated["data.path"], out, keys | {"evaluation.probe_users": 0})
    return out


def test_a_user_gets_one_list_a_day_within_the_filters_and_with_true_scores(run):
    allowed = [f"i{number}" for number in range(20, 80)]
    options = {"items": allowed, "exclude": ["i21"], "explore": 0.3}
    lists = lightning_ccf.recommend(run, all_users=True, at=DAY, **options)
    alone = lightning_ccf.load(run).recommend(["u7"], at=f"{DAY} 18:30", **options)
    pd.testing.assert_frame_equal(lists[lists["user"] == "u7"].reset_index(drop=True), alone, atol=1e-5)
    tomorrow = lightning_ccf.recommend(run, all_users=True, at="2025-06-02", **options)
    assert 0.3 < (tomorrow["randomized"] != lists["randomized"]).mean() < 0.55
    every = lightning_ccf.recommend(run, all_users=True, items=allowed, exclude=["i21"], k=60)
    both = lists.merge(every, on=["user", "item"], how="left", suffixes=("", " without"))
    assert both["score"].to_numpy() == pytest.approx(both["score without"].to_numpy(), abs=1e-5)
    kept = both[~both["randomized"]]
    assert (kept["rank without"] == kept.groupby("user").cumcount() + 1).all()


def test_the_command_writes_the_two_columns(run):
    text = CliRunner().invoke(recommend, [str(run), "--user", "new", "--explore", "0"]).stdout
    lists = pd.read_csv(io.StringIO(text))
    assert list(lists.columns[-2:]) == ["propensity", "randomized"]
    assert (lists["propensity"] == 1).all() and not lists["randomized"].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"users": ["u1"], "explore": 5}, "from 0 to 1, such as 0.05"),
        ({"users": ["u1"], "explore": float("nan")}, "from 0 to 1"),
        ({"history": ["i1"], "explore": 0.1}, "name one"),
    ],
)
def test_a_request_that_cannot_be_explored_says_why(run, options, cause):
    with pytest.raises(InputError, match=cause):
        lightning_ccf.recommend(run, **options)


def traffic_of(share, seed, users=500, items=30, other=range(20, 25)):
    """Of lists that differ wholly from the shown ones, under a prediction that is wrong."""
    chances = np.linspace(0.8, 0.1, items)
    found = explored(np.arange(5), users, share, np.arange(items), day=seed)
    order = np.argsort(found.items, axis=1)
    shown, propensities = (
        np.take_along_axis(each, order, 1).ravel() for each in (found.items, found.propensities)
    )
    liked = np.random.default_rng(seed).random(len(shown)) < chances[shown]
    day = ShownDay(
        sequences(*[[]] * users), Pairs(np.repeat(np.arange(users), 5), shown), liked, 1 / propensities - 1
    )
    traffic, lists = Traffic("served", days={0}), {"served": np.arange(5), "other": np.array(other)}
    traffic.add_rows(day)
    traffic.add(
        {
            name: day.by_user(np.tile(each, (users, 1)), np.full((users, 5), 0.6))
            for name, each in lists.items()
        }
    )
    return traffic, {name: chances[each].mean() for name, each in lists.items()}


def estimates(share, seed):
    traffic, true = traffic_of(share, seed)
    return traffic.details()["estimates"], true


def test_the_intervals_hold_the_true_rates_though_the_predictions_are_wrong():
    worlds = [estimates(0.1, seed) for seed in range(60)]
    true = worlds[0][1]
    for name, rate in true.items():
        assert np.mean([found[name]["low"] <= rate <= found[name]["high"] for found, _ in worlds]) >= 0.9
        rates = [found[name]["like_rate"] for found, _ in worlds]
        assert np.mean(rates) == pytest.approx(rate, abs=0.02)
        assert np.mean([found[name]["high"] - found[name]["low"] for found, _ in worlds]) < 6 * np.std(rates)
    leads = [found["other"]["lead"] for found, _ in worlds]
    assert np.mean([each["low"] <= true["served"] - true["other"] <= each["high"] for each in leads]) >= 0.9


@pytest.mark.parametrize("share", [0, 0.002])
def test_lists_that_were_hardly_ever_shown_get_no_estimate(share):
    found, true = estimates(share, 0)
    assert found["other"] is None
    assert found["served"]["like_rate"] == pytest.approx(true["served"], abs=0.03)


def test_the_days_that_are_said_to_settle_a_lead_do_so():
    traffic, _ = traffic_of(0.1, 0, other=range(3, 8))
    (one_day := Traffic("served")).merge(traffic)
    wanted = traffic.details()["estimates"]["other"]["lead"]["more_days"]
    assert wanted > 1
    for day in range(1, wanted + 1):
        traffic.merge(Traffic("served", one_day.sums, {day}))
    assert traffic.details()["estimates"]["other"]["lead"]["settled"]


def feedback(run, day, share):
    """Even items are liked."""
    lists = lightning_ccf.recommend(run, all_users=True, explore=share, at=day)
    return lists.assign(
        rating=np.where(lists["item"].str[1:].astype(int) % 2, 1, 5),
        timestamp=pd.Timestamp(day).value // 10**9,
    )


def test_updates_read_the_propensities_back_and_pool_their_days(run, tmp_path):
    first = feedback(run, DAY, 0.0)
    first.to_csv(tmp_path / "first.csv", index=False)
    found = lightning_ccf.update(run, data=tmp_path / "first.csv", out=tmp_path / "1").attrs
    traffic = found["details"]["test"]["traffic"]
    assert traffic["estimates"]["model"]["like_rate"] == pytest.approx((first["rating"] == 5).mean())
    assert traffic["estimates"]["popularity"] is None
    assert "no overlap" in (tmp_path / "1/report.html").read_text()

    second = feedback(tmp_path / "1", "2025-06-02", 0.5)
    found = lightning_ccf.update(tmp_path / "1", data=second, out=tmp_path / "2").attrs
    traffic = found["details"]["test"]["traffic"]
    assert (traffic["rows"], traffic["days"]) == (len(first) + len(second), 2)
    assert "top 10 would have had" in found["verdict"][-1]

    unexplored = second[["user", "item", "rating"]].assign(timestamp=second["timestamp"] + 86_400)
    found = lightning_ccf.update(tmp_path / "2", data=unexplored, out=tmp_path / "3").attrs
    assert found["details"]["test"]["traffic"] == traffic
    kept = lightning_ccf.load(tmp_path / "3").log.sequences(0).propensities
    assert np.sort(kept[np.isfinite(kept)]) == pytest.approx(
        np.sort(pd.concat([first, second])["propensity"])
    )


def test_compare_estimates_each_arm_on_the_traffic(run, simulated, tmp_path):
    log = pd.concat([pd.read_parquet(simulated["data.path"]), feedback(run, DAY, 0.9)])
    arms = {"base": {"control": True}, "wide": {"settings": {"backbone.dim": 12}}}
    plan = {"compare.arms": arms, "compare.trials": 1, "compare.seeds": 2, "evaluation.probe_users": 0}
    keys = {"data.positive_from": 4, "data.test_share": 0.25, "scaling.engine": "local"}
    found = lightning_ccf.compare("recommender", TINY | plan | keys, data=log, out=tmp_path).attrs
    estimates = found["traffic"]["estimates"]
    for arm in arms:
        runs = (
            pd.read_json(each / "metrics.json", typ="series") for each in (tmp_path / "runs" / arm).iterdir()
        )
        rates = [each["details"]["test"]["traffic"]["estimates"]["model"]["like_rate"] for each in runs]
        assert estimates[arm]["like_rate"] == pytest.approx(np.mean(rates), abs=0.01)
    lead = estimates["wide"]["lead"]
    assert lead["mean"] == pytest.approx(estimates["base"]["like_rate"] - estimates["wide"]["like_rate"])
    assert any("The control's lead over wide" in line for line in found["summary"])
