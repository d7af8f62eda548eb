"""The recommender's LightningModule. It minimises a ranking loss plus a counterfactual penalty."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.core.averaging import WeightAverage
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.tensors import seed_device, to_device
from lightning_ccf.core.term import Term
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.batch import EvalBatch
from lightning_ccf.recommender.evaluation.early_exit import top_items_or_misses
from lightning_ccf.recommender.evaluation.metric_sets import AccuracyMetrics
from lightning_ccf.recommender.evaluation.sharded import RowsAcrossRanks
from lightning_ccf.recommender.network.batching.batch import POOL_ROWS, SequenceBatch
from lightning_ccf.recommender.network.batching.sizing import StepSize
from lightning_ccf.recommender.network.compiling import StepOptions, encoded, stepping
from lightning_ccf.recommender.network.model import RecommenderModel, look_up
from lightning_ccf.recommender.network.objective import Objective
from lightning_ccf.recommender.network.plan import Plan
from lightning_ccf.recommender.network.row_adam import RowAdam
from lightning_ccf.recommender.network.row_exchange import Route, row_exchange
from lightning_ccf.recommender.network.step import Step
from lightning_ccf.recommender.ranking.lists import RankingResult, rank
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer


class RecommenderModule(TaskModule):
    model: RecommenderModel
    masks: Tensor
    noise: Tensor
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
        """`steps_before` is how many steps the first weights count for in the weight average."""
        sized = {"batch_size": size.chunks, "learning_rate": size.learning_rate}
        super().__init__(model, config.train.model_copy(update=sized))
        self.size, self._steps_before = size, steps_before
        self.observes = objective.constraint is not None and objective.constraint.config.adaptive
        self.validates_together = model.share.ranks > 1
        self.loss, self.constraint = objective.loss, objective.constraint
        self.catalogue, self.config = objective.loss.catalogue, config
        self.metrics = AccuracyMetrics(config.evaluation, with_auc=plan.candidates == "rated")
        self.row_adam = (
            RowAdam(model.table.shape, config.train.weight_decay, bool(config.train.compile))
            if plan.sparse_items
            else None
        )
        self.average = WeightAverage(
            model,
            steps_before,
            table_floats=len(self.catalogue) * model.table.shape[1],
            averaged_buffers=["table"],
            kept_buffers=["features", "codes"],
        )
        self._routes: dict[int, Route] = {}
        # The table rows that this step updates, and the function that waits for their gradient.
        self._arriving: tuple[Tensor, Callable[[], Tensor]] | None = None
        self._blocks_ranked = 0
        self._scorer: ModelScorer | None = None
        pools = torch.Generator().manual_seed(derive_seed(config.seed, "pools"))
        dim, keep = config.backbone.dim, 1 - config.backbone.dropout
        masks = (torch.rand(POOL_ROWS, dim, generator=pools) < keep) / keep
        noise = torch.randn(POOL_ROWS // 2, dim, generator=pools)
        self.register_buffer("masks", masks, persistent=False)
        self.register_buffer("noise", torch.cat([noise, -noise, torch.zeros(1, dim)]), persistent=False)
        self.register_buffer(
            "weight", torch.tensor(self.constraint.config.weight if self.constraint else 0.0)
        )

    @property
    def saved_model(self) -> RecommenderModel:
        self.average.catch_up(self.model)
        return self.average.model.eval()

    def shared_tables(self) -> dict[str, int]:
        names = ["table", "model.table", "average.model.table"]
        names += [f"row_adam.{name}" for name in ("mean", "square", "steps")]
        return dict.fromkeys(names, len(self.catalogue)) if self.model.share.ranks > 1 else {}

    def rows_ahead(self, batch: SequenceBatch) -> dict[str, float]:
        weights = np.asarray(batch.targets.weights)
        rows = {"ranking_loss": float(weights.sum()), "regulariser": len(weights)}
        counted = self.constraint.penalty_rows(batch) if self.constraint else None
        return rows if counted is None else rows | {"penalty": counted}

    def agree_on(self, batches: Sequence[SequenceBatch]) -> None:
        super().agree_on(batches)
        if touched := [batch.touched.items for batch in batches if batch.touched]:
            routes = row_exchange(self.model.share).routes(touched)
            self._routes |= {batch.seed: route for batch, route in zip(batches, routes, strict=True)}

    def terms(self, batch: SequenceBatch) -> dict[str, Term]:
        self.average.before_step(self.model)
        device = "cuda" if self.masks.is_cuda else "cpu"
        products = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        # Without loss scaling, float16 would lose the softmax's small gradients.
        with stepping(
            StepOptions(self.config.train.compile, products if products == torch.bfloat16 else None)
        ):
            return self._terms(batch)

    def _terms(self, batch: SequenceBatch) -> dict[str, Term]:
        step = Step(self.model, batch, self._item_rows(batch), self.masks, self.noise)
        events = step.embed(batch.events)
        edited_events = self.constraint.events(step, events) if self.constraint else None
        factual, edited = self._encode(events, edited_events, batch.seed)
        with torch.autocast("cuda" if events.is_cuda else "cpu", enabled=False):
            undropped = look_up(factual.flatten(0, -2), batch.targets.positions).to(step.rows.dtype)
            states = undropped * step.state_masks
            ranking_loss = self.loss.total(self.model, states, step.rows, batch)
            terms = {"ranking_loss": Term(ranking_loss, batch.targets.weights.sum(), 1.0)}
            if (own_loss := self.model.backbone.regulariser(undropped)) is not None:
                terms["regulariser"] = Term(own_loss.sum(), len(own_loss), 1.0)
            if self.constraint and edited is not None:
                weight = self.weight.clone() if self.constraint.config.has_force else None
                with torch.set_grad_enabled(self._learns_from_gaps):
                    terms |= self.constraint.terms(step, states, edited, weight)
                if self.constraint.config.adaptive:
                    terms["weight"] = Term(self.weight, 1)
        return terms

    @property
    def _learns_from_gaps(self) -> bool:
        return self.constraint is not None and self.constraint.config.has_force and torch.is_grad_enabled()

    def _item_rows(self, batch: SequenceBatch) -> Tensor:
        if batch.touched is None:
            return self.model.item_rows(slice(self.catalogue.trained)).to(self.masks.dtype)
        exchange = row_exchange(self.model.share)
        planned = self._routes.pop(batch.seed, None) or exchange.routes([batch.touched.items])[0]
        route = to_device(planned, self.device, pin=self.on_gpu)

        def send(gradient: Tensor) -> None:
            self._arriving = route.rows, exchange.send(gradient, route)

        own = exchange.read(self.model.table, route).requires_grad_()
        # The rows' gradient then travels together with DDP's last bucket.
        own.register_hook(send)
        return self.model.item_rows(route.items, own).to(self.masks.dtype)

    def _encode(self, events: Tensor, edited: Tensor | None, seed: int) -> tuple[Tensor, Tensor | None]:
        """The states of the factual and of the counterfactual events, under the same random draws."""
        backbone = self.model.backbone
        if edited is None:
            return encoded(backbone, events), None
        if backbone.deterministic and self._learns_from_gaps and edited.shape[1] == events.shape[1]:
            factual, others = encoded(backbone, torch.cat([events, edited])).split([len(events), len(edited)])
            return factual, others
        factual = encoded(backbone, events)
        with torch.set_grad_enabled(self._learns_from_gaps):
            passes = []
            for part in edited.split(len(events) if edited.shape[1] == events.shape[1] else len(edited)):
                # A backbone's own dropout then draws what it drew for the factual pass.
                seed_device(self.device, seed)
                passes.append(encoded(backbone, part))
            return factual, torch.cat(passes)

    def observe(self, means: Tensor) -> None:
        """Dual ascent: an adaptive weight rises while the mean gap is above epsilon."""
        assert self.constraint is not None
        violation = means[self.term_names.index("gap")] - self.constraint.config.epsilon
        self.weight.add_(violation, alpha=self.constraint.config.adaptive_rate).clamp_(min=0)

    @property
    def _rate(self) -> float:
        return self.size.rate_at(self.average.steps - self._steps_before)

    def on_after_backward(self) -> None:
        super().on_after_backward()
        if self.row_adam is not None and self._arriving is not None:
            (rows, gradient), self._arriving = self._arriving, None
            self.row_adam.step(self.model.table, rows, gradient(), self._rate)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.average.steps - self._steps_before <= self.size.warm_up:
            for group in optimizer.param_groups:
                group["lr"] = self._rate

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        """Weight decay must not wear away the rows of items that this log has no event for."""
        untrained = self.model.table.data[self.catalogue.trained :]
        kept = untrained.clone() if self.row_adam is None and self.train_config.weight_decay else None
        super().optimizer_step(*arguments, **options)
        if kept is not None:
            untrained.copy_(kept)

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self._routes.clear()

    def update_validation(self, batch: EvalBatch) -> None:
        self.validate_block(batch)

    def validate_block(self, batch: EvalBatch) -> tuple[ModelScorer, RankingResult]:
        if self._scorer is None:
            self._scorer = self.scorer_of(self.saved_model)
        result = self.ranked(self._scorer, self._scorer, batch)
        self._blocks_ranked += 1
        # Where every rank has the result, one counts it.
        if not self.validates_together or self.model.share.owns(self._blocks_ranked):
            self.metrics.add(result)
        return self._scorer, result

    def scorer_of(self, model: RecommenderModel) -> ModelScorer:
        return ModelScorer(
            model, self.catalogue, rows=RowsAcrossRanks(model) if self.validates_together else None
        )

    def ranked(self, network: ModelScorer, scorer: Scorer, batch: EvalBatch) -> RankingResult:
        """By a `scorer` that reads the rows of `network`, which may lie across the ranks."""
        top_items = (
            network.rows.top_items if isinstance(network.rows, RowsAcrossRanks) else top_items_or_misses
        )
        return rank(scorer, batch, self.config.evaluation, top_items)

    def finish_validation(self) -> dict[str, float]:
        # A rank that had no batch must keep in step with the others.
        self.average.catch_up(self.model)
        self._scorer = None
        return self.metrics.finish()
