"""A fitted repair, and how it applies to new rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_ccf.forecaster.distributions.maps import Map, Standardise
from lightning_ccf.forecaster.distributions.recalibration import recalibration_map
from lightning_ccf.forecaster.repair.named import GroupCorrection, applied, group_codes
from lightning_ccf.forecaster.repair.residuals import shifted
from lightning_ccf.forecaster.repair.trees import FOLDS, forest_correction
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.groups import SearchedColumns
from lightning_ccf.forecaster.table.profile import Limits, Profile, Stored


class RepairPlan(Stored):
    """A repair's part of the manifest. `barred` lists the columns that it was not allowed to read."""

    rows: int
    barred: tuple[str, ...]
    groups: tuple[GroupCorrection, ...]
    depth: int
    # The trees' last feature is the forecast itself, as the score of this value. None keeps that from them.
    reference: float | None


@dataclass(frozen=True)
class Repair:
    """`z -> (z - shift) / scale`, where each row sums its groups' and leaves' shifts and log scales.

    `knots`, if there are any, then mend the shape that all rows share.
    """

    plan: RepairPlan
    forest: Tensor = field(compare=False)
    knots: Tensor | None = field(compare=False)

    @property
    def changes_nothing(self) -> bool:
        return not self.plan.groups and not len(self.forest) and self.knots is None

    def columns(self, profile: Profile) -> set[str]:
        """Those that a row needs for its repair."""
        read = {name for name, _ in SearchedColumns(profile, self.plan.barred).entries if len(self.forest)}
        return read | {name for group in self.plan.groups for name in group.columns}

    def correction(self, cells: Cells, forecast: Callable[[float], Tensor]) -> Tensor:
        """`[rows, 2]`. `forecast` gives the trees' last feature, for the plan's `reference`."""
        named = [name for group in self.plan.groups for name in group.columns]
        total = applied(self.plan.groups, group_codes(cells, named), cells.zeros)
        if not len(self.forest):
            return total
        last = cells.zeros if self.plan.reference is None else forecast(self.plan.reference)
        return total + forest_correction(
            self.forest, tree_features(cells, self.plan.barred, last), self.plan.depth
        )

    def maps(self, cells: Cells, base: Map) -> list[Map]:
        """What follows `base`, the rows' distributions before the repair."""
        return correcting(self.correction(cells, partial(score_of, base, cells.zeros)), self.knots)

    def described(self, profile: Profile) -> dict[str, Any]:
        return {
            "rows": self.plan.rows,
            "groups": list(dict.fromkeys(group.name(profile) for group in self.plan.groups)),
            "rounds": len(self.forest) // FOLDS,
            "reshaped": self.knots is not None,
            "barred": [name for name in self.plan.barred if name in profile.columns.hidden],
        }


def correcting(correction: Tensor, knots: Tensor | None) -> list[Map]:
    """The maps for each row's shift and log scale, `[rows, 2]`, and for the shape that all rows share."""
    maps: list[Map] = [Standardise(correction[:, 0], correction[:, 1].exp())]
    if knots is not None:
        maps.append(recalibration_map(knots, torch.zeros(correction.shape[0], dtype=torch.long)))
    return maps


def score_of(base: Map, zeros: Tensor, value: float) -> Tensor:
    return base.forward(zeros + zeros.new_tensor(value))[0].clamp(-40, 40)


def tree_features(cells: Cells, barred: tuple[str, ...], forecast: Tensor) -> Tensor:
    """`[rows, features]`, in float32."""
    return torch.cat([cells.searched(SearchedColumns(cells.profile, barred)), forecast.float()[:, None]], 1)


class BalancePlan(Stored):
    """A balance's part of the manifest. Targets beyond the `limits` count as the limit.

    `unpriced` is by how much that lowers the mean target of the rows that it was fitted on.
    """

    corrections: RepairPlan
    unit: float | None
    limits: Limits
    unpriced: float = 0.0


@dataclass(frozen=True)
class Balance:
    """The repair of the means: a factor for each group that is off, or for a signed target, an addition."""

    plan: BalancePlan
    forest: Tensor = field(compare=False)

    @property
    def repair(self) -> Repair:
        return Repair(self.plan.corrections, self.forest, None)

    def applied(self, cells: Cells, mean: Tensor) -> Tensor:
        shift = self.repair.correction(cells, lambda _: per_unit(cells, mean))[:, 0]
        return shifted(mean, shift, self.plan.unit)


def per_unit(cells: Cells, mean: Tensor) -> Tensor:
    """The mean for each unit of exposure, which is what a balance's trees read."""
    exposure = cells.profile.columns.exposure
    return (mean / cells[exposure].clamp(min=1e-30) if exposure else mean).clamp(-1e30, 1e30)
