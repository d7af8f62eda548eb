"""The settings that are left open until the data is known."""

from dataclasses import dataclass

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.backbones.registry import backbone_class
from lightning_ccf.recommender.config import LIST_LENGTH, RecommenderConfig

_FULL_SOFTMAX_UP_TO = 1_000
_DENSE_UP_TO = 5_000


@dataclass(frozen=True)
class Plan:
    loss: str
    sparse_items: bool
    goal: str

    @classmethod
    def of(cls, config: RecommenderConfig, log: PreparedLog) -> "Plan":
        rated = candidates_of(config, log) == "rated"
        sparse = config.train.sparse_items
        large = log.trained_items > _DENSE_UP_TO
        loss: str = config.loss.name
        if loss == "auto" and rated:
            loss = "pointwise"
        elif loss == "auto" and not backbone_class(config.backbone.name).scores_by_dot_product():
            loss = "pairwise"
        elif loss == "auto":
            loss = "sampled_softmax" if sparse or log.trained_items > _FULL_SOFTMAX_UP_TO else "softmax"
        goal = config.evaluation.goal or ("auc" if rated else f"ndcg@{LIST_LENGTH}")
        if goal == "auc" and not rated:
            raise InputError("evaluation.goal=auc needs rated test items. Set evaluation.candidates=rated.")
        if loss == "pointwise":
            _require_dislikes(log, "loss.name=pointwise")
        if log.trained_items < 2:
            raise InputError(
                "The training rows hold only one item, so there is nothing to rank. Check data.item."
            )
        return cls(loss, (large and loss != "softmax") if sparse is None else sparse, goal)


def candidates_of(config: RecommenderConfig, log: PreparedLog) -> str:
    chosen = config.evaluation.candidates
    if chosen == "auto":
        return "rated" if log.randomized_test and log.has_dislikes else "catalogue"
    if chosen == "rated":
        _require_dislikes(log, "evaluation.candidates=rated")
    return chosen


def _require_dislikes(log: PreparedLog, setting: str) -> None:
    if not log.has_dislikes:
        raise InputError(
            f"{setting} needs dislikes, and every training event is a like. "
            "Set data.positive_from to the least rating that is a like."
        )
