"""The recommender's LightningModule. It minimises a ranking loss plus a counterfactual penalty."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.averaging import WeightAverage
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.task import SERVED
from lightning_ccf.core.term import Term
from lightning_ccf.recommender.ccf.do_expectation import DoExpectation
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.metric_sets import AccuracyMetrics
from lightning_ccf.recommender.evaluation.validator import Validator
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.batching.sizing import StepSize
from lightning_ccf.recommender.network.compiling import stepping
from lightning_ccf.recommender.network.item_table import ItemTable
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.objective import Objective
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.network.row_adam import RowAdam
from lightning_ccf.recommender.network.step import RandomPools, Step
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.training.network_gain import BASE, DO, PLAIN, NetworkGain, adds

# The step size of the dual ascent on an adaptive weight.
ASCENT_RATE = 0.01


class RecommenderModule(TaskModule):
    """Trains one stage. `steps_before` is how many steps the first weights count for in the average."""

    model: RecommenderModel
    # The penalty's weight is a buffer, since an adaptive one changes and is checkpointed.
    weight: Tensor

    def __init__(
        self,
        model: RecommenderModel,
        objective: Objective,
        config: RecommenderConfig,
        plan: Plan,
        size: StepSize,
        steps_before: int = 0,
    ) -> None:
        sized = {"batch_size": size.chunks, "learning_rate": size.learning_rate}
        super().__init__(model, config.train.model_copy(update=sized))
        self.size, self._steps_before = size, steps_before
        self.observes = objective.constraint is not None and objective.constraint.config.adaptive
        self.validates_together = model.share.ranks > 1
        self.loss, self.constraint = objective.loss, objective.constraint
        self.catalogue, self.config = objective.loss.catalogue, config
        self.metrics = AccuracyMetrics(config.evaluation, with_auc=plan.candidates == "rated")
        self.validator = Validator(config.evaluation, self.catalogue, self.metrics)
        self._plan = plan
        # A stage sets these where a ranker will serve beside the network, or `auto` has a choice to make.
        self.gain: NetworkGain | None = None
        self.tries_do = False
        self.base: Callable[[], tuple[RecommenderModel, DoExpectation | None]] | None = None
        self._base_scorer: ModelScorer | None = None
        self.row_adam = (
            RowAdam(model.table.shape, config.train.weight_decay, bool(config.train.compile))
            if plan.sparse_items
            else None
        )
        self.item_table = ItemTable(model, self.catalogue.trained, self.row_adam)
        self.average = WeightAverage(
            model,
            steps_before,
            table_floats=len(self.catalogue) * model.table.shape[1],
            averaged_buffers=["table"],
            kept_buffers=["features", "codes"],
        )
        self.pools = RandomPools(model.backbone.config, config.seed)
        self.register_buffer(
            "weight", torch.tensor(self.constraint.config.weight if self.constraint else 0.0)
        )

    def terms(self, batch: SequenceBatch) -> dict[str, Term]:
        """Encode the histories and their counterfactuals, and return the ranking loss and the penalty."""
        self.average.before_step(self.model)
        device = "cuda" if self.weight.is_cuda else "cpu"
        with stepping(self.config.train.compile, device):
            step = Step.of(self.model, batch, self.item_table.rows_of(batch), self.pools)
            events = step.embed(batch.events)
            edited_events = self.constraint.events(step, events) if self.constraint else None
            factual, edited = step.encode(events, edited_events, self._learns_from_gaps)
            with torch.autocast(device, enabled=False):
                undropped = step.at_targets(factual)
                states = undropped * step.state_masks
                return (
                    self._ranking_loss(step, states)
                    | self._regulariser(undropped)
                    | self._penalty(step, states, edited)
                )

    def _ranking_loss(self, step: Step, states: Tensor) -> dict[str, Term]:
        total = self.loss.total(self.model, states, step.rows, step.batch)
        return {"ranking_loss": Term(total, step.batch.targets.weights.sum(), 1.0)}

    def _regulariser(self, states: Tensor) -> dict[str, Term]:
        own_loss = self.model.backbone.regulariser(states)
        return {} if own_loss is None else {"regulariser": Term(own_loss.sum(), len(own_loss), 1.0)}

    def _penalty(self, step: Step, states: Tensor, edited: Tensor | None) -> dict[str, Term]:
        if self.constraint is None or edited is None:
            return {}
        weight = self.weight.clone() if self.constraint.config.has_force else None
        with torch.set_grad_enabled(self._learns_from_gaps):
            terms = self.constraint.terms(step, states, edited, weight)
        return terms | {"weight": Term(self.weight, 1)} if self.constraint.config.adaptive else terms

    @property
    def _learns_from_gaps(self) -> bool:
        return self.constraint is not None and self.constraint.config.has_force and torch.is_grad_enabled()

    def observe(self, means: Tensor) -> None:
        """Dual ascent: an adaptive weight rises while the mean gap is above epsilon."""
        assert self.constraint is not None
        violation = means[self.term_names.index("gap")] - self.constraint.config.epsilon
        self.weight.add_(violation, alpha=ASCENT_RATE).clamp_(min=0)

    def rows_ahead(self, batch: SequenceBatch) -> dict[str, float]:
        weights = np.asarray(batch.targets.weights)
        rows = {"ranking_loss": float(weights.sum()), "regulariser": len(weights)}
        counted = self.constraint.penalty_rows(batch) if self.constraint else None
        return rows if counted is None else rows | {"penalty": counted}

    def agree_on(self, batches: Sequence[SequenceBatch]) -> None:
        super().agree_on(batches)
        self.item_table.plan_routes(batches)

    @property
    def _rate(self) -> float:
        return self.size.rate_at(self.average.steps - self._steps_before, self.share_done or 0.0)

    def on_after_backward(self) -> None:
        super().on_after_backward()
        self.item_table.update_sparse_rows(self._rate)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # A user's own Trainer tells no share, and may have a scheduler of its own.
        if self.share_done or self.average.steps - self._steps_before <= self.size.warm_up:
            for group in optimizer.param_groups:
                group["lr"] = self._rate

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        with self.item_table.sparing_untrained_rows(self.train_config.weight_decay):
            super().optimizer_step(*arguments, **options)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.item_table.forget_routes()

    def update_validation(self, batch: EvalBatch) -> None:
        (plain, do), result = self.validator.add(batch, lambda: self.saved_model)
        if self.gain is None:
            return
        self.gain.add(batch, PLAIN, plain, lambda: result)
        others = {DO: do} if self.tries_do else {}
        if self.base is not None:
            if self._base_scorer is None:
                model, its_do = self.base()
                self._base_scorer = self.validator.scorer_of(model.to(self.device).eval(), its_do)
            others[BASE] = self._base_scorer.scores(batch.history)
        for variant, scores in others.items():
            self.gain.add(batch, variant, scores, partial(self.validator.ranked, scores, batch))

    def finish_validation(self) -> dict[str, float]:
        # A rank that had no batch must keep in step with the others.
        self.average.catch_up(self.model)
        self._base_scorer = None
        return self.validator.finish() | (self.gain.finish(self.validates_together) if self.gain else {})

    def judged_by(self, goal: str) -> str:
        return SERVED if SERVED in self.validation_scores else goal

    def last_progress(self, curve: Sequence[Mapping[str, float]], best: int) -> int:
        """Beside a ranker, a better epoch is progress only if the network then adds to the served lists.

        For the next event a network may take many epochs to pass the counts, so its own best counts too.
        """
        own = [row[f"validation/{self._plan.goal}"] for row in curve]
        is_patient = self.gain is not None and self.gain.is_patient
        return max(best * adds(curve[best - 1]), is_patient * (1 + own.index(max(own))))

    @property
    def saved_model(self) -> RecommenderModel:
        self.average.catch_up(self.model)
        return self.average.model.eval()

    def shared_tables(self) -> dict[str, int]:
        names = ["table", "model.table", "average.model.table"]
        names += [f"row_adam.{name}" for name in ("mean", "square", "steps")]
        return dict.fromkeys(names, len(self.catalogue)) if self.model.share.ranks > 1 else {}
