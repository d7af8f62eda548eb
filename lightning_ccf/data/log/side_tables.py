"""A table that describes users or items: their ids in the first column, and anything in the others."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.header import SNIFFED_ROWS, names_columns
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.source import Source, open_source
from lightning_ccf.data.reading.values import canonical, to_ids

# These describe the log's own file, and another table may be laid out otherwise.
_LAYOUT_KEYS = {"path", "dataset", "separator", "header", "skip_rows", "sheet"}
_LEAST_ROWS = 10


@contextmanager
def told_of(key: str) -> Iterator[None]:
    """The reader's messages speak of data.path; this makes them speak of the key at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {str(error).replace('data.path', key)}") from error


def _describes_columns(sample: pa.Table) -> bool:
    """Whether the first row is words above numbers or codes, and shares no value with the other rows."""
    if len(sample) < _LEAST_ROWS or not all(pa.types.is_string(kind) for kind in sample.schema.types):
        return False
    first, *body = [[cell.strip() for cell in row.values()] for row in sample.to_pylist()]
    columns = [set(cells) for cells in zip(*body, strict=True)]
    if any(cell and cell in below for cell, below in zip(first, columns, strict=True)):
        return False
    has_categories = any(2 * len(below) <= len(body) for below in columns[1:])
    return names_columns(first, body) and (has_categories or names_columns(["", *first[1:]], body))


@dataclass(frozen=True)
class SideTable:
    key: str
    source: Source

    @classmethod
    def open(cls, config: LogConfig, field: str) -> "SideTable | None":
        if (path := getattr(config, field)) is None:
            return None
        shared = config.model_dump(include=set(SourceConfig.model_fields) - _LAYOUT_KEYS)
        with told_of(f"data.{field}"):
            source = open_source(SourceConfig(path=path, **shared))
        if len(source.columns) < 2:
            raise InputError(f"data.{field}: {path} has one column. Put ids first, then at least one more.")
        if source.has_names and _describes_columns(sample := source.sample()[:SNIFFED_ROWS]):
            cells = [str(cell[0]) for cell in sample.columns]
            raise InputError(
                f"data.{field}: the first row of {path} looks like a second header ({listing(cells, 4)}). "
                "Remove it or, if it is data, move it down."
            )
        return cls(f"data.{field}", source)

    @property
    def names(self) -> list[str]:
        """Of the columns after the ids."""
        return self.source.columns[1:]

    @property
    def guesses(self) -> list[str]:
        how = "".join(
            f"; {g.key.removeprefix('data.')} {g.value!r}" for g in self.source.guesses if g.value is not None
        )
        return [f"{self.key}: ids are in column {self.source.columns[0]}, then {listing(self.names, 8)}{how}"]

    def read(self, parts: Iterable[int]) -> Iterator[tuple[pa.Array, pa.Table]]:
        """Blocks of ids, each with the other columns as they are stored."""
        for block in (block for part in parts for block in self.source.read(self.source.parts[part])):
            ids = canonical(to_ids(block.table.column(0)))
            faults = [(row["line"], row["reason"]) for row in block.rejected[:1].to_pylist()]
            faults += [(line, "no id") for line in block.lines[np.asarray(ids.is_null())][:1]]
            if faults:
                line, reason = min(faults)
                raise InputError(f"{self.key}: line {line} of {block.file}: {reason}. Mend or remove it.")
            yield ids, block.table.select(self.names)

    def repeated(self, ids: pa.Array | pa.ChunkedArray) -> InputError:
        counts = ids.value_counts()
        most = counts.field("values")[int(np.argmax(counts.field("counts")))].as_py()
        return InputError(
            f"{self.key}: {self.source.path} has several rows for {most!r}. "
            "Keep one row for each id, with the ids in the first column."
        )

    def unrelated(self, kind: str) -> InputError:
        return InputError(
            f"{self.key}: the first column of {self.source.path} has none of the {kind}. "
            "Put the ids first, spelled as in the log (007 is not 7)."
        )
