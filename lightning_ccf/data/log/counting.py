"""How events count: a return cancels a like, and no user weighs far more than the busiest others."""

import numpy as np
from numpy.typing import NDArray

_BUSIEST_SHARE, _MOST_LOYAL_SHARE = 0.01, 0.1
_LEAST_USERS = 10
# A user counts for up to so many times what a busy user has, and always for the least number of events.
_FACTOR, _LEAST_EVENTS = 5, 50


def standing_likes(
    pairs: NDArray[np.int64], times: NDArray[np.int64], liked: NDArray[np.bool_], undoes: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """`liked`, less the latest like of its pair of user and item that each undoing event follows."""
    rows = np.flatnonzero((liked | undoes) & np.isin(pairs, pairs[undoes]))
    rows = rows[np.lexsort((undoes[rows], times[rows], pairs[rows]))]
    standing, latest, held = liked.copy(), None, list[int]()
    for row, pair, is_undoing in zip(rows.tolist(), pairs[rows].tolist(), undoes[rows].tolist(), strict=True):
        if pair != latest:
            latest, held = pair, []
        if not is_undoing:
            held.append(row)
        elif held:
            standing[held.pop()] = False
    return standing


def counted_events(users: NDArray[np.integer], pairs: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Flags the events within a limit for a user's repeats of one item, and a limit for all their events.

    `users` is sorted. The limits follow the busiest of these users, who are a random sample of the log's.
    """
    counted = np.ones(len(users), bool)
    starts = np.flatnonzero(np.diff(users, prepend=-1))
    if len(starts) < _LEAST_USERS:
        return counted
    repeats = occurrences_before(pairs)
    limit = _FACTOR * _reached_by(np.maximum.reduceat(repeats, starts) + 1, _MOST_LOYAL_SHARE)
    # Hardly any user is over a limit, and only their events need be looked at again.
    over = np.isin(users, users[repeats >= limit])
    counted[over] = _thinned(pairs[over], limit)
    events = np.add.reduceat(counted, starts, dtype=np.int64)
    limit = max(_LEAST_EVENTS, _FACTOR * _reached_by(events, _BUSIEST_SHARE))
    over = counted & np.isin(users, users[starts[events > limit]])
    counted[over] = _thinned(users[over], limit)
    return counted


def _thinned(keys: NDArray[np.integer], limit: int) -> NDArray[np.bool_]:
    """Up to `limit` of each key's places, evenly spread and with the last, so that no period is lost."""
    before = occurrences_before(keys)
    total = before + 1 + occurrences_before(keys[::-1])[::-1]
    return (before + 1) * limit // total > before * limit // total


def occurrences_before(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """For each key, how often it stands earlier in the array."""
    order = np.argsort(keys, kind="stable")
    places, ordered = np.arange(len(keys)), keys[order]
    is_first = np.append(True, ordered[1:] != ordered[:-1])[: len(keys)]
    before = np.empty(len(keys), np.int64)
    before[order] = places - np.maximum.accumulate(places * is_first)
    return before


def _reached_by(counts: NDArray[np.integer], share: float) -> int:
    """The count that this share of the users reach, or at least four of them."""
    return int(np.sort(counts)[-max(4, round(share * len(counts)))])
