"""Every measure over one set of rows, and which groups err by more than chance."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.audit.scores import Scorecard, draw_column
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.metrics.adversary import LearnedAdversary
from lightning_ccf.forecaster.metrics.calibration import GroupErrors
from lightning_ccf.forecaster.metrics.certificate import Certificate
from lightning_ccf.forecaster.metrics.dependence import Dependence, UnitSample, rows_per_unit
from lightning_ccf.forecaster.metrics.quadrants import WorstQuadrant
from lightning_ccf.forecaster.metrics.uniformity import (
    chance_error,
    chance_of_error,
    histogram_error,
    histogram_mean,
)
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.groups import Grouping, SearchedColumns
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY
from lightning_ccf.forecaster.table.profile import Profile

_ADVERSARY_ROWS, _ADVERSARY_CELLS, _CERTIFICATE_ROWS = 100_000, 4_000_000, 1_000_000
# All rows, named groups, quadrants and the adversary each get an equal part of the rate of false alarms.
_FAMILIES = 4


def named_groupings(profile: Profile, config: AuditConfig) -> list[Grouping]:
    return [
        Grouping.named(profile, name, "The list of groups")
        for name in config.groups or profile.columns.hidden
    ]


class Auditor(Scorecard):
    """`rows` is how many rows all auditors that will be merged see together; it sets the sampling rates."""

    def __init__(self, profile: Profile, config: AuditConfig, rows: int) -> None:
        super().__init__()
        self.config = config
        self.groupings = named_groupings(profile, config)
        self.searched = SearchedColumns(profile)
        features = len(self.searched)
        self.named = [GroupErrors(len(grouping.labels)) for grouping in self.groupings]
        # As submodules they are found, and merged, with the other metrics.
        self.named_errors = nn.ModuleList(self.named)
        self.quadrants = WorstQuadrant(features)
        # At one rate these two keep the same rows.
        rate = min(_ADVERSARY_ROWS, _ADVERSARY_CELLS / (features + 1)) / rows
        self.adversary = LearnedAdversary(features, rate)
        self.units = UnitSample(len(self.groupings), rate)
        self.certificate = Certificate(config.epsilon, config.confidence, _CERTIFICATE_ROWS / rows)

    def update(self, model: ForecastModel, table: pa.Table) -> dict[str, Tensor]:
        scores = super().update(model, table)
        pit = scores["pit"]
        groups = [torch.from_numpy(grouping.codes(table)) for grouping in self.groupings]
        for codes, errors in zip(groups, self.named, strict=True):
            errors.update(pit, codes)
        features = self.searched.matrix(table)
        self.quadrants.update(pit, torch.from_numpy(features > self.searched.medians))
        # Rows that are served the same `r` are no more independent than the rows of one user.
        columns = model.profile.columns
        units = table[UNIT_KEY if columns.user or columns.id else draw_column(model)]
        row_key = torch.from_numpy(model.draws("sampled rows", table[ROW_KEY]))
        unit_key = torch.from_numpy(model.draws("sampled units", units))
        self.adversary.update(pit, torch.from_numpy(features), row_key, unit_key)
        self.units.update(row_key, unit_key, *groups)
        self.certificate.update(pit, scores["r"], row_key, unit_key)
        return scores

    def findings(self) -> dict[str, Any]:
        dependence, judge = self.units.compute(), self._judge
        groups = [judge("all", "all rows", self.average.counts, self.rows, dependence.overall)]
        groups += self._named(dependence)
        if quadrant := self.quadrants.compute():
            conditions = [
                (at, above, float(self.searched.medians[at]), not above)
                for at, above in quadrant["conditions"]
            ]
            features = self.adversary.sampled_features()
            sides = [(features[:, at] > median) == above for at, above, median, _ in conditions]
            per_unit, name = dependence.within(torch.stack(sides).all(0)), self._words(conditions)
            groups.append(
                judge("quadrant", name, quadrant["histogram"], self.rows, per_unit, quadrant["tried"])
            )
        if found := self.adversary.compute():
            per_unit, name = rows_per_unit(found["units"]), self._words(found["conditions"])
            groups.append(judge("adversary", name, found["histogram"], found["rows"], per_unit))
        return {
            "rows": self.rows,
            "metrics": self.metrics(),
            "confidence": self.config.confidence,
            "groups": groups,
            "worst_group_curve": [{"share": share, "error": error} for share, error in self.curve().items()],
            "pit_histogram": self.average.counts.view(50, -1).sum(1).long().tolist(),
            "certificate": self.certificate.compute(),
            "columns_not_searched": self.searched.left_out,
        }

    def _named(self, dependence: Dependence) -> list[dict[str, Any]]:
        filled = [
            (grouping.column, label, counts, dependence.within_group(index, code))
            for index, (grouping, errors) in enumerate(zip(self.groupings, self.named, strict=True))
            for code, (label, counts) in enumerate(zip(grouping.labels, errors.counts, strict=True))
            if counts.any()
        ]
        return [
            self._judge("named", f"{column}: {label}", counts, self.rows, per_unit, len(filled))
            | {"column": column, "value": label}
            for column, label, counts, per_unit in filled
        ]

    def _words(self, conditions: Sequence[tuple[int, bool, float, bool]]) -> str:
        # Of two conditions on the same side of one feature, the later is the narrower.
        last = {condition[:2]: condition for condition in conditions}
        return " and ".join(self.searched.describe(*condition) for condition in last.values())

    def _judge(
        self, kind: str, name: str, histogram: Tensor, out_of: int, per_unit: float, tried: int = 1
    ) -> dict[str, Any]:
        """One group's entry. It was the worst of, or is one of, `tried` groups of its kind."""
        rows, error = int(histogram.sum()), float(histogram_error(histogram))
        independent = max(rows / per_unit, 1)
        return {
            "kind": kind,
            "name": name,
            "rows": rows,
            "share": rows / out_of,
            "error": error,
            "chance_error": chance_error(independent),
            "mean_pit": float(histogram_mean(histogram)),
            "alarm": chance_of_error(error, independent) * tried <= (1 - self.config.confidence) / _FAMILIES,
        }
