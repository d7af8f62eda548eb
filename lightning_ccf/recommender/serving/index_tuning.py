"""How wide an index's search must be, and how it then compares with exact ranking."""

import time
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.log.prepared import Sequences
from lightning_ccf.recommender.evaluation.batch import Pairs
from lightning_ccf.recommender.ranking.lists import top_items
from lightning_ccf.recommender.ranking.scorers import Scores
from lightning_ccf.recommender.serving.filters import filtered
from lightning_ccf.recommender.serving.index import ItemIndex

_MOST_CANDIDATES = 256
_RECALL_WANTED, _KEPT_BY_A_NARROW_START = 0.98, 0.998
_K = 10

# A block of users' scores, and the pairs that their lists must leave out.
Asking = Callable[[Sequences], tuple[Scores, Pairs]]


def tuned(index: ItemIndex, ask: Asking, users: Sequences) -> tuple[ItemIndex, dict[str, float]]:
    """The index, widened on half of the users, and its recall@10 and speed-up on the other half."""
    choosing, judging = (users.take(np.arange(half, len(users), 2)) for half in (0, len(users) > 1))
    scores, hidden = ask(choosing)
    index = _begun_narrowly(
        _widened(index, _rare_recall(index, scores, hidden)), index.probes, scores, hidden
    )
    (scores, hidden), asking = _timed(ask, judging)
    exact, exact_time = _timed(top_items, scores, index.size, _K, hidden)
    found, found_time = _timed(index.top_items, scores, _K, hidden)
    return index, {
        "users": len(judging),
        "recall@10": _recall(found[0], exact[0]),
        "rare_recall@10": _rare_recall(index, scores, hidden)(index),
        "speed_up": (asking + exact_time) / (asking + found_time),
        "ranking_speed_up": exact_time / found_time,
    }


def _widened(index: ItemIndex, recall: Callable[[ItemIndex], float]) -> ItemIndex:
    """Doubles whichever of `candidates` and `probes` finds more, until enough is found."""
    reached, widest = recall(index), index
    while reached < _RECALL_WANTED:
        options = (
            replace(widest, candidates=min(2 * widest.candidates, _MOST_CANDIDATES)),
            replace(widest, probes=min(2 * widest.probes, index.cells.nlist)),
        )
        if not (tried := [(recall(each), each) for each in options if each != widest]):
            break
        share, widest = max(tried, key=itemgetter(0))
        # Items that tie can keep any width from the goal, and a width that gains nothing only costs time.
        if share > reached:
            reached, index = share, widest
    return index


def _begun_narrowly(index: ItemIndex, probes: int, scores: Scores, hidden: Pairs) -> ItemIndex:
    """Doubles the first search's cells from `probes`, until it loses next to nothing of the whole lists."""
    lists = index.top_items(scores, _K, hidden)[0]
    while probes < index.probes:
        narrow = replace(index, first_probes=probes)
        if _recall(narrow.top_items(scores, _K, hidden)[0], lists) >= _KEPT_BY_A_NARROW_START:
            return narrow
        probes *= 2
    return index


def _rare_recall(index: ItemIndex, scores: Scores, hidden: Pairs) -> Callable[[ItemIndex], float]:
    """With the commonest items filtered out, since they fill most lists and would hide misses."""
    rare = np.arange(index.size) >= index.common
    exact = top_items(filtered(scores, rare), index.size, _K, hidden)[0]
    return lambda widened: _recall(widened.top_items(scores, _K, hidden, rare)[0], exact)


def _recall(found: NDArray[np.int64], exact: NDArray[np.int64]) -> float:
    is_found = (exact[:, :, None] == found[:, None, :]).any(2)
    return float(is_found[exact >= 0].mean()) if (exact >= 0).any() else 1.0


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.process_time()
    return function(*arguments), time.process_time() - started
