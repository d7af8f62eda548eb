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
        likes = Pairs.of(batch.held_out.only(batch.held_out.liked))
        is_repeat = np.isin(likes.codes(), Pairs.of(batch.history).codes())
        for name, result in results.items():
            lead = ndcg[MODEL] - ndcg[name]
            self._leads.add([(name, (len(lead), lead.sum(), lead @ lead))])
            for kind, users in (("known users", is_known[counted]), ("new users", ~is_known[counted])):
                self._by_history.add([((kind, name), (users.sum(), ndcg[name][users].sum()))])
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


def _interval(users: float, total: float, squares: float) -> dict[str, float]:
    mean = float(total / users)
    reach = float(stdtrit(users - 1, 0.975)) * math.sqrt(max(squares / users - mean**2, 0) / (users - 1))
    return {"mean": mean, "low": mean - reach, "high": mean + reach}


def _means(sums: Sums, unit: str, metric: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for (kind, name), (count, total) in sums.items():
        if count:
            found.setdefault(kind, {unit: int(count), metric: {}})[metric][name] = float(total / count)
    return found
