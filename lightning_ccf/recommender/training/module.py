"""The recommender's LightningModule: a ranking loss, and the counterfactual penalty beside it."""

from typing import Any

import torch
from torch import Tensor

from lightning_ccf.core.averaging import WeightAverage
from lightning_ccf.core.module import TaskModule, Term
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.task import Batch
from lightning_ccf.core.tensors import seed_device
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.config import ConstraintConfig, RecommenderConfig
from lightning_ccf.recommender.model import RecommenderModel, look_up
from lightning_ccf.recommender.plan import Plan
from lightning_ccf.recommender.scoring.metric_sets import AccuracyMetrics
from lightning_ccf.recommender.scoring.ranking import answer
from lightning_ccf.recommender.scoring.scorers import ModelScorer
from lightning_ccf.recommender.training import constraints, losses
from lightning_ccf.recommender.training.batches import POOL_ROWS
from lightning_ccf.recommender.training.row_adam import RowAdam


class RecommenderModule(TaskModule):
    model: RecommenderModel
    masks: Tensor
    noise: Tensor
    weight: Tensor

    def __init__(
        self,
        model: RecommenderModel,
        catalogue: Catalogue,
        config: RecommenderConfig,
        constraint: ConstraintConfig,
        plan: Plan,
        candidates: str,
        steps_before: int = 0,
    ) -> None:
        super().__init__(model, config.train)
        self.catalogue, self.config, self.constraint, self.plan = catalogue, config, constraint, plan
        self.metrics = AccuracyMetrics(config.evaluation, with_auc=candidates == "rated")
        self.row_adam = RowAdam(*model.table.shape, config.train) if plan.sparse_items else None  # type: ignore[call-arg]
        self.average = WeightAverage(
            model,
            steps_before,
            table_floats=model.table.numel(),
            averaged_buffers=["table"],
            kept_buffers=["features"],
        )
        self._touched: tuple[Any, Tensor] | None = None
        self._scorer: ModelScorer | None = None
        pools = torch.Generator().manual_seed(derive_seed(config.seed, "pools"))
        dim, keep = config.backbone.dim, 1 - config.backbone.dropout
        masks = (torch.rand(POOL_ROWS, dim, generator=pools) < keep) / keep
        noise = torch.randn(POOL_ROWS // 2, dim, generator=pools)
        self.register_buffer("masks", masks, persistent=False)
        self.register_buffer("noise", torch.cat([noise, -noise, torch.zeros(1, dim)]), persistent=False)
        self.register_buffer("weight", torch.tensor(constraint.weight))

    @property
    def saved_model(self) -> RecommenderModel:
        self.average.catch_up(self.model)
        return self.average.model.eval()

    def terms(self, batch: Batch) -> dict[str, Term]:
        self.average.before_step(self.model)
        rows = self._item_rows(batch)
        events = self.model.embed(rows, batch["items"], batch["signs"]) * look_up(
            self.masks, batch["event_masks"]
        )
        factual, edited = self._encode(events, self._edited_events(rows, events, batch), batch["seed"])
        with torch.autocast("cuda" if rows.is_cuda else "cpu", enabled=False):
            rows = rows.to(self.masks.dtype)
            state_masks = look_up(self.masks, batch["state_masks"])
            undropped = look_up(factual.flatten(0, -2), batch["positions"]).to(rows.dtype)
            states = undropped * state_masks
            terms = {
                "ranking_loss": Term(self._ranking_loss(states, rows, batch), batch["weights"].sum(), 1.0)
            }
            if (own_loss := self.model.backbone.regulariser(undropped)) is not None:
                terms["regulariser"] = Term(own_loss.sum(), len(own_loss), 1.0)
            if edited is not None:
                with torch.set_grad_enabled(self._learns_from_gaps):
                    terms |= self._constraint_terms(states, edited, state_masks, rows, batch)
        return terms

    @property
    def _learns_from_gaps(self) -> bool:
        return self.constraint.has_force and torch.is_grad_enabled()

    def _item_rows(self, batch: Batch) -> Tensor:
        if self.row_adam is None:
            return self.model.item_rows(slice(self.catalogue.trained))
        items = torch.from_numpy(batch["touched"].items).to(self.device, non_blocking=True)
        own = self.model.table.index_select(0, items).requires_grad_()
        self._touched = (batch["touched"].items, own)
        return self.model.item_rows(items, own)

    def _edited_events(self, rows: Tensor, events: Tensor, batch: Batch) -> Tensor | None:
        """[n * B, L, D], under the dropout masks of the events that they stand for."""
        if self.constraint.name == "continuous":
            return (
                events + constraints.in_ball(look_up(self.noise, batch["noise"]), batch["radii"])
            ).flatten(0, 1)
        if self.constraint.name == "none":
            return None
        if self.constraint.rule == "keep_one":
            # The counterfactuals differ only in which of the single events they end at.
            return events.reshape(-1, 1, events.shape[-1])
        edited = self.model.embed(
            rows, batch["edited_items"].flatten(0, 1), batch["edited_signs"].flatten(0, 1)
        )
        return edited * look_up(self.masks, batch["edited_masks"].flatten(0, 1))

    def _encode(self, events: Tensor, edited: Tensor | None, seed: int) -> tuple[Tensor, Tensor | None]:
        backbone = self.model.backbone
        if edited is None:
            return backbone.encode(events), None
        if backbone.deterministic and self._learns_from_gaps and edited.shape[1] == events.shape[1]:
            factual, others = backbone.encode(torch.cat([events, edited])).split([len(events), len(edited)])
            return factual, others
        factual = backbone.encode(events)
        with torch.set_grad_enabled(self._learns_from_gaps):
            passes = []
            for part in edited.split(len(events) if edited.shape[1] == events.shape[1] else len(edited)):
                # A backbone's own dropout then draws what it drew for the factual pass.
                seed_device(self.device, seed)
                passes.append(backbone.encode(part))
            return factual, torch.cat(passes)

    def _ranking_loss(self, states: Tensor, rows: Tensor, batch: Batch) -> Tensor:
        model, targets, weights = self.model, batch["targets"], batch["weights"]
        own = model.score_pairs(states, look_up(rows, targets))
        if self.plan.loss == "pointwise":
            return losses.pointwise_loss(own, batch["labels"], weights)
        if self.plan.loss == "pairwise":
            return losses.pairwise_loss(
                own, model.score_pairs(states, look_up(rows, batch["rivals"])), weights
            )
        if self.plan.loss == "sampled_softmax":
            drawn = look_up(rows, batch["negatives"])
            rows = torch.cat([drawn[:, :-1], drawn[:, -1:] - batch["log_q"].unsqueeze(1)], 1)
        left_out = losses.LeftOut.of(
            batch["own_columns"], batch["seen_columns"], batch["positions"], len(rows)
        )
        return losses.softmax_loss(model, states, own, rows, left_out, weights)

    def _constraint_terms(
        self, states: Tensor, edited: Tensor, state_masks: Tensor, rows: Tensor, batch: Batch
    ) -> dict[str, Term]:
        constraint, flat = self.constraint, edited.flatten(0, -2)
        if constraint.name == "discrete":
            # Under `keep_one` all n counterfactuals read the same pass.
            others, counted = look_up(flat, batch["edited_positions"] % len(flat)), batch["counted"]
        else:
            others = flat.view(constraint.n, -1, flat.shape[-1]).index_select(1, batch["positions"])
            counted = torch.ones_like(others[..., 0], dtype=states.dtype)
        rivals = look_up(rows, batch["margin_rivals"]) if constraint.gap == "margin" else None
        targets = look_up(rows, batch["targets"])
        gap = constraints.gaps(self.model, constraint.gap, states, others * state_masks, targets, rivals)
        sums = constraints.penalty(gap, counted, constraint.epsilon)
        terms = {
            "penalty": Term(sums.excess, sums.targets, self.weight.clone() if constraint.has_force else None),
            "gap": Term(sums.gap, sums.targets),
            "violation_rate": Term(sums.violations, sums.targets),
        }
        if constraint.name == "discrete":
            reached, tried, survived = batch["edit_totals"]
            terms |= {"reached": Term(reached, counted.numel()), "survival": Term(survived, tried)}
        if constraint.adaptive:
            terms["weight"] = Term(self.weight, 1)
        return terms

    def observe(self, means: Tensor) -> None:
        if self.constraint.adaptive and "gap" in self.term_names:
            violation = means[self.term_names.index("gap")] - self.constraint.epsilon
            self.weight.add_(violation, alpha=self.constraint.adaptive_rate).clamp_(min=0)

    def on_after_backward(self) -> None:
        if self.row_adam is not None and self._touched is not None:
            touched, own = self._touched
            assert own.grad is not None
            self.row_adam.step(self.model.table, touched, own.grad)
            self._touched = None

    def update_validation(self, batch: Batch) -> None:
        if self._scorer is None:
            self._scorer = ModelScorer(self.saved_model, self.catalogue)
        self.metrics.add(answer(self._scorer, batch["questions"], self.config.evaluation))

    def finish_validation(self) -> dict[str, float]:
        # A rank that had no batch must keep in step with the others.
        self.average.catch_up(self.model)
        self._scorer = None
        return self.metrics.finish()
