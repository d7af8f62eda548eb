"""Every measure over one set of rows, and which groups err by more than chance.

Groups are searched for in the plain forecasts, where no noise can hide them, and scored in both.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_ccf.forecaster.audit.claims import Claims
from lightning_ccf.forecaster.audit.judging import Judge, Pits
from lightning_ccf.forecaster.audit.periods import Periods
from lightning_ccf.forecaster.audit.prices import bad_above
from lightning_ccf.forecaster.audit.scores import Scorecard, draw_column
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.distributions.likelihood import score_at
from lightning_ccf.forecaster.distributions.randomized import approval_chance
from lightning_ccf.forecaster.metrics.adversary import LearnedAdversary
from lightning_ccf.forecaster.metrics.base import SamplingMetric
from lightning_ccf.forecaster.metrics.calibration import GroupErrors
from lightning_ccf.forecaster.metrics.certificate import Certificate
from lightning_ccf.forecaster.metrics.dependence import UnitSample
from lightning_ccf.forecaster.metrics.events import DecisionRates
from lightning_ccf.forecaster.metrics.quadrants import WorstQuadrant
from lightning_ccf.forecaster.metrics.totals import WEIGHT, GroupSums, Totals, row_sums, sums_width
from lightning_ccf.forecaster.metrics.uniformity import evenest, pit_histograms
from lightning_ccf.forecaster.model import ForecastModel, Forecasts
from lightning_ccf.forecaster.table.groups import Grouping, SearchedColumns, few_categories, naming_people
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY
from lightning_ccf.forecaster.table.profile import Profile

_ADVERSARY_ROWS, _ADVERSARY_CELLS, _CERTIFICATE_ROWS = 100_000, 4_000_000, 1_000_000
# Two groups are one if this share of the rows in either is in both.
_SAME_ROWS = 0.95
Condition = tuple[int, bool, float, bool]


def named_groupings(profile: Profile, config: AuditConfig) -> list[Grouping]:
    hidden = [name for name in profile.columns.hidden if name not in naming_people(profile)]
    names = config.groups or [*hidden, *few_categories(profile)]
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
            errors.update(scores["pits"], codes, scores["weight"])
        self.units.update(row_key, unit_key, *groups)


class _RowSample(SamplingMetric):
    """For the groups that a search finds: some rows' served and plain PITs, and their `row_sums`."""

    def __init__(self, checks: int, rate: float) -> None:
        super().__init__(5 + sums_width(checks), rate)

    def update(self, row_key: Tensor, served: Tensor, plain: Tensor, sums: Tensor) -> None:
        self.keep(row_key, torch.column_stack([row_key, *served.expand(2, -1), *plain.expand(2, -1), sums]))

    def compute(self) -> Tensor:
        return self.sample()[:, 1:]


