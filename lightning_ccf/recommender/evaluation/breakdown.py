"""How the model compares with the other scorers on the same users, as sums that merge across shards."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import stdtrit

from lightning_ccf.recommender.evaluation.batch import EvalBatch, Pairs
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH, EvaluationConfig
from lightning_ccf.recommender.evaluation.tally import Sums
from lightning_ccf.recommender.metrics import NDCG
from lightning_ccf.recommender.ranking.lists import RankingResult

MODEL = "model"
_NDCG, _RECALL = f"ndcg@{LIST_LENGTH}", f"recall@{LIST_LENGTH}"


class Breakdown:
    def __init__(self) -> None:
        self._leads, self._by_history, self._by_repeat = Sums(), Sums(), Sums()

    def add(
        self,
        batch: EvalBatch,
        results: Mapping[str, RankingResult],
        is_known: NDArray[np.bool_],
        config: EvaluationConfig,
    ) -> None:
        """`is_known` says which users have an event that the model knows."""
        counted = results[MODEL].positives > 0
        ndcg = {name: _ndcg(result)[counted] for name, result in results.items()}
        keys = batch.history.keys[counted]
        users = np.cumsum(np.diff(keys, prepend=keys[:1]) != 0)
        likes = Pairs.of(batch.held_out.only(batch.held_out.liked))
        is_repeat = np.isin(likes.codes(), Pairs.of(batch.history).codes())
        for name, result in results.items():
            # A user's requests are not independent, so they count together.
            lead, asked = np.bincount(users, ndcg[MODEL] - ndcg[name]), np.bincount(users)
            sums = (len(lead), asked.sum(), lead.sum(), lead @ lead, lead @ asked, asked @ asked)
            self._leads.add([(name, sums)])
            for kind, rows in (("known users", is_known[counted]), ("new users", ~is_known[counted])):
                self._by_history.add([((kind, name), (rows.sum(), ndcg[name][rows].sum()))])
            found = result.held_out_ranks[result.held_out_liked] <= LIST_LENGTH
            for kind, targets in (
                () if config.excludes_seen else (("repeats", is_repeat), ("new items", ~is_repeat))
            ):
                self._by_repeat.add([((kind, name), (targets.sum(), found[targets].sum()))])

    def merge(self, other: "Breakdown") -> None:
        for name, sums in vars(self).items():
            sums.add(getattr(other, name).items())

    def details(self) -> dict[str, Any]:
        """`leads` has the model's mean lead in NDCG@10 over each scorer, with its 95% interval over users."""
        return {
            "leads": {
                name: _interval(*sums) for name, sums in self._leads.items() if name != MODEL and sums[0] > 1
            },
            "by_history": _means(self._by_history, "users", _NDCG),
            "by_repeat": _means(self._by_repeat, "targets", _RECALL),
        }


def _ndcg(result: RankingResult) -> NDArray[np.float64]:
    values = NDCG.per_user(torch.from_numpy(result.relevant), torch.from_numpy(result.positives), LIST_LENGTH)
    return values.double().numpy()


def _interval(
    users: float, requests: float, total: float, squares: float, crossed: float, request_squares: float
) -> dict[str, float]:
    """The mean over requests, with the error of a ratio of two sums over users."""
    mean = float(total / requests)
    residuals = max(squares - 2 * mean * crossed + mean**2 * request_squares, 0)
    reach = float(stdtrit(users - 1, 0.975)) * math.sqrt(residuals * users / (users - 1)) / float(requests)
    return {"mean": mean, "low": mean - reach, "high": mean + reach, "requests": int(requests)}


def _means(sums: Sums, unit: str, metric: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for (kind, name), (count, total) in sums.items():
        if count:
            found.setdefault(kind, {unit: int(count), metric: {}})[metric][name] = float(total / count)
    return found
