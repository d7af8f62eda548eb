"""Turns scores into ranked lists, a block of items at a time. A tie never favours a target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.evaluation.config import EvaluationConfig
from lightning_ccf.recommender.network.batching.ragged import distinct, places
from lightning_ccf.recommender.ranking.scorers import HasShortlist, Scorer, Scores, item_blocks
from lightning_ccf.recommender.ranking.sharing import shared
from lightning_ccf.recommender.ranking.two_stages import RankedScores, Retrieve

_PAIRS_PER_BLOCK = 2**15
_LARGE_K, _GROUP = 64, 8


@dataclass(frozen=True)
class RankingResult:
    """Each user's top items [users, k] (-1 where there are too few), and what became of the held-out ones.

    A held-out item that cannot be recommended has the score -inf, and is a miss.
    """

    items: NDArray[np.int64]
    relevant: NDArray[np.bool_]
    positives: NDArray[np.int64]
    held_out_scores: NDArray[np.float32]
    held_out_ranks: NDArray[np.int64]
    held_out_liked: NDArray[np.bool_]


def top_items(
    scores: Scores,
    size: int,
    k: int,
    hidden: Pairs,
    allowed: NDArray[np.int64] | None = None,
    watched: Pairs | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
    """The best items of the first `size` (or of the sorted `allowed`) and their scores, as [users, <= k].

    `hidden` pairs are left out. So are `watched` pairs, whose scores come third: read from the same
    product as their negatives', since another route could round a tie apart.
    """
    watched = watched or Pairs(*np.zeros((2, 0), np.int64))
    if isinstance(scores, RankedScores):
        ranked = scores.ranked(k, exactly(size, hidden, allowed))
        return _of_candidates(*ranked, size, k, hidden, watched)
    if allowed is None and isinstance(scores, HasShortlist):
        passed_over = np.bincount(np.concatenate([hidden.rows, watched.rows])).max(initial=0)
        if (shortlist := scores.shortlist(k + int(passed_over))) is not None:
            allowed = distinct(np.append(shortlist, watched.items[watched.items < size]))[0]
    watched_scores = np.full(len(watched.items), -math.inf, np.float32)
    hidden_at, watched_at = _Columns(hidden, allowed), _Columns(watched, allowed)
    best = columns = None
    for block in item_blocks(size if allowed is None else len(allowed), scores.block_items):
        values = scores.against(block if allowed is None else torch.from_numpy(allowed[block]))
        values[hidden_at.cells(block)[1]] = -math.inf
        which, cells = watched_at.cells(block)
        watched_scores[which] = values[cells].cpu().numpy()
        values[cells] = -math.inf
        if best is not None and columns is not None and best.shape[1] == k and not best.is_cuda:
            # The commonest items come first, and few later ones get into a list. A maximum is cheap.
            rows = (~(values.amax(1) <= best[:, -1])).nonzero()[:, 0]
            if len(rows):
                best[rows], columns[rows] = _merged(values[rows], block.start, k, best[rows], columns[rows])
        else:
            best, columns = _merged(values, block.start, k, best, columns)
    assert best is not None and columns is not None
    items, top = columns.cpu().numpy(), best.float().cpu().numpy()
    return np.where(top > -math.inf, items if allowed is None else allowed[items], -1), top, watched_scores


def exactly(size: int, hidden: Pairs, allowed: NDArray[np.int64] | None = None) -> Retrieve:
    """Finds a source's candidates by scoring every item."""
    return partial(_candidates, size, hidden, allowed)


@shared
def _candidates(
    size: int, hidden: Pairs, allowed: NDArray[np.int64] | None, source: Scores, count: int
) -> NDArray[np.int64]:
    return top_items(source, size, count, hidden, allowed)[0]


def _of_candidates(
    items: NDArray[np.int64], values: NDArray[np.float32], size: int, k: int, hidden: Pairs, watched: Pairs
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]:
    """As `top_items`, from ranked candidates. A watched item that was passed over gets the lowest score."""
    codes, asked = Pairs(np.arange(len(items))[:, None], items).codes(), watched.codes()
    is_allowed = (watched.items < size) & ~np.isin(asked, hidden.codes())
    watched_scores = np.where(is_allowed, np.finfo(np.float32).min, np.float32(-math.inf))
    _, places_asked, cells = np.intersect1d(asked, codes, return_indices=True)
    watched_scores[places_asked], values.flat[cells] = values.flat[cells], -math.inf
    order = np.argsort(-values, axis=1, kind="stable")[:, :k]
    items, values = np.take_along_axis(items, order, axis=1), np.take_along_axis(values, order, axis=1)
    return np.where(values > -math.inf, items, -1), values, watched_scores


