"""From chunks to the arrays of one step. Everything random in a step is drawn here, from the chunks' keys.

Shapes: B chunks of L positions, T targets among them, n counterfactuals, M shared negatives.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, mix, uniform
from lightning_ccf.core.task import Batch
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.config import ConstraintConfig, RecommenderConfig
from lightning_ccf.recommender.plan import Plan
from lightning_ccf.recommender.rules import other_items
from lightning_ccf.recommender.training.chunks import Chunks
from lightning_ccf.recommender.training.selection import Counterfactuals

# Dropout masks and noise are rows of fixed random tables, so that an event keeps its own under any edit.
POOL_ROWS = 2**12
_ITEM_KEYS = ("items", "targets", "negatives", "rivals", "margin_rivals", "edited_items")
_POPULARITY_POWER = 0.75
_WEIGHTLESS = 1e4


@dataclass(frozen=True)
class TouchedRows:
    """The table rows that a sparse batch's item indices refer to. They stay on the host."""

    items: NDArray[np.int64]


@dataclass(frozen=True)
class BatchMaker:
    config: RecommenderConfig
    constraint: ConstraintConfig
    plan: Plan
    catalogue: Catalogue

    def targets(self, chunks: Chunks) -> NDArray[np.bool_]:
        return chunks.targets(dislikes_too=self.plan.loss == "pointwise")

    def make(self, chunks: Chunks, edits: list[Counterfactuals], epoch: int, step: int) -> Batch:
        is_target = self.targets(chunks)
        # One word of random bits an event; the constraint takes its own stream from these.
        bits = mix(chunks.keys[:, None], np.arange(is_target.shape[1]))
        batch: Batch = {
            "items": np.ascontiguousarray(chunks.histories),  # [B, L]
            "signs": chunks.signs,
            "event_masks": _pool_rows(bits),
            "positions": np.flatnonzero(is_target),  # [T], into B * L
            "targets": chunks.items[:, 1:][is_target],
            "state_masks": _pool_rows(bits[is_target] >> np.uint64(32)),
        }
        batch["weights"] = self._weights(chunks, is_target, batch["targets"])
        if self.plan.loss == "pointwise":
            batch["labels"] = chunks.liked[:, 1:][is_target].astype(np.float32)
        elif self.plan.loss == "pairwise":
            batch["rivals"] = self._rivals(batch["targets"], uniform(bits[is_target], 1))
        else:
            batch |= self._softmax_arrays(batch, derive_seed(self.config.seed, "negatives", epoch, step))
        if self.constraint.name != "none" and self.constraint.gap == "margin":
            batch["margin_rivals"] = self._rivals(batch["targets"], uniform(bits[is_target], 2))
        if self.constraint.name == "discrete":
            batch |= _edit_arrays(batch, edits, is_target)
        elif self.constraint.name == "continuous":
            draws = np.arange(self.constraint.n)[:, None]
            real = np.arange(is_target.shape[1]) < chunks.lengths[:, None]
            # Row POOL_ROWS of the noise table is zero, for padding.
            batch["noise"] = np.where(
                real, _pool_rows(mix(bits, 3, draws[..., None])), POOL_ROWS
            )  # [n, B, L]
            volume = uniform(chunks.keys, 4, draws) ** (1 / (chunks.lengths * self.config.backbone.dim))
            batch["radii"] = (self.constraint.radius * volume).astype(
                np.float32
            )  # [n, B], uniform in the ball
        return _renumbered(batch) if self.plan.sparse_items else batch

    def _rivals(self, targets: NDArray[np.int64], draws: NDArray[np.float64]) -> NDArray[np.int64]:
        return other_items(targets, self.catalogue.trained, draws)

    def _weights(self, chunks: Chunks, is_target: NDArray[np.bool_], targets: NDArray) -> NDArray[np.float32]:
        loss = self.config.loss
        if not loss.ips:
            return np.ones(len(targets), np.float32)
        propensities: NDArray[np.floating]
        if chunks.propensities is None:
            propensities = self.catalogue.propensities(targets, loss.propensity_power)
        else:
            propensities = chunks.propensities[:, 1:][is_target]
        return (1 / np.maximum(propensities, loss.propensity_floor)).astype(np.float32)

    @cached_property
    def _proposal(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Half by popularity and half uniform: each item's chance, and the running total."""
        popular = self.catalogue.events[: self.catalogue.trained] ** _POPULARITY_POWER
        chances = (popular / popular.sum() + 1 / len(popular)) / 2
        return chances, np.cumsum(chances)

    def _softmax_arrays(self, batch: Batch, seed: int) -> Batch:
        """The columns, among the M rivals, of the targets and of the items that would not be recommended."""
        arrays, count = {}, self.catalogue.trained
        own, seen = batch["targets"], batch["items"]
        if self.plan.loss == "sampled_softmax":
            count = self.config.loss.negatives
            negatives, log_q = self._negatives(seed, count)
            own, seen = (_columns(items, negatives, count) for items in (own, seen))
            # Repeats are merged; padding that weighs nothing keeps the shape the same at every step.
            padding = (0, count - len(negatives))
            arrays["negatives"] = np.pad(negatives, padding)  # [M]
            arrays["log_q"] = np.pad(log_q, padding, constant_values=_WEIGHTLESS)
        # Seen items never compete in a ranking, so learning to push them down would be wasted.
        seen = seen if self.config.evaluation.exclude_seen else np.full_like(seen, count)
        return arrays | {"own_columns": own, "seen_columns": seen}

    def _negatives(self, seed: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The same on every rank. One draw from each equal slice of probability lowers the variance."""
        chances, cumulative = self._proposal
        draws = (np.arange(count) + uniform(seed, np.arange(count))) / count
        negatives, repeats = np.unique(
            np.searchsorted(cumulative, draws * cumulative[-1]), return_counts=True
        )
        return negatives, np.log(count * chances[negatives] / repeats).astype(np.float32)


def _columns(items: NDArray[np.int64], sorted_rivals: NDArray[np.int64], absent: int) -> NDArray[np.int64]:
    place = np.minimum(np.searchsorted(sorted_rivals, items), len(sorted_rivals) - 1)
    return np.where(sorted_rivals[place] == items, place, absent)


def _pool_rows(bits: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (bits & np.uint64(POOL_ROWS - 1)).view(np.int64)


def _edit_arrays(batch: Batch, edits: list[Counterfactuals], is_target: NDArray[np.bool_]) -> Batch:
    count, width = is_target.shape
    starts = np.arange(count)[:, None] * width
    sources = np.stack([each.edit.sources for each in edits]) + starts
    ends = np.stack([(each.edit.ends + starts)[is_target] for each in edits])
    totals = [(each.edit.reached[is_target].sum(), each.tried.sum(), each.survived.sum()) for each in edits]
    return {
        "edited_items": np.stack([each.edit.items for each in edits]),  # [n, B, L]
        "edited_signs": batch["signs"].ravel()[sources],
        "edited_masks": batch["event_masks"].ravel()[sources],
        "edited_positions": ends + np.arange(len(edits))[:, None] * count * width,  # [n, T], into n * B * L
        "counted": np.stack([each.counted[is_target] for each in edits]).astype(np.float32),  # [n, T]
        "edit_totals": np.sum(totals, axis=0, dtype=np.float32),  # reached, tried, survived
    }


def _renumbered(batch: Batch) -> Batch:
    keys = [key for key in _ITEM_KEYS if key in batch]
    touched, numbers = np.unique(np.concatenate([batch[key].ravel() for key in keys]), return_inverse=True)
    parts = np.split(numbers, np.cumsum([batch[key].size for key in keys])[:-1])
    renumbered = {key: part.reshape(batch[key].shape) for key, part in zip(keys, parts, strict=True)}
    return batch | renumbered | {"touched": TouchedRows(touched)}
