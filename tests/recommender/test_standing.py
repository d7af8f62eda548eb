import pytest

from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.report.verdict import summary


@pytest.mark.parametrize(
    ("own", "least_lead_over_ease", "verdict"),
    [
        (0.4, 0.01, "The model beats every baseline."),
        (0.4, -0.01, "Against ease, its lead may be chance."),
        (0.3, -0.01, "The model does not win: it is no better than trending"),
    ],
)
def test_a_win_is_claimed_only_beyond_chance_against_every_baseline(own, least_lead_over_ease, verdict):
    leads = {"trending": {"mean": 0.1, "low": 0.05, "high": 0.15}, "ease": {"low": least_lead_over_ease}}
    details = {"ranker": "mixture", "split": {"method": "random"}, "events": {}, "leads": leads}
    metrics = {
        "test": {"ndcg@10": own},
        "test_rows": 9,
        "baselines": {"trending": {"ndcg@10": 0.3}, "ease": {"ndcg@10": 0.2}},
        "details": {"test": details | {"trained_through": "train", "exclude_seen": True}},
    }
    assert verdict in summary(RecommenderConfig(), metrics, "test", "ndcg@10")[-1]
