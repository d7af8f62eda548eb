"""The past cut-offs at which the ranker's training lists are made."""

import numpy as np

from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.signals.cut_off import CutOff
from lightning_ccf.recommender.signals.trend import now_of

_EVENTS_PER_LIST, _LISTS = 25, (20_000, 100_000)
_EVENTS_PER_CUT_OFF, _CUT_OFFS_IN_TIME = 2000, (4, 28)
_OTHER_CUT_OFFS = (2, 8)
# Earlier than this share of the events, too little is known. Later, too little follows.
_FIRST, _LAST = 0.2, 0.985


def lists_wanted(log: PreparedLog) -> int:
    return int(np.clip(_events(log) // _EVENTS_PER_LIST, *_LISTS))


def cut_offs(log: PreparedLog, horizon: Horizon, through: int, of_likes: bool = False) -> list[CutOff]:
    """By time there are many, since each shows only a handful of items that rise or fade."""
    if not horizon.by_time:
        numbers = range(1, 1 + int(np.clip(lists_wanted(log) // log.users, *_OTHER_CUT_OFFS)))
        # A user's last likes would be no fair sample of what they were shown.
        if horizon.split == "leave_one_out" and not of_likes:
            return [CutOff(through, last_likes=number) for number in numbers]
        return [CutOff(through, draw=number) for number in numbers]
    # Users are hashed to shards, so the first is a random sample of them.
    users = log.sequences(0).learned(through)
    assert users.times is not None
    # One user's wrong clock must not move the cut-offs, nor put one where nobody else has been.
    times = users.times[users.times <= now_of(users)]
    count = np.clip(_events(log) // _EVENTS_PER_CUT_OFF, *_CUT_OFFS_IN_TIME)
    moments = np.unique(np.sort(times)[(np.linspace(_FIRST, _LAST, count) * len(times)).astype(int)])
    return [CutOff(through, moment) for moment in moments[moments > times.min()].tolist()]


def _events(log: PreparedLog) -> int:
    return sum(split["events"] for split in log.manifest["splits"].values())
