"""Every measure over one set of rows, and which groups err by more than chance.

Groups are searched for in the plain forecasts, where no noise can hide them, and scored in both.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.audit.judging import Judge, Pits
from lightning_ccf.forecaster.audit.scores import Scorecard, draw_column
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.metrics.adversary import LearnedAdversary
from lightning_ccf.forecaster.metrics.base import SamplingMetric
from lightning_ccf.forecaster.metrics.calibration import GroupErrors
from lightning_ccf.forecaster.metrics.certificate import Certificate
from lightning_ccf.forecaster.metrics.dependence import UnitSample
from lightning_ccf.forecaster.metrics.events import MEANS, GroupMeans, Totals, row_sums
from lightning_ccf.forecaster.metrics.quadrants import WorstQuadrant
from lightning_ccf.forecaster.metrics.uniformity import BINS, pit_bin
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.groups import Grouping, SearchedColumns, few_categories
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY
from lightning_ccf.forecaster.table.profile import Profile

_ADVERSARY_ROWS, _ADVERSARY_CELLS, _CERTIFICATE_ROWS = 100_000, 4_000_000, 1_000_000
Condition = tuple[int, bool, float, bool]


def named_groupings(profile: Profile, config: AuditConfig) -> list[Grouping]:
    names = config.groups or profile.columns.hidden or few_categories(profile)
    return [Grouping.named(profile, name, "The list of groups") for name in names]


class _PitsByGroup(nn.Module):
    """One kind of forecast's PITs in the named groups, and the units that its rows belong to."""

    def __init__(self, sizes: Sequence[int], rate: float) -> None:
        super().__init__()
        self.named = [GroupErrors(size) for size in sizes]
        # As submodules they are found, and merged, with the other metrics.
        self.submodules = nn.ModuleList(self.named)
        self.units = UnitSample(len(sizes), rate)

    def update(
        self, scores: dict[str, Tensor], groups: list[Tensor], row_key: Tensor, unit_key: Tensor
    ) -> None:
        for codes, errors in zip(groups, self.named, strict=True):
            errors.update(scores["pit"], codes, scores["weight"])
        self.units.update(row_key, unit_key, *groups)


class _RowSample(SamplingMetric):
    """For the groups that a search finds: some rows' two PITs, and their `row_sums`."""

    def __init__(self, rate: float) -> None:
        super().__init__(7 + len(MEANS), rate)

    def update(self, row_key: Tensor, served: Tensor, plain: Tensor, sums: Tensor) -> None:
        self.keep(row_key, torch.column_stack([row_key, served, plain, sums]))

    def compute(self) -> Tensor:
        return self.sample()[:, 1:]


