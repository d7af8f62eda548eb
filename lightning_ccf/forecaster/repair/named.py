"""Corrections for all rows, named groups and their crossings, where they are off by more than chance."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from lightning_ccf.forecaster.repair.residuals import Pulling
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.groups import Grouping
from lightning_ccf.forecaster.table.profile import Profile, Stored

# For a shift and for a scale. A scale needs more evidence, since narrowing by mistake costs coverage.
_LEAST_ROWS, _MARGINS = (20, 100), (6.0, 12.0)
_MOST_CROSSED = 12
_NEWTON_STEPS, _LONGEST_STEP, _PRIOR = 6, 1.0, 1.0


class GroupCorrection(Stored):
    """For the rows whose `columns` have these `codes` of their groupings. With no column, for all rows."""

    columns: tuple[str, ...]
    codes: tuple[int, ...]
    shift: float
    log_scale: float

    def name(self, profile: Profile) -> str:
        labels = [
            f"{column}: {Grouping(profile, column).labels[code]}"
            for column, code in zip(self.columns, self.codes, strict=True)
        ]
        return " and ".join(labels) or "all rows"


def group_codes(cells: Cells, columns: Sequence[str]) -> dict[str, Tensor]:
    return {name: cells.groups(name) for name in dict.fromkeys(columns)}


def applied(corrections: Sequence[GroupCorrection], codes: dict[str, Tensor], zeros: Tensor) -> Tensor:
    """`[rows, 2]`: the sum of the corrections of each row's groups. `zeros` has a 0 for each row."""
    total = torch.stack([zeros, zeros], 1)
    for columns in dict.fromkeys(each.columns for each in corrections):
        own, members = [each for each in corrections if each.columns == columns], zeros[:, None] + 1
        for place, column in enumerate(columns):
            members = members * (codes[column][:, None] == torch.tensor([each.codes[place] for each in own]))
        changes = total.new_tensor([[each.shift, each.log_scale] for each in own])
        total = total + (members[:, :, None] * changes).sum(1)
    return total


def fit_named(
    residuals: Pulling, start: Tensor, codes: dict[str, Tensor], rows_per_unit: float
) -> list[GroupCorrection]:
    """All rows first, then each column's groups, then the crossings of two. Each takes what is left."""
    found: list[GroupCorrection] = []
    state = start.clone()
    for size in range(3):
        families = list(combinations(list(codes)[: _MOST_CROSSED if size > 1 else None], size))
        cells = {columns: _cells([codes[name] for name in columns], len(state)) for columns in families}
        tried = sum(int((torch.bincount(cell) >= _LEAST_ROWS[0]).sum()) for _, cell in cells.values())
        # About the largest square among so many standard normals, and some more.
        needed = [rows_per_unit * (margin + 2 * math.log(max(tried, 1))) for margin in _MARGINS]
        for columns, (labels, cell) in cells.items():
            change = _fit_cells(residuals, state, cell, needed)
            state += change[cell]
            found += [
                GroupCorrection(columns=columns, codes=tuple(label), shift=shift, log_scale=log_scale)
                for label, (shift, log_scale) in zip(labels, change.tolist(), strict=True)
                if shift or log_scale
            ]
    return found


def _cells(columns: list[Tensor], rows: int) -> tuple[list[list[int]], Tensor]:
    """The combinations of codes that occur, and each row's place among them."""
    if not columns:
        return [[]], torch.zeros(rows, dtype=torch.long)
    sizes = [int(codes.max()) + 1 for codes in columns]
    flat, places = np.unique(np.ravel_multi_index([c.numpy() for c in columns], sizes), return_inverse=True)
    return np.column_stack(np.unravel_index(flat, sizes)).tolist(), torch.from_numpy(places)


def _fit_cells(residuals: Pulling, state: Tensor, cell: Tensor, needed: list[float]) -> Tensor:
    """`[cells, 2]`: the likeliest shift and log scale, each 0 unless its score test exceeds `needed`."""
    weight, sizes = residuals.weight, torch.bincount(cell)
    change = torch.zeros(len(sizes), 2, dtype=torch.float64)
    off = torch.zeros(len(sizes), 2, dtype=torch.bool)
    for _ in range(_NEWTON_STEPS):
        for part in range(2):
            now = state + change[cell]
            pull = residuals.pull(now)
            unit = (-now[:, 1]).exp() if part == 0 else torch.ones_like(weight)
            score, information = unit * pull.score[:, part], unit.square() * pull.information[:, part]
            total = torch.bincount(cell, weight * score)
            variance = torch.bincount(cell, (weight * unit).square() * pull.variance[:, part])
            # Heavy tails make the score vary more than a right forecast's would.
            variance = variance.maximum(torch.bincount(cell, (weight * score).square()))
            off[:, part] |= (sizes >= _LEAST_ROWS[part]) & (total.square() > needed[part] * variance)
            # The prior keeps the shift finite for a group in which every outcome is the same.
            step = (total - _PRIOR * change[:, part]) / (torch.bincount(cell, weight * information) + _PRIOR)
            change[:, part] += off[:, part] * step.clamp(-_LONGEST_STEP, _LONGEST_STEP)
        if not off.any():
            break
    return change
