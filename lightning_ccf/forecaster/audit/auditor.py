"""Every measure over one set of rows, and which groups err by more than chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.audit.scores import Scorecard, draw_column
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.metrics.adversary import LearnedAdversary
from lightning_ccf.forecaster.metrics.calibration import GroupErrors
from lightning_ccf.forecaster.metrics.certificate import Certificate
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
        self.adversary = LearnedAdversary(
            features, min(_ADVERSARY_ROWS, _ADVERSARY_CELLS / (features + 1)) / rows
        )
        self.certificate = Certificate(config.epsilon, config.confidence, _CERTIFICATE_ROWS / rows)

    def update(self, model: ForecastModel, table: pa.Table) -> dict[str, Tensor]:
        scores = super().update(model, table)
        pit = scores["pit"]
        for grouping, errors in zip(self.groupings, self.named, strict=True):
            errors.update(pit, torch.from_numpy(grouping.codes(table)))
        features = self.searched.matrix(table)
        self.quadrants.update(pit, torch.from_numpy(features > self.searched.medians))
        # Rows that are served the same `r` are no more independent than the rows of one user.
        columns = model.profile.columns
        units = table[UNIT_KEY if columns.user or columns.id else draw_column(model)]
        row_key = torch.from_numpy(model.draws("sampled rows", table[ROW_KEY]))
        unit_key = torch.from_numpy(model.draws("sampled units", units))
        self.adversary.update(pit, torch.from_numpy(features), row_key, unit_key)
        self.certificate.update(pit, scores["r"], row_key, unit_key)
        return scores

    def findings(self) -> dict[str, Any]:
        certificate = self.certificate.compute()
        judge = _Judge(self.config.confidence, certificate["rows_per_unit"])
        named = self._named(judge)
        groups = [judge("all", "all rows", self.average.counts, self.rows), *named]
        if quadrant := self.quadrants.compute():
            conditions = [
                (at, above, float(self.searched.medians[at]), not above)
                for at, above in quadrant["conditions"]
            ]
            groups.append(
                judge(
                    "quadrant", self._words(conditions), quadrant["histogram"], self.rows, quadrant["tried"]
                )
            )
        if found := self.adversary.compute():
            groups.append(
                judge("adversary", self._words(found["conditions"]), found["histogram"], found["rows"])
            )
        return {
            "rows": self.rows,
            "metrics": self.metrics(),
            "confidence": self.config.confidence,
            "groups": groups,
            "worst_group_curve": [{"share": share, "error": error} for share, error in self.curve().items()],
            "pit_histogram": self.average.counts.view(50, -1).sum(1).long().tolist(),
            "certificate": certificate,
            "columns_not_searched": self.searched.left_out,
        }

    def _named(self, judge: "_Judge") -> list[dict[str, Any]]:
        filled = [
            (grouping.column, label, counts)
            for grouping, errors in zip(self.groupings, self.named, strict=True)
            for label, counts in zip(grouping.labels, errors.counts, strict=True)
            if counts.any()
        ]
        return [
            judge("named", f"{column}: {label}", counts, self.rows, len(filled))
            | {"column": column, "value": label}
            for column, label, counts in filled
        ]

    def _words(self, conditions: Sequence[tuple[int, bool, float, bool]]) -> str:
        # Of two conditions on the same side of one feature, the later is the narrower.
        last = {condition[:2]: condition for condition in conditions}
        return " and ".join(self.searched.describe(*condition) for condition in last.values())


class _Judge:
    def __init__(self, confidence: float, rows_per_unit: float) -> None:
        self._level = (1 - confidence) / _FAMILIES
        self._rows_per_unit = rows_per_unit

    def __call__(
        self, kind: str, name: str, histogram: Tensor, out_of: int, tried: int = 1
    ) -> dict[str, Any]:
        """One group's entry. It was the worst of, or is one of, `tried` groups of its kind."""
        rows, error = int(histogram.sum()), float(histogram_error(histogram))
        independent = float(np.maximum(rows / self._rows_per_unit, 1))
        return {
            "kind": kind,
            "name": name,
            "rows": rows,
            "share": rows / out_of,
            "error": error,
            "chance_error": chance_error(independent),
            "mean_pit": float(histogram_mean(histogram)),
            "alarm": chance_of_error(error, independent) * tried <= self._level,
        }
