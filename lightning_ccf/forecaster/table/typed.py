"""From cells as they were read to typed rows with their keys. Each bad cell is told by column and row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import mix
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_ids, to_numbers
from lightning_ccf.forecaster.table.keys import ROW_KEY, SERVING_KEY, UNIT_KEY, distinct_keys, keys_of
from lightning_ccf.forecaster.table.profile import Columns

# For tables in memory, where a number that is written as text has a decimal point.
IN_MEMORY = cast(Source, SimpleNamespace(decimal=".", config=SourceConfig()))
Where = Callable[[int], str]


@dataclass(frozen=True)
class RowTyper:
    """`complete` names the numeric features that may have no gap. `check` may refuse the typed rows."""

    columns: Columns
    labelled: bool = True
    complete: frozenset[str] = frozenset()
    check: Callable[[pa.Table, Where], None] | None = None

    @property
    def needed(self) -> list[str]:
        columns = self.columns
        labels = [columns.target, *filter(None, [columns.user])] if self.labelled else []
        return list(
            dict.fromkeys([*columns.id, *columns.numeric, *columns.categorical, *columns.carried, *labels])
        )

    def __call__(self, cells: pa.Table, source: Source, where: Where, place: int = 0) -> pa.Table:
        """`where` words a row's position. `place` differs between the tables of one input."""
        columns = self.columns
        numeric = {*columns.numeric, *columns.carried, columns.target}
        typed = {
            name: self._numbers(name, cells[name], source, where) if name in numeric else to_ids(cells[name])
            for name in self.needed
        }
        for name in (*columns.id, columns.user):
            if name in typed and typed[name].null_count:
                row = _first(typed[name].is_null().to_numpy(zero_copy_only=False))
                raise InputError(f"Column {name!r} names the rows, and is empty in {where(row)}. Fill it in.")
        table = pa.table(typed | self._keys(typed, place))
        if self.check:
            self.check(table, where)
        return table

    def _keys(self, typed: Mapping[str, pa.Array], place: int) -> dict[str, Any]:
        columns = self.columns
        serving = keys_of([typed[name] for name in columns.id or (*columns.features, *columns.carried)])
        if not self.labelled:
            return {SERVING_KEY: serving}
        # Without the target, rows with the same features would all fall into one split.
        row = distinct_keys(serving if columns.id else mix(serving, keys_of([typed[columns.target]])), place)
        unit = keys_of([typed[columns.user]]) if columns.user else serving if columns.id else row
        return {SERVING_KEY: serving, ROW_KEY: row, UNIT_KEY: unit}

    def _numbers(self, name: str, cells: pa.ChunkedArray, source: Source, where: Where) -> pa.Array:
        numbers, bad = to_numbers(cells, source)
        missing = np.isnan(numbers)
        is_target = name == self.columns.target
        subject = f"The target column {name!r}" if is_target else f"Column {name!r}"
        is_feature = not is_target and name not in self.columns.carried
        if bad.any():
            value = str(cells[_first(bad)].as_py())[:60]
            fix = ", or train with the column in data.categorical" if is_feature else ""
            raise InputError(
                f"{subject} holds {value!r} in {where(_first(bad))}, which is not a finite number. "
                f"Mend it{fix}."
            )
        if missing.any() and not is_feature:
            raise InputError(
                f"{subject} is missing in {where(_first(missing))}. Fill it in or remove the row."
            )
        if missing.any() and name in self.complete:
            raise InputError(
                f"{subject} is missing in {where(_first(missing))}, and the model was trained with no gap "
                "in it. Fill it in, or set data.fill_missing=true to take the column's median."
            )
        return pa.array(numbers, mask=missing)


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax())
