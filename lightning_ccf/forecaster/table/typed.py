"""From cells as they were read to typed rows with their keys. Each bad cell is told by column and row."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import mix
from lightning_ccf.data.features import caseless
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, to_ids, to_numbers
from lightning_ccf.forecaster.table.bulk import converted, joined, parted
from lightning_ccf.forecaster.table.dates import calendar_part, to_days, zone_in_doubt
from lightning_ccf.forecaster.table.keys import ROW_KEY, SERVING_KEY, UNIT_KEY, distinct_keys, keys_of
from lightning_ccf.forecaster.table.outcomes import to_outcomes
from lightning_ccf.forecaster.table.profile import Columns

# For tables in memory, where a number that is written as text has a decimal point.
IN_MEMORY = cast(Source, SimpleNamespace(decimal=".", config=SourceConfig()))
Where = Callable[[int], str]
NO_TARGET = "that have no target, and are set aside"
_ZONE_FAULTS = (
    "a time with a zone, and the first training times had none. Leave its zone out, or train with "
    "data.time_zone=ZONE to say where their clocks stood",
    "a time without a zone, and the training times had several. Add its zone, or train with "
    "data.time_zone=ZONE to say where such clocks stand",
)


@dataclass(frozen=True)
class RowTyper:
    """`complete` names the numeric features that may have no gap.

    `check` may refuse the typed rows, and returns counts of those that it has a remark on.
    """

    columns: Columns
    labelled: bool = True
    complete: frozenset[str] = frozenset()
    check: Callable[[pa.Table, Where], Counter[str]] | None = None

    @property
    def needed(self) -> list[str]:
        columns = self.columns
        labels = [columns.target, *filter(None, [columns.user, columns.weight])] if self.labelled else []
        given = [*columns.carried, *filter(None, [columns.exposure])]
        return columns.as_read([*columns.id, *columns.numeric, *columns.categorical, *given, *labels])

    def __call__(
        self, cells: pa.Table, source: Source, where: Where, place: int = 0, tally: Counter[str] | None = None
    ) -> pa.Table:
        """`where` words a row's position. `place` differs between the tables of one input.

        Rows without a target are left out. They, and the remarks of `check`, are counted in `tally`.
        """
        columns, tally = self.columns, Counter[str]() if tally is None else tally
        numeric = {
            *columns.numeric,
            *columns.carried,
            *columns.dates,
            columns.target,
            columns.weight,
            columns.exposure,
        }
        given = dict(zip(needed := self.needed, cells.select(needed).columns, strict=True))
        typed = given | converted({name: own for name, own in given.items() if name not in numeric}, to_ids)
        sound = self._sound_features(given, source)
        for name in filter(numeric.__contains__, needed):
            typed[name] = sound[name] if name in sound else self._numbers(name, given[name], source, where)
        for name, (date, part) in columns.date_parts.items():
            if name in columns.numeric:
                typed[name] = calendar_part(typed[date], part)
        for name in (*columns.id, *filter(None, [columns.user])):
            if name in typed and typed[name].null_count:
                row = _first(typed[name].is_null().to_numpy(zero_copy_only=False))
                raise InputError(f"Column {name!r} names the rows, and is empty in {where(row)}. Fill it in.")
        table = pa.table(typed | self._keys(typed, place))
        if self.labelled and columns.exposure:
            _require_exposed(table, columns, where)
        if self.check:
            tally.update(self.check(table, where))
        if self.labelled and (unlabelled := typed[columns.target].null_count):
            tally[NO_TARGET] += unlabelled
            return table.filter(typed[columns.target].is_valid())
        return table

    def _sound_features(self, given: Mapping[str, Column], source: Source) -> dict[str, pa.Array]:
        """The plain numeric features with no fault, read in bulk. `_numbers` tells what the others lack."""
        columns, sound = self.columns, dict[str, pa.Array]()
        plain = {*columns.numeric} - {*columns.dates, *columns.carried, columns.time}
        for names, cells in joined({name: own for name, own in given.items() if name in plain}):
            numbers, bad = to_numbers(cells, source)
            missing = np.isnan(numbers)
            sound |= parted(pa.array(numbers, mask=missing), names)
            rows = len(cells) // len(names)
            faults = bad | (missing & np.repeat([name in self.complete for name in names], rows))
            for at in np.unique(np.flatnonzero(faults) // max(rows, 1)):
                del sound[names[at]]
        return sound

    def _keys(self, typed: Mapping[str, pa.Array], place: int) -> dict[str, Any]:
        columns = self.columns
        folded = set(() if columns.match_case else columns.categorical)
        names = columns.id or (*columns.features, *columns.carried)
        forms = {**typed, **converted({name: typed[name] for name in names if name in folded}, caseless)}
        serving = keys_of([forms[name] for name in names])
        if not self.labelled:
            return {SERVING_KEY: serving}
        # Without the target, rows with the same features would all fall into one split.
        row = distinct_keys(serving if columns.id else mix(serving, keys_of([typed[columns.target]])), place)
        unit = keys_of([typed[columns.user]]) if columns.user else serving if columns.id else row
        return {SERVING_KEY: serving, ROW_KEY: row, UNIT_KEY: unit}

    def _numbers(self, name: str, cells: pa.ChunkedArray, source: Source, where: Where) -> pa.Array:
        columns, is_target = self.columns, name == self.columns.target
        required = (
            *columns.carried,
            columns.exposure,
            *([columns.weight, columns.time] if self.labelled else []),
        )
        if is_target and columns.outcomes:
            numbers, bad = to_outcomes(cells, columns.outcomes)
            fault = "neither {!r} nor {!r}. Mend it".format(*columns.outcomes)
        elif name in columns.dates:
            numbers, bad = to_days(cells, date := columns.dates[name])
            fault = "no date that can be read. Write it as YYYY-MM-DD"
            if not bad.any():
                bad, fault = zone_in_doubt(cells, date, numbers), _ZONE_FAULTS[date.mixes_zones]
        else:
            numbers, bad = to_numbers(cells, source)
            fault = "not a finite number. Mend it"
            if name == columns.weight:
                bad, fault = bad | (numbers < 0), "not a weight of 0 or more. Mend it"
            elif name == columns.exposure:
                bad, fault = bad | (numbers < 0), "not an exposure of 0 or more. Mend it"
            elif not is_target and name not in required:
                fault += ", or train with the column in data.categorical"
        missing = np.isnan(numbers)
        subject = f"The target column {name!r}" if is_target else f"Column {name!r}"
        if bad.any():
            value = str(cells[_first(bad)].as_py())[:60]
            raise InputError(f"{subject} holds {value!r} in {where(_first(bad))}, which is {fault}.")
        if missing.any() and name in required:
            raise InputError(
                f"{subject} is missing in {where(_first(missing))}. Fill it in or remove the row."
            )
        if missing.any() and name in self.complete:
            raise InputError(
                f"{subject} is missing in {where(_first(missing))}, and the model was trained with no gap "
                "in it. Fill it in, or set data.fill_missing=true to take the column's median."
            )
        return pa.array(numbers, mask=missing)


def _require_exposed(table: pa.Table, columns: Columns, where: Where) -> None:
    y = table[columns.target].to_numpy()
    for faulty, cause in (
        (y < 0, "With data.exposure it must be a count or an amount of 0 or more"),
        (
            (y > 0) & (columns.exposures(table) == 0),
            f"Its exposure {columns.exposure!r} is 0, which allows only 0",
        ),
    ):
        if faulty.any():
            raise InputError(
                f"The target column {columns.target!r} holds {y[_first(faulty)]:g} in "
                f"{where(_first(faulty))}. {cause}. Mend or remove the row."
            )


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax())
