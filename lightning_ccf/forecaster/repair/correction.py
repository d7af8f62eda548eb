"""A fitted repair, and how it applies to new rows."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lightning_ccf.forecaster.distributions.maps import Map, Standardise
from lightning_ccf.forecaster.distributions.recalibration import recalibration_map
from lightning_ccf.forecaster.repair.named import GroupCorrection, applied, group_codes
from lightning_ccf.forecaster.repair.trees import FOLDS, forest_correction
from lightning_ccf.forecaster.table.groups import SearchedColumns
from lightning_ccf.forecaster.table.profile import Profile, Stored


class RepairPlan(Stored):
    """A repair's part of the manifest. `barred` lists the hidden columns that it was not allowed to read."""

    rows: int
    barred: tuple[str, ...]
    groups: tuple[GroupCorrection, ...]
    depth: int
    # The trees' last feature is the forecast itself, as the score of this value.
    reference: float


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

    def maps(self, profile: Profile, table: pa.Table, base: Map) -> list[Map]:
        """What follows `base`, the rows' distributions before the repair."""
        named = [name for group in self.plan.groups for name in group.columns]
        total = applied(self.plan.groups, group_codes(profile, table, named), len(table))
        if len(self.forest):
            features = tree_features(profile, self.plan.barred, self.plan.reference, table, base)
            total += forest_correction(self.forest, features, self.plan.depth)
        return correcting(total, self.knots)

    def described(self, profile: Profile) -> dict[str, Any]:
        return {
            "rows": self.plan.rows,
            "groups": list(dict.fromkeys(group.name(profile) for group in self.plan.groups)),
            "rounds": len(self.forest) // FOLDS,
            "reshaped": self.knots is not None,
            "barred": list(self.plan.barred),
        }


def correcting(correction: Tensor, knots: Tensor | None) -> list[Map]:
    """The maps for each row's shift and log scale, `[rows, 2]`, and for the shape that all rows share."""
    maps: list[Map] = [Standardise(correction[:, 0], correction[:, 1].exp())]
    if knots is not None:
        maps.append(recalibration_map(knots, torch.zeros(len(correction), dtype=torch.long)))
    return maps


def tree_features(
    profile: Profile, barred: tuple[str, ...], reference: float, table: pa.Table, base: Map
) -> Tensor:
    """`[rows, features]`, in float32."""
    forecast = base.forward(torch.full((len(table),), reference, dtype=torch.float64))[0].clamp(-40, 40)
    return torch.column_stack(
        [torch.from_numpy(SearchedColumns(profile, barred).matrix(table)), forecast.float()]
    )