class Auditor(Scorecard):
    """`rows` is how many rows all auditors that will be merged see together; it sets the sampling rates.

    `noisy` says whether the served forecasts differ from plain ones that can be had.
    """

    def __init__(self, profile: Profile, config: AuditConfig, rows: int, noisy: bool) -> None:
        super().__init__()
        self.config = config
        self.judge = Judge(config.confidence, noisy, profile.target.event_above is not None)
        self.yes_or_no = profile.target.yes_or_no
        self.plain = Scorecard(plain=True) if noisy else None
        self.groupings = named_groupings(profile, config)
        self.searched = SearchedColumns(profile)
        features = len(self.searched)
        # The first way to group the rows has them all in one group.
        sizes = [1, *(len(grouping.labels) for grouping in self.groupings)]
        # At one rate, all samples keep the same rows.
        rate = min(_ADVERSARY_ROWS, _ADVERSARY_CELLS / (features + 1)) / rows
        self.pits = [_PitsByGroup(sizes, rate) for _ in ("served", "plain")]
        self.sums = [GroupMeans(size) for size in sizes]
        self.submodules = nn.ModuleList([*self.pits, *self.sums])
        self.quadrants = WorstQuadrant(features)
        self.adversary = LearnedAdversary(features, rate)
        self.sampled = _RowSample(rate)
        self.certificate = Certificate(config.epsilon, config.confidence, _CERTIFICATE_ROWS / rows)

    def update(self, model: ForecastModel, table: pa.Table) -> dict[str, Tensor]:
        served = super().update(model, table)
        plain = self.plain.update(model, table) if self.plain else served
        groups = [torch.zeros(len(table), dtype=torch.long)]
        groups += [torch.from_numpy(grouping.codes(table)) for grouping in self.groupings]
        # Rows that are served the same `r` are no more independent than the rows of one user.
        columns = model.profile.columns
        units = UNIT_KEY if columns.user or columns.id else draw_column(model)
        row_key = torch.from_numpy(model.draws("sampled rows", table[ROW_KEY]))
        served_unit, plain_unit = (
            torch.from_numpy(model.draws("sampled units", table[name]))
            for name in (units, UNIT_KEY if self.plain else units)
        )
        self.pits[0].update(served, groups, row_key, served_unit)
        self.pits[1].update(plain, groups, row_key, plain_unit)
        sums = row_sums(plain)
        for codes, means in zip(groups, self.sums, strict=True):
            means.update(sums, codes)
        features = self.searched.matrix(table)
        self.quadrants.update(
            plain["pit"], torch.from_numpy(features > self.searched.medians), plain["weight"]
        )
        events = (plain["event"], plain["chance"]) if self.yes_or_no else None
        self.adversary.update(plain["pit"], torch.from_numpy(features), row_key, plain_unit, events)
        self.sampled.update(row_key, served["pit"], plain["pit"], sums)
        self.certificate.update(served["pit"], served["r"], row_key, served_unit)
        return served

    def findings(self) -> dict[str, Any]:
        baselines = {"unrandomized": self.plain} if self.plain else {}
        return {
            "rows": self.rows,
            "metrics": self.metrics(),
            "confidence": self.config.confidence,
            "groups": [*self._named(), *self._quadrant(), *self._adversary()],
            "worst_group_curve": [{"share": share, "error": error} for share, error in self.curve().items()],
            "pit_histogram": _coarse(self),
            "certificate": self.certificate.compute(),
            "columns_not_searched": self.searched.left_out,
            "baselines": {
                name: {
                    "metrics": card.metrics(),
                    "worst_group_curve": list(card.curve().values()),
                    "pit_histogram": _coarse(card),
                }
                for name, card in baselines.items()
            },
        }

    def _named(self) -> list[dict[str, Any]]:
        """All rows, and then each named group. A group of all rows, as a constant column has, is left out."""
        dependences, whole = [pits.units.compute() for pits in self.pits], Totals(self.sums[0].sums[0])
        filled = [
            (index, code, {"column": grouping.column, "value": label})
            for index, grouping in enumerate(self.groupings, 1)
            for code, label in enumerate(grouping.labels)
            if 0 < self.sums[index].sums[code, 0] < whole.rows
        ]

        def entry(kind: str, name: str, index: int, code: int, tried: int) -> dict[str, Any]:
            served, plain = (
                Pits(pits.named[index].counts[code], dependence.within_group(index, code))
                for pits, dependence in zip(self.pits, dependences, strict=True)
            )
            totals = Totals(self.sums[index].sums[code])
            return self.judge(
                kind, name, served, plain, totals, totals.weight / whole.weight, totals.rows, tried
            )

        return [
            entry("all", "all rows", 0, 0, 1),
            *(
                entry("named", "{column}: {value}".format(**of), at, code, len(filled)) | of
                for at, code, of in filled
            ),
        ]

    def _quadrant(self) -> list[dict[str, Any]]:
        if not (quadrant := self.quadrants.compute()):
            return []
        features, medians = self.adversary.sampled_features(), self.searched.medians.tolist()
        sides = {
            (at, above, medians[at], not above): (features[:, at] > medians[at]) == above
            for at, above in quadrant["conditions"]
        }
        members = torch.stack(list(sides.values())).all(0)
        # A condition that the group meets anyway, such as one on a constant column, is no part of its name.
        enough = [condition for condition, side in sides.items() if side.equal(members)]
        name = self._words(enough[:1] or list(sides))
        (served, plain), totals = self._sampled(members)
        share = float(quadrant["histogram"].sum() / self.average.counts.sum())
        rows = totals.rows if len(members) == self.rows else round(self.rows * float(members.double().mean()))
        plain = plain._replace(histogram=quadrant["histogram"])
        # The randomized PITs are known only for the sample.
        served = served._replace(rows_per_unit=served.rows_per_unit * rows / max(totals.rows, 1))
        served = served if self.plain else plain
        return [self.judge("quadrant", name, served, plain, totals, share, rows, quadrant["tried"])] * (
            rows > 0
        )

    def _adversary(self) -> list[dict[str, Any]]:
        if not (found := self.adversary.compute()):
            return []
        (served, plain), totals = self._sampled(found["members"])
        name, share = self._words(found["conditions"]), totals.rows / found["rows"]
        return (
            [self.judge("adversary", name, served, plain, totals, share, totals.rows)] if totals.rows else []
        )

    def _sampled(self, members: Tensor) -> tuple[list[Pits], Totals]:
        rows = self.sampled.compute()[members]
        sums = rows[:, 2:]
        pits = [
            Pits(torch.bincount(pit_bin(rows[:, at]), sums[:, 1], BINS), own.units.compute().within(members))
            for at, own in enumerate(self.pits)
        ]
        return pits, Totals(sums.sum(0))

    def _words(self, conditions: Sequence[Condition]) -> str:
        # Of two conditions on the same side of one feature, the later is the narrower.
        last = {condition[:2]: condition for condition in conditions}
        return " and ".join(self.searched.describe(*condition) for condition in last.values())


def _coarse(card: Scorecard) -> list[int]:
    """The PIT histogram in 50 bins, in rows."""
    counts = card.average.counts.view(50, -1).sum(1)
    return (counts * card.rows / counts.sum()).round().long().tolist()
