"""Intervals for the difference between two arms, over users and seeds at once.

Users are dealt into groups by a hash, and groups are resampled: that is as valid as resampling users, needs
no memory for each user, and gives every run the same resamples without aligning any rows.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

GROUPS = 512
RESAMPLES = 4000

# A run's metric on all users, and then on each resample of them.
Resampled = NDArray[np.float64]


def groups_of(users: ArrayLike) -> NDArray[np.int64]:
    return (pd.util.hash_array(np.asarray(users, object)) % np.uint64(GROUPS)).astype(np.int64)


def group_weights(occupied: NDArray[np.bool_]) -> NDArray[np.float64]:
    """[1 + RESAMPLES, GROUPS]: how often each group is drawn. The first row takes each once."""
    count = int(occupied.sum())
    weights = np.zeros((1 + RESAMPLES, GROUPS))
    weights[0, occupied] = 1
    weights[1:, occupied] = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return weights


def resampled_ratio(totals: NDArray[np.float64], counts: NDArray[np.float64]) -> Resampled:
    """A resample that holds nothing to measure takes the value of all users."""
    return np.where(counts > 0, totals / np.maximum(counts, 1e-300), totals[0] / counts[0])


def resampled_auc(
    groups: NDArray[np.int64],
    liked: NDArray[np.bool_],
    scores: NDArray[np.floating],
    weights: NDArray[np.float64],
) -> Resampled:
    """AUC over all rows, exactly, from the well-ordered pairs between each two groups."""
    order = np.argsort(scores, kind="stable")
    groups, liked, scores = groups[order], liked[order], scores[order]
    likes, like_groups = scores[liked], groups[liked]
    dislikes, dislike_groups = scores[~liked], groups[~liked]
    ordered = np.zeros((GROUPS, GROUPS))
    for group in np.unique(dislike_groups):
        rivals = dislikes[dislike_groups == group]
        beaten = (np.searchsorted(rivals, likes, "left") + np.searchsorted(rivals, likes, "right")) / 2
        ordered[:, group] = np.bincount(like_groups, beaten, GROUPS)
    sizes = [weights @ np.bincount(part, minlength=GROUPS) for part in (like_groups, dislike_groups)]
    return resampled_ratio(((weights @ ordered) * weights).sum(axis=1), sizes[0] * sizes[1])


@dataclass(frozen=True)
class Difference:
    mean: float
    draws: NDArray[np.float64]

    @classmethod
    def of(cls, arm: NDArray[np.float64], control: NDArray[np.float64]) -> "Difference":
        """Both are [seeds, 1 + RESAMPLES], paired by seed and by resample.

        Resampling three seeds would give far too narrow an interval, so the seeds' part is Student's t.
        """
        paired = arm - control
        seeds, by_seed = len(paired), paired[:, 0]
        shifts = paired[:, 1:] - paired[:, :1]
        by_users = shifts.mean(axis=0)
        # What a seed does to single users shows in both parts, and is left to the seeds' alone.
        in_both = shifts.var(axis=0, ddof=1).mean() / seeds
        spread = by_users.var()
        scale = np.sqrt(max(0.0, 1 - in_both / spread)) if spread > 0 else 0.0
        t = np.random.default_rng(1).permutation(_t_quantiles(seeds - 1, len(by_users)))
        draws = by_seed.mean() + scale * by_users + t * by_seed.std(ddof=1) / np.sqrt(seeds)
        return cls(float(by_seed.mean()), draws)

    def interval(self, miss: float = 0.05) -> tuple[float, float]:
        low, high = np.quantile(self.draws, [miss / 2, 1 - miss / 2])
        return float(low), float(high)


@cache
def _t_quantiles(freedom: int, count: int) -> NDArray[np.float64]:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(freedom, (np.arange(count) + 0.5) / count))