class Auditor(Scorecard):
    """`rows` is how many rows all auditors that will be merged see together; it sets the sampling rates."""

    def __init__(
        self, model: ForecastModel, claims: Claims, config: AuditConfig, rows: int, periods: Periods | None
    ) -> None:
        super().__init__(claims)
        profile, noisy = model.profile, model.has_plain and model.a != 1
        self.config = config
        # The dial reads between given quantiles, where their maker claimed nothing.
        self.judge = Judge(config.confidence, noisy and not model.levels, self.claims)
        self.plain = Scorecard(self.claims, plain=True) if noisy else None
        self.groupings: list[Grouping | Periods] = [
            *named_groupings(profile, config),
            *filter(None, [periods]),
        ]
        self.searched = SearchedColumns(profile, naming_people(profile))
        features, checks = len(self.searched), len(self.claims.kinds)
        # The first way to group the rows has them all in one group.
        sizes = [1, *(len(grouping.labels) for grouping in self.groupings)]
        # At one rate, all samples keep the same rows.
        rate = min(_ADVERSARY_ROWS, _ADVERSARY_CELLS / (features + 1)) / rows
        self.pits = [_PitsByGroup(sizes, rate) for _ in ("served", "plain")]
        self.sums = [GroupSums(size, checks) for size in sizes]
        self.decisions = [DecisionRates(size) for size in sizes] if claims.states == "distribution" else []
        self.submodules = nn.ModuleList([*self.pits, *self.sums, *self.decisions])
        self.quadrants = WorstQuadrant(features)
        self.adversary = LearnedAdversary(features, rate, self._searched_checks)
        self.sampled = _RowSample(checks, rate)
        self.certificate = Certificate(config.epsilon, config.confidence, _CERTIFICATE_ROWS / rows)

    @property
    def _searched_checks(self) -> int:
        """Of the two checks of means alone, the second has no variance until the targets are seen."""
        return 1 if self.claims.states == "means" else len(self.claims.kinds)

    def update(self, forecasts: Forecasts, table: pa.Table) -> dict[str, Tensor]:
        model, cells, served = forecasts.model, forecasts.cells, super().update(forecasts, table)
        plain = self.plain.update(forecasts, table) if self.plain else served
        groups = [torch.zeros(len(table), dtype=torch.long)]
        groups += [
            g.codes(table) if isinstance(g, Periods) else cells.groups(g.column) for g in self.groupings
        ]
        if self.decisions:
            border = bad_above(model, self.config)
            good = score_at(forecasts.plain, cells.zeros + border, model.support.plain())
            approved = approval_chance(good, 1.0, self.config.tolerated_chance)
            for codes, rates in zip(groups, self.decisions, strict=True):
                rates.update(approved, model.targets(table) > border, codes, plain["weight"])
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
        checks = self.claims.checks(plain)
        sums = row_sums(plain, row_key, checks)
        for codes, means in zip(groups, self.sums, strict=True):
            means.update(sums, codes)
        features = cells.searched(self.searched)
        self.quadrants.update(
            plain["pits"], features > torch.from_numpy(self.searched.medians), plain["weight"]
        )
        self.adversary.update(
            plain["pits"], features, row_key, plain_unit, checks[:, : self._searched_checks]
        )
        self.sampled.update(row_key, served["pits"], plain["pits"], sums)
        self.certificate.update(served["pit"], served["r"], row_key, served_unit)
        return served

    def findings(self) -> dict[str, Any]:
        baselines = {"unrandomized": self.plain} if self.plain else {}
        return {
            "rows": self.rows,
            "metrics": self.metrics(),
            "confidence": self.config.confidence,
            "groups": self._groups(),
            "counted_levels": list(self.claims.counted),
            "worst_group_curve": [{"share": share, "error": error} for share, error in self.curve().items()],
            "pit_histogram": _coarse(self),
            "certificate": self.certificate.compute() if self.claims.has_pits else None,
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

    def _groups(self) -> list[dict[str, Any]]:
        """Each group once, under its first description. Any others are listed as `also`."""
        named, codes = self._named(), self.pits[1].units.compute().groups.long()
        found: list[tuple[dict[str, Any], Tensor]] = []
        for entry, members in filter(None, (self._adversary(), self._quadrant())):
            known = chain(((own, codes[:, at] == code) for (at, code), own in named.items()), found)
            for other, its in known:
                same = (members & its).sum() >= _SAME_ROWS * (members | its).sum()
                if same and other["alarm"] >= entry["alarm"]:
                    other["also"].append(entry["name"])
                    break
            else:
                found.append((entry, members))
        return [*named.values(), *(entry for entry, _ in reversed(found))]

    def _named(self) -> dict[tuple[int, int], dict[str, Any]]:
        """All rows, and then each named group, by its grouping and code. A constant column names none."""
        whole = Totals(self.sums[0].sums[0])
        distinct: dict[object, list[tuple[int, int, dict[str, str]]]] = {}
        for index, grouping in enumerate(self.groupings, 1):
            for code, label in enumerate(grouping.labels):
                if 0 < (totals := Totals(self.sums[index].sums[code])).rows < whole.rows:
                    described = (index, code, {"column": grouping.column, "value": label})
                    distinct.setdefault((totals.identity, isinstance(grouping, Periods)), []).append(
                        described
                    )
        dependences = [pits.units.compute() for pits in self.pits]
        decisions = [rates.compute() for rates in self.decisions]

        def entry(kind: str, names: list[str], index: int, code: int, tried: int) -> dict[str, Any]:
            served, plain = (
                Pits(evenest(pits.named[index].counts[:, code]), dependence.within_group(index, code))
                for pits, dependence in zip(self.pits, dependences, strict=True)
            )
            totals = Totals(self.sums[index].sums[code])
            size = {"rows": totals.rows, "share": totals.weight / whole.weight}
            return {
                "name": names[0],
                "also": names[1:],
                **size,
                **self.judge(kind, served, plain, totals, tried),
                **({"decisions": decisions[index][code]} if decisions else {}),
            }

        entries = {(0, 0): entry("all", ["all rows"], 0, 0, 1)}
        for descriptions in distinct.values():
            index, code, of = descriptions[0]
            names = list(dict.fromkeys("{column}: {value}".format(**own) for *_, own in descriptions))
            kind = "period" if isinstance(self.groupings[index - 1], Periods) else "named"
            entries[index, code] = entry(kind, names, index, code, len(distinct)) | of
        return entries

    def _quadrant(self) -> tuple[dict[str, Any], Tensor] | None:
        if not (quadrant := self.claims.has_pits and self.quadrants.compute()):
            return None
        features, medians = self.adversary.sampled_features(), self.searched.medians.tolist()
        sides = {
            (at, above, medians[at], not above): (features[:, at] > medians[at]) == above
            for at, above in quadrant["conditions"]
        }
        members = torch.stack(list(sides.values())).all(0)
        # A condition that the group meets anyway, such as one on a constant column, is no part of its name.
        enough = [condition for condition, side in sides.items() if side.equal(members)]
        (served, plain), totals = self._sampled(members)
        if not totals.rows:
            return None
        # The plain PITs are known for all of its rows, and everything else only for the sample.
        plain = Pits(quadrant["histogram"], plain.rows_per_unit, self.rows / len(members))
        entry = self.judge("quadrant", served if self.plain else plain, plain, totals, quadrant["tried"])
        return self._described(enough[:1] or list(sides), members) | entry, members

    def _adversary(self) -> tuple[dict[str, Any], Tensor] | None:
        if not (found := self.adversary.compute()):
            return None
        (served, plain), totals = self._sampled(found["scored"])
        if not totals.rows:
            return None
        entry = self.judge("adversary", served, plain, totals) | {"scored_rows": totals.rows}
        return self._described(found["conditions"], found["members"]) | entry, found["members"]

    def _described(self, conditions: Sequence[Condition], members: Tensor) -> dict[str, Any]:
        """A found group's name, and its size among all rows, of which `members` marks a sample."""
        own, sample = (self._sampled(rows)[1] for rows in (members, torch.ones_like(members)))
        rows = round(own.rows * self.rows / len(members))
        return {
            "name": self._words(conditions),
            "also": [],
            "rows": rows,
            "share": own.weight / sample.weight,
        }

    def _sampled(self, members: Tensor) -> tuple[list[Pits], Totals]:
        served, plain, sums = self.sampled.compute()[members].tensor_split([2, 4], 1)
        pits = [
            Pits(evenest(pit_histograms(ends.T, sums[:, WEIGHT])), own.units.compute().within(members))
            for ends, own in zip((served, plain), self.pits, strict=True)
        ]
        return pits, Totals(sums.sum(0))

    def _words(self, conditions: Sequence[Condition]) -> str:
        # Of two conditions on the same side of one feature, the later is the narrower.
        last = {condition[:2]: condition for condition in conditions}
        return " and ".join(self.searched.describe(*condition) for condition in last.values())


def _coarse(card: Scorecard) -> list[int]:
    """The PIT histogram in 50 bins, in rows."""
    counts = evenest(card.average.counts).view(50, -1).sum(1)
    return (counts * card.rows / counts.sum()).round().long().tolist()
