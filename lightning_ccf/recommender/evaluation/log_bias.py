"""How biased a log is: its rates of likes beside those of randomly shown items, by the items' popularity."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.catalogue import Catalogue

# A band holds the items that were shown from so many times, up to the next band's.
_STARTS = (0, 4, 11, 31, 101, 301, 1001, 10_001)


def like_counts(users: Sequences, at_random: NDArray[np.bool_], catalogue: Catalogue) -> NDArray[np.int64]:
    """[bands, logged or random, no like or like]"""
    shown = np.append(catalogue.events, 0)[users.items.clip(max=len(catalogue))]
    bands = np.searchsorted(_STARTS, shown, side="right") - 1
    return np.bincount(4 * bands + 2 * at_random + users.liked, minlength=4 * len(_STARTS)).reshape(-1, 2, 2)


def bias_details(counts: NDArray[np.int64]) -> list[dict[str, Any]]:
    """The bands that have rows of both kinds, and then all rows."""
    labels = [f"{start:,} to {end - 1:,}" for start, end in pairwise(_STARTS)]
    bands = zip([*labels, f"over {_STARTS[-1] - 1:,}", "all"], [*counts, counts.sum(axis=0)], strict=True)
    return [
        {"times_shown": label}
        | {
            kind: {"rows": int(own.sum()), "like_rate": float(own[1] / own.sum())}
            for kind, own in zip(("logged", "random"), band, strict=True)
        }
        for label, band in bands
        if band.sum(axis=1).all()
    ]
