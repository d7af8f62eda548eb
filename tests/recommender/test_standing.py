import pytest

from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.report.verdict import verdict


@pytest.mark.parametrize(
    ("own", "least_lead_over_ease", "finding"),
    [
        (0.4, 0.01, "The model beats every baseline."),
        (0.4, -0.01, "Against ease, its lead may be chance."),
        (0.3, -0.01, "The model does not win, and cannot be told apart from trending"),
        (0.2, -0.01, "The model does not win: it is no better than trending"),
    ],
)
def test_a_win_is_claimed_only_beyond_chance_against_every_baseline(own, least_lead_over_ease, finding):
    trending = {"mean": own - 0.3, "low": own - 0.35, "high": own - 0.25}
    leads = {"trending": trending, "ease": {"low": least_lead_over_ease}}
    details = {"ranker": "mixture", "split": {"method": "random"}, "events": {}, "leads": leads}
    metrics = {
        "test": {"ndcg@10": own},
        "test_rows": 9,
        "baselines": {"trending": {"ndcg@10": 0.3}, "ease": {"ndcg@10": 0.2}},
        "details": {"test": details | {"trained_through": "train", "exclude_seen": True}},
    }
    assert finding in verdict(RecommenderConfig(), metrics)[-1]
