"""Discrete counterfactuals: edit a chunk, and keep the targets that the base model would still recommend."""

from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import map_leaves
from lightning_ccf.core.seeds import mix, uniform
from lightning_ccf.core.tensors import to_device
from lightning_ccf.recommender.ccf.config import ConstraintConfig
from lightning_ccf.recommender.ccf.nearest import nearest_others
from lightning_ccf.recommender.ccf.rules import Edit, Rule
from lightning_ccf.recommender.network.batching.chunks import Chunks
from lightning_ccf.recommender.network.host_rows import moved_rows
from lightning_ccf.recommender.network.model import RecommenderModel, look_up

SAMPLED_NEGATIVES = 100
_TRIES = 2
_BLOCK_FLOATS = {"cpu": 2**21, "cuda": 2**26}


@dataclass(frozen=True)
class EditedChunks:
    """One edit of each chunk. `tried` and `survived` count a chunk's reached targets over all its tries."""

    edit: Edit
    counted: NDArray[np.bool_]
    tried: NDArray[np.int64]
    survived: NDArray[np.int64]

    def take(self, rows: slice, width: int) -> "EditedChunks":
        """These chunks, none of which is longer than `width`."""
        items, sources, ends, reached = (array[rows, :width] for array in self.edit.arrays())
        edit = Edit(items, sources, ends, reached)
        return EditedChunks(edit, self.counted[rows, :width], self.tried[rows], self.survived[rows])


class Selector:
    """The frozen base model."""

    def __init__(self, base: RecommenderModel, trained_items: int, device: str = "cpu") -> None:
        self._base, self._device = base, device
        self.rows = moved_rows(base, device, slice(trained_items))

    @cached_property
    def nearest(self) -> NDArray[np.int64]:
        """Each item's nearest other item."""
        return nearest_others(self.rows[:, :-1])

    @torch.no_grad()
    def ranks(self, chunks: Chunks, edit: Edit, keys: NDArray[np.uint64], single_events: bool) -> NDArray:
        """Each target's rank among sampled items, given its edited history. A tie counts against it."""
        negatives = (uniform(keys[:, None], np.arange(SAMPLED_NEGATIVES), 2) * len(self.rows)).astype(
            np.int64
        )
        arrays: dict[str, Any] = {
            "items": edit.items,
            "fields": edit.field_values(self._base.fields.set, chunks.histories, chunks.history_fields),
            "ends": edit.ends,
            "targets": chunks.items[:, 1:],
            "negatives": negatives,
        }
        size = max(
            1,
            _BLOCK_FLOATS[self._device]
            // (edit.items.shape[1] * SAMPLED_NEGATIVES * self._base.floats_per_score),
        )
        whole = to_device(arrays, self._device)
        blocks = (map_leaves(whole, itemgetter(slice(row, row + size))) for row in range(0, len(keys), size))
        return torch.cat([self._rank_block(single_events, **block) for block in blocks]).cpu().numpy()

    def _rank_block(
        self,
        single_events: bool,
        items: Tensor,
        fields: Any,
        ends: Tensor,
        targets: Tensor,
        negatives: Tensor,
    ) -> Tensor:
        events = self._base.embed(self.rows, items, fields)
        count, width, dim = events.shape
        states = self._base.backbone.encode(events.view(-1, 1, dim) if single_events else events)
        starts = torch.arange(count, device=ends.device).unsqueeze(1) * width
        states = look_up(states.reshape(-1, dim), starts + ends)
        own = self._base.score_pairs(states, look_up(self.rows, targets))
        ahead = self._base.score_all(states, look_up(self.rows, negatives)) >= own.unsqueeze(2)
        return 1 + (ahead & (negatives.unsqueeze(1) != targets.unsqueeze(2))).sum(2, dtype=torch.uint8)


def edit_and_select(
    chunks: Chunks,
    targets: NDArray[np.bool_],
    rule: Rule,
    selector: Selector | None,
    config: ConstraintConfig,
    seed: int,
) -> EditedChunks:
    """A chunk in which no target counts is edited again, once; then its slot stays masked."""
    edit = rule(chunks.histories, chunks.lengths, mix(seed, chunks.keys, 0))
    counted = np.zeros_like(targets)
    tried, survived = np.zeros((2, len(chunks)), np.int64)
    rows = np.arange(len(chunks))
    for attempt in range(_TRIES):
        keys = mix(seed, chunks.keys[rows], attempt)
        part = chunks.take(rows)
        cells = (rows, slice(part.histories.shape[1]))
        fresh = rule(part.histories, part.lengths, keys) if attempt else edit
        if attempt:
            for whole, piece in zip(edit.arrays(), fresh.arrays(), strict=True):
                whole[cells] = piece
        reached = fresh.reached & targets[cells]
        selected = reached
        if selector is not None:
            selected = reached & (selector.ranks(part, fresh, keys, rule.single_events) <= config.top_k)
        counted[cells] = selected
        tried[rows] += reached.sum(axis=1)
        survived[rows] += selected.sum(axis=1)
        rows = rows[~selected.any(axis=1) & targets[rows].any(axis=1)]
        if not len(rows):
            break
    return EditedChunks(edit, counted, tried, survived)
