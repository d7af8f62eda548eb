"""What the ranker reads of an item alone. Counts become shares, so that they mean the same at any cut-off."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.terms import Floats

# A share is shrunk as if the item had this many more users, out of this many more, so that one user
# makes no rise.
_PRIOR_USERS, _PRIOR_TOTAL = 2, 200
# The place among the half-lives of the trend that is read as it is. The others are read as steps from it.
_TREND = 3


@dataclass(frozen=True)
class ItemFeatures:
    """`values` is [items, names]. `prior` [items], from 0 to 1, is an item's part in the first stage."""

    names: list[str]
    values: Floats
    prior: Floats

    @classmethod
    def of(cls, signals: Signals, repeats: bool) -> "ItemFeatures":
        activity, trend, new, table = (
            signals.activity,
            signals.trend,
            signals.look_alikes,
            signals.catalogue.table,
        )
        assert activity is not None

        def share(counts: NDArray[Any]) -> NDArray[Any]:
            lent = counts if new is None else new.with_lent(counts)
            return np.log((lent + _PRIOR_USERS) / (counts.sum() + _PRIOR_TOTAL))

        likes, events = np.asarray(table["likes"]), np.asarray(table["events"])
        popularity = share(activity.users)
        rates = {"like_rate": (likes + 1) / (events + 1)}
        # Where users hardly ever return, one who does would make an item look unlike any other.
        if repeats:
            rates["return_rate"] = (activity.returns + 0.2) / (activity.users + 2)
            rates["likes_per_user"] = np.log((likes + 2) / (activity.users + 2))
        shares, levels = {"popularity": popularity}, [popularity]
        if trend is not None:
            levels += map(share, trend.decayed)
            shares["trend"] = levels[1 + _TREND]
            shares |= {f"rise:{n}": shorter - longer for n, (longer, shorter) in enumerate(pairwise(levels))}
            shares |= {
                f"newcomers:{n}": share(each) - shares["trend"] for n, each in enumerate(activity.newcomers)
            }
            idle = np.minimum(activity.idle, 2 * trend.half_lives[0]) / trend.half_lives[-1]
            rates |= {"age": np.log1p(trend.ages()), "idle": np.log1p(idle)}
        shares["equals"] = share(activity.equals) - shares.get("trend", popularity)
        for rate in rates.values() if new is not None else ():
            rate[new.items] = rate[new.donors[:, 0]]  # type: ignore[union-attr]
        hot = np.exp(levels[::2]).sum(axis=0)
        values = np.stack([*shares.values(), *rates.values()], axis=1, dtype=np.float32)
        return cls([*shares, *rates], values, np.sqrt(hot / hot.max()).astype(np.float32))
