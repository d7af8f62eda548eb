"""The settings that are left open until the data is known."""

from dataclasses import dataclass, field

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.recommender.backbones.registry import backbone_class
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.network.fields.field_set import FieldSet
from lightning_ccf.recommender.network.losses.config import LOSSES

_IN_BATCH_FROM = 5_000
_FULL_SOFTMAX_UP_TO = 1_000
_DENSE_UP_TO = 5_000
# Far below what a device holds, since a sharded table is also updated faster than a replicated one.
_REPLICATED_UP_TO_FLOATS = 4_000_000


@dataclass(frozen=True)
class Plan:
    loss: str
    sparse_items: bool
    candidates: str
    goal: str
    fields: FieldSet
    shard_items: bool = False
    horizon: Horizon = field(default_factory=Horizon)

    @classmethod
    def of(cls, config: RecommenderConfig, log: PreparedLog) -> "Plan":
        candidates = candidates_of(config, log)
        rated = candidates == "rated"
        goal = config.evaluation.goal or ("auc" if rated else f"ndcg@{LIST_LENGTH}")
        if goal == "auc" and not rated:
            raise InputError("evaluation.goal=auc needs rated test items. Set evaluation.candidates=rated.")
        loss = _loss_of(config, log, rated)
        if LOSSES.load(loss).learns_from_dislikes:
            _require_dislikes(log, f"loss.name={loss}")
        if log.trained_items < 2:
            raise InputError(
                "The training rows hold only one item, so there is nothing to rank. Check data.item."
            )
        sparse = config.train.shard_items or config.train.sparse_items
        if sparse is None:
            sparse = log.trained_items > _DENSE_UP_TO and not LOSSES.load(loss).reads_every_item
        elif sparse and LOSSES.load(loss).reads_every_item:
            raise InputError(
                f"loss.name={loss} touches every item, so train.sparse_items cannot be true, "
                "nor train.shard_items."
            )
        sharded = config.train.shard_items
        if sharded is None:
            sharded = (
                sparse and log.trained_items * (config.backbone.filled().dim + 1) > _REPLICATED_UP_TO_FLOATS
            )
        fields = _fields_of(config, log)
        if loss == "graded" and not any(each.name == "grade" for each in fields):
            raise InputError("loss.name=graded needs a log with ratings, and `grade` among backbone.fields.")
        return cls(loss, sparse, candidates, goal, fields, sharded, Horizon.of(config, log))


def _loss_of(config: RecommenderConfig, log: PreparedLog, rated: bool) -> str:
    if config.loss.name != "auto":
        return config.loss.name
    if rated:
        return "pointwise"
    if not backbone_class(config.backbone.name).scores_by_dot_product():
        return "pairwise"
    if log.trained_items >= _IN_BATCH_FROM:
        return "in_batch_softmax"
    return (
        "sampled_softmax"
        if config.train.sparse_items or config.train.shard_items or log.trained_items > _FULL_SOFTMAX_UP_TO
        else "softmax"
    )


def _fields_of(config: RecommenderConfig, log: PreparedLog) -> FieldSet:
    if not config.backbone.fields:
        return FieldSet()
    # Users are hashed to shards, so the first is a random sample of them.
    return FieldSet.fit(config.backbone.fields, log.sequences(0).learned(TRAIN))


def candidates_of(config: RecommenderConfig, log: PreparedLog) -> str:
    chosen = config.evaluation.candidates
    if chosen == "auto":
        return "rated" if (log.randomized_test or log.randomized) and log.has_dislikes else "catalogue"
    if chosen == "rated":
        _require_dislikes(log, "evaluation.candidates=rated")
    return chosen


def _require_dislikes(log: PreparedLog, setting: str) -> None:
    if not log.has_dislikes:
        raise InputError(
            f"{setting} needs dislikes, and every training event is a like. "
            "Set data.positive_from to the least rating that is a like."
        )