def _merged(
    values: torch.Tensor, start: int, k: int, best: torch.Tensor | None, columns: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The top `k` values and their columns, of the `best` so far and of a block that begins at `start`."""
    values, found = _top(values, k)
    found += start
    if best is None or columns is None:
        return values, found
    values, found = torch.cat([best, values], 1), torch.cat([columns, found], 1)
    values, kept = values.topk(min(k, values.shape[1]), dim=1)
    return values, found.gather(1, kept)


def _top(values: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`topk`, which is slow on a CPU for a large k. The top k lie in the k groups with the highest maxima."""
    groups = values.shape[1] // _GROUP
    if values.is_cuda or not _LARGE_K <= k <= groups // 2:
        return values.topk(min(k, values.shape[1]), dim=1)
    best = values[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1).topk(k, sorted=False).indices
    rest = torch.arange(groups * _GROUP, values.shape[1]).expand(len(values), -1)
    columns = torch.cat([*(best + groups * member for member in range(_GROUP)), rest], 1)
    top, kept = values.gather(1, columns).topk(k, dim=1)
    return top, columns.gather(1, kept)


class _Columns:
    """Pairs sorted by their column, so that each block finds its own without looking at the rest."""

    def __init__(self, pairs: Pairs, allowed: NDArray[np.int64] | None) -> None:
        which, columns = np.arange(len(pairs.items)), pairs.items
        if allowed is not None:
            columns = np.searchsorted(allowed, pairs.items)
            which = which[np.append(allowed, -1)[columns] == pairs.items]
            columns = columns[which]
        order = np.argsort(columns)
        self._which, self._columns, self._rows = which[order], columns[order], pairs.rows[which[order]]

    def cells(self, block: slice) -> tuple[NDArray[np.int64], tuple[torch.Tensor, torch.Tensor]]:
        inside = slice(*np.searchsorted(self._columns, [block.start, block.stop]))
        rows, columns = self._rows[inside], self._columns[inside] - block.start
        return self._which[inside], (torch.from_numpy(rows), torch.from_numpy(columns))


def score_pairs(scores: Scores, size: int, pairs: Pairs) -> NDArray[np.float32]:
    """Score each pair of a user and an item. An item outside the catalogue gets -inf."""
    values = np.full(len(pairs.items), -math.inf, np.float32)
    known = np.flatnonzero(pairs.items < size)
    for block in item_blocks(len(known), _PAIRS_PER_BLOCK):
        rows, items = (torch.from_numpy(array[known[block]]) for array in (pairs.rows, pairs.items))
        values[known[block]] = scores.paired(rows, items).cpu().numpy()
    return values


@shared
def seen_pairs(batch: EvalBatch, config: EvaluationConfig) -> Pairs:
    return Pairs.seen(batch.history, config.excludes_seen)


def rank(scorer: Scorer, batch: EvalBatch, config: EvaluationConfig) -> RankingResult:
    return rank_by(scorer.scores(batch.history), len(scorer.catalogue), batch, config, top_items)


def rank_by(
    scores: Scores, size: int, batch: EvalBatch, config: EvaluationConfig, top_items: Callable[..., Any]
) -> RankingResult:
    users, held_out, k = len(batch.history), Pairs.of(batch.held_out), max(config.cutoffs)
    if batch.candidates == "catalogue":
        top, top_scores, own_scores = top_items(scores, size, k, seen_pairs(batch, config), watched=held_out)
        negatives, negative_scores = (
            Pairs(np.repeat(np.arange(users), top.shape[1]), top.ravel()),
            top_scores.ravel(),
        )
    else:
        negatives = batch.sampled or Pairs(*np.zeros((2, 0), np.int64))
        own_scores, negative_scores = (score_pairs(scores, size, pairs) for pairs in (held_out, negatives))
    liked = batch.held_out.liked
    rows, items = (
        np.concatenate([held_out.rows, negatives.rows]),
        np.concatenate([held_out.items, negatives.items]),
    )
    values = np.nan_to_num(np.concatenate([own_scores, negative_scores]), nan=-math.inf, neginf=-math.inf)
    relevant = np.concatenate([liked, np.zeros(len(negatives.items), bool)])
    order = np.lexsort((relevant, -values, rows))
    ranks = np.empty_like(order)
    ranks[order] = places(rows[order]) + 1
    ranks[values == -math.inf] = np.iinfo(np.int64).max
    shown = ranks <= k
    listed, hits = np.full((users, k), -1), np.zeros((users, k), bool)
    listed[rows[shown], ranks[shown] - 1], hits[rows[shown], ranks[shown] - 1] = items[shown], relevant[shown]
    positives = np.bincount(held_out.rows[liked], minlength=users)
    return RankingResult(listed, hits, positives, own_scores, ranks[: len(liked)], liked)
