import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from lightning_ccf.search.comparison.bootstrap import (
    GROUPS,
    Difference,
    group_weights,
    groups_of,
    resampled_auc,
)
from lightning_ccf.search.comparison.verdicts import summary, verdict_table

USERS = 200
WEIGHTS = group_weights(np.arange(GROUPS) < USERS)[:, :USERS]
ZERO = np.zeros((3, len(WEIGHTS)))


def resampled(per_user):
    return per_user @ WEIGHTS.T / USERS


def test_auc_on_a_resample_is_the_weighted_auc():
    random = np.random.default_rng(0)
    groups = groups_of(random.integers(0, 90, 900).astype(str))
    liked = random.random(900) < 0.3
    scores = np.round(random.normal(liked), 1)
    weights = group_weights(np.isin(np.arange(GROUPS), groups))[:4]
    expected = [roc_auc_score(liked, scores, sample_weight=row[groups]) for row in weights]
    np.testing.assert_allclose(resampled_auc(groups, liked, scores, weights), expected)


def test_where_only_users_or_only_seeds_differ_it_is_the_t_interval():
    by_user, by_seed = np.random.default_rng(0).normal(size=USERS), np.array([0.1, 0.5, 0.2])
    for values, per_user in [
        (by_user, np.tile(by_user, (3, 1))),
        (by_seed, np.tile(by_seed[:, None], USERS)),
    ]:
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        found = Difference.of(resampled(per_user), ZERO).interval()
        np.testing.assert_allclose(found, expected, atol=0.04 * (expected.high - expected.low))


@pytest.mark.parametrize(("users", "seeds", "both"), [(1, 0, 0), (0, 0.1, 0), (0, 0, 1), (0.5, 0.05, 1)])
def test_the_interval_holds_the_truth_19_times_in_20(users, seeds, both):
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        noise = (random.normal(size=shape) for shape in [(1, USERS), (3, 1), (3, USERS)])
        per_user = sum(size * part for size, part in zip((users, seeds, both), noise, strict=True))
        low, high = Difference.of(resampled(per_user), ZERO).interval()
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.93


def test_a_narrow_win_among_many_arms_is_said_not_to_hold():
    noise = stats.zscore(np.random.default_rng(0).normal(size=USERS)) * np.sqrt(USERS)
    errors_above = {"popularity": -9, "base": None, "narrow": 2.15, "clear": 5, "level": 0, "worse": -5}
    samples = {
        arm: dict.fromkeys(["auc", "regret@10"], ZERO if z is None else resampled(np.tile(noise + z, (3, 1))))
        for arm, z in errors_above.items()
    }
    table = verdict_table(samples, "base", ["auc", "regret@10"])
    verdicts = table.set_index(["metric", "arm"])[["verdict", "corrected"]].T.to_dict("list")
    assert verdicts["auc", "narrow"] == ["gain", "no detectable gain"]
    assert verdicts["auc", "clear"] == verdicts["regret@10", "worse"] == ["gain", "gain"]
    assert verdicts["auc", "worse"] == verdicts["regret@10", "clear"] == ["loss", "loss"]
    words = " ".join(summary(table, ["auc"], ["base"], 3))
    assert "4 arms were tested" in words
    assert "the gain of clear still holds" in words
    assert "level: no detectable gain" in words
