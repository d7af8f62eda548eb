"""A first pass over a table, before any row is written: a sample of all of it, and its rare outcomes."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from lightning_ccf.core.task import Engine
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.profiling import TableSample
from lightning_ccf.forecaster.table.rows import TypedRows

# Chance alone gives each split its share of an outcome with more rows than this.
_MOST_RARE_ROWS = 200


@dataclass
class Survey:
    """`ends` holds the rows with the lowest and the highest targets, which a sample could miss."""

    columns: Columns
    sample: TableSample = field(default_factory=TableSample)
    ends: pa.Table | None = None

    @classmethod
    def of(cls, rows: TypedRows, engine: Engine) -> "Survey":
        survey = cls(rows.typer.columns)
        for part in engine.map(partial(cls._of_part, rows), rows.parts, "Surveying rows"):
            if part.ends is not None:
                survey.sample.merge(part.sample)
                survey._add_ends(part.ends)
        return survey

    @classmethod
    def _of_part(cls, rows: TypedRows, part: int) -> "Survey":
        survey, columns = cls(rows.typer.columns), rows.typer.columns
        for table in rows.read(part, []):
            survey.sample.add(table)
            survey._add_ends(table.select([columns.target, ROW_KEY, UNIT_KEY, *filter(None, [columns.time])]))
        return survey

    def _add_ends(self, table: pa.Table) -> None:
        table = table if self.ends is None else pa.concat_tables([self.ends, table])
        order = table[self.columns.target].to_numpy().argsort()
        middle = slice(_MOST_RARE_ROWS, max(len(order) - _MOST_RARE_ROWS, 0))
        self.ends = table.take(np.delete(order, middle))

    def rare_rows(self) -> pa.Table | None:
        """If most rows share one target and few do not: all of those few."""
        if self.ends is None or self.sample.table is None:
            return None
        y = self.sample.table[self.columns.target].to_numpy()
        usual = np.quantile(y, 0.5, method="lower")
        rare = self.ends.filter(self.ends[self.columns.target].to_numpy() != usual)
        return rare if (y == usual).mean() > 0.5 and 0 < len(rare) < _MOST_RARE_ROWS else None
