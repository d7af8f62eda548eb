"""Puts a stage's LightningModule and its source of batches together."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import constraint_class
from lightning_ccf.recommender.network.batching.shard_groups import chunks_in
from lightning_ccf.recommender.network.batching.sizing import StepSize, sized_step
from lightning_ccf.recommender.network.batching.source import RecommenderSource
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.objective import Objective
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.network.sizes import size_of

if TYPE_CHECKING:
    from lightning_ccf.recommender.network.module import RecommenderModule

_STEPS_MADE_AT_ONCE = 16


def step_size_of(data: TrainingData, plan: Plan) -> StepSize:
    """Choose a stage's step size. It stays the same when an elastic run's number of workers changes."""
    train, scaling, catalogue = data.config.train, data.config.scaling, data.catalogue
    rate = train.learning_rate or size_of(data.config, data.log).learning_rate
    if train.batch_size:
        return StepSize(train.batch_size, rate)
    events = int(catalogue.events.sum())
    likes = np.asarray(catalogue.table["likes"]).sum()
    share = 1.0 if LOSSES.load(plan.loss).learns_from_dislikes else likes / events
    chunks = sum(chunks_in(data.groups))
    # A user's first event is no target.
    targets = share * max(data.targets or events - data.log.users, chunks)
    device = "cuda" if scaling.use_gpu else "cpu"
    return sized_step(targets, chunks, scaling.max_workers, device, rate)


def module_of(
    data: TrainingData,
    plan: Plan,
    constraint: ConstraintConfig,
    model: RecommenderModel,
    steps_before: int = 0,
    rate_share: float = 1.0,
) -> "RecommenderModule":
    from lightning_ccf.recommender.network.module import RecommenderModule

    epochs = data.config.train.max_epochs or size_of(data.config, data.log).epochs
    train, size = data.config.train.model_copy(update={"max_epochs": epochs}), step_size_of(data, plan)
    size = replace(size, learning_rate=size.learning_rate * rate_share)
    config = data.config.model_copy(update={"train": train})
    return RecommenderModule(model, Objective.of(data, plan, constraint), config, plan, size, steps_before)


def source_of(
    data: TrainingData, plan: Plan, constraint: ConstraintConfig, base: Callable[[], RecommenderModel]
) -> RecommenderSource:
    """Build a stage's source of batches. `base` loads the frozen model that selects edits, if needed."""
    kind, config = constraint_class(constraint), data.config
    # Large sized steps are made several at a time, so that their chunks can be sorted by length.
    rows = _STEPS_MADE_AT_ONCE * step_size_of(data, plan).chunks // config.scaling.max_workers
    reads_base = kind is not None and kind.reads_base(constraint)
    return RecommenderSource(
        data, constraint, plan, base if reads_base else None, 0 if config.train.batch_size else rows
    )
