"""The discrete constraint: scores must hold when a rule edits the history."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import Array
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.term import Term
from lightning_ccf.recommender.ccf.config import RULES, ConstraintConfig
from lightning_ccf.recommender.ccf.constraint import Constraint, Counterfactuals
from lightning_ccf.recommender.ccf.rules import Rule
from lightning_ccf.recommender.ccf.selection import EditedChunks, Selector, edit_and_select
from lightning_ccf.recommender.network.batching.batch import Events, SequenceBatch
from lightning_ccf.recommender.network.batching.chunks import Chunks
from lightning_ccf.recommender.network.batching.draws import Draws
from lightning_ccf.recommender.network.model import look_up
from lightning_ccf.recommender.network.step import Step


@dataclass
class EditedHistories(Counterfactuals):
    events: Events  # [n * B, L]
    positions: Array  # [n, T], into n * B * L
    counted: Array  # [n, T]: 1 where the edit reached the target and was selected
    totals: Array  # [3]: the targets that were reached, tried and selected


class Discrete(Constraint):
    @classmethod
    def starts_from_base(cls, config: ConstraintConfig) -> bool:
        return config.start != "scratch"

    @classmethod
    def reads_base(cls, config: ConstraintConfig) -> bool:
        return config.select or RULES.load(config.rule).reads_base

    @cached_property
    def _rule_class(self) -> type[Rule]:
        return RULES.load(self.config.rule)

    def edit(
        self, chunks: Chunks, is_target: NDArray[np.bool_], base: Callable[[], Selector], seed: int
    ) -> list[EditedChunks]:
        config = self.config
        rule = self._rule_class(
            config.edit_rate, self.catalogue.trained, lambda: base().nearest, config.options
        )
        selector = base() if config.select else None
        seeds = (derive_seed(seed, "edits", slot) for slot in range(config.n))
        return [edit_and_select(chunks, is_target, rule, selector, config, each) for each in seeds]

    def draw(self, batch: SequenceBatch, draws: Draws, edits: list[EditedChunks]) -> EditedHistories:
        factual, is_target = batch.events, draws.is_target
        count, width = is_target.shape
        fields = [each.edit.field_values(self.fields, factual.items, factual.fields) for each in edits]
        events = Events(
            np.concatenate([each.edit.items for each in edits]),
            {name: np.concatenate([each[name] for each in fields]) for name in factual.fields},
            np.concatenate([np.take_along_axis(factual.masks, each.edit.sources, axis=1) for each in edits]),
        )
        starts = np.arange(len(edits) * count).reshape(len(edits), count, 1) * width
        totals = [
            (each.edit.reached[is_target].sum(), each.tried.sum(), each.survived.sum()) for each in edits
        ]
        return EditedHistories(
            events,
            np.stack(
                [(each.edit.ends + start)[is_target] for each, start in zip(edits, starts, strict=True)]
            ),
            np.stack([each.counted[is_target] for each in edits]).astype(np.float32),
            np.sum(totals, axis=0, dtype=np.float32),
            negatives=self.margin_negatives(draws),
        )

    def events(self, step: Step, factual: Tensor) -> Tensor:
        if self._rule_class.single_events:
            # The counterfactuals differ only in which of the single events they end at.
            return factual.reshape(-1, 1, factual.shape[-1])
        return step.embed(step.batch.counterfactuals.events)

    def target_states(self, states: Tensor, batch: SequenceBatch) -> tuple[Tensor, Tensor]:
        flat, edited = states.flatten(0, -2), batch.counterfactuals
        return look_up(flat, edited.positions % len(flat)), edited.counted

    def penalty_rows(self, batch: SequenceBatch) -> float:
        return float(np.asarray(batch.counterfactuals.counted).any(0).sum())

    def terms(self, step: Step, factual: Tensor, states: Tensor, weight: Tensor | None) -> dict[str, Term]:
        edited = step.batch.counterfactuals
        reached, tried, selected = edited.totals
        shares = {"reached": Term(reached, edited.counted.numel()), "survival": Term(selected, tried)}
        return super().terms(step, factual, states, weight) | shares
