"""Delta Lake. The library lists the files and their deleted rows, and our Parquet reader shares them out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.object_stores import azure_settings
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.blocks import Block, Layout, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.names import distinct
from lightning_ccf.data.reading.parquet import ParquetLayout, sniff_parquet
from lightning_ccf.data.reading.tables.snapshot import Openers, Table, located
from lightning_ccf.data.reading.values import plain

_STORED_NAME = "delta.columnMapping.physicalName"
_ORDER = ("modification_time", "path")
# A later feature may change which rows a file holds.
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}


@dataclass(frozen=True)
class _DeltaFile(Layout):
    parquet: ParquetLayout
    stored: tuple[str, ...]  # each column's name in the files, which lack the ones that were added later
    deleted: np.ndarray  # rows, counted from 1

    def parts(self) -> list[Part]:
        return [replace(part, layout=self) for part in self.parquet.parts()]

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        fields, names = self.parquet.fields, [self.stored[position] for position in positions]
        for block in self.parquet.read(part, [fields.index(name) for name in names if name in fields] or [0]):
            columns = [block.table[name] if name in fields else pa.nulls(len(block.lines)) for name in names]
            kept = ~np.isin(block.lines, self.deleted)
            # Arrow cannot filter the string views that some writers store.
            columns = columns if kept.all() else [plain(column).filter(kept) for column in columns]
            yield Block(pa.table(columns, names), block.file, block.lines[kept])


class Delta(Table):
    def __init__(self, place: Location, config: SourceConfig) -> None:
        self.place, self._config = place, config
        with self.explained():
            self._table = DeltaTable(place.address, storage_options=_storage_options(place))
            self.id, self.version = str(self._table.metadata().id), self._table.version()

    def files(self, version: int) -> Openers:
        table = self._table
        with self.explained():
            table.load_as_version(version)
            if unknown := set(table.protocol().reader_features or ()) - _KNOWN_FEATURES:
                raise ValueError(f"it uses the feature {min(unknown)}. Pass its rows as `data`.")
            partitioned = table.metadata().partition_columns
            fields = [field for field in table.schema().fields if field.name not in partitioned]
            stored = {field.name: field.metadata.get(_STORED_NAME, field.name) for field in fields}
            deleted = {
                self._located(row["filepath"].as_py()): 1 + np.flatnonzero(_dropped(row["selection_vector"]))
                for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
                for row in batch.to_struct_array()
            }
            added = pa.table(table.get_add_actions())
        used = {"path", "size_bytes", "modification_time", "partition"} & set(added.column_names)
        files = {}
        for entry in added.select(list(used)).sort_by([(key, "ascending") for key in _ORDER]).to_pylist():
            values = (entry.get("partition") or {}).items()
            partitions = tuple((key, "" if value is None else str(value)) for key, value in values)
            location = self._located(entry["path"])
            file = InputFile(location, self._config, entry["size_bytes"], partitions=partitions)
            rows = deleted.pop(location, np.zeros(0, np.int64))
            files[f"{entry['path']} {len(rows)}"] = partial(_opened, file, stored, rows)
        if deleted:
            raise InputError(
                f"{self.place} has deleted rows of {min(map(str, deleted))}, which it does not list."
            )
        return files

    def _located(self, address: str) -> Location:
        """A shallow clone names another table's files in full."""
        text = unquote(address)
        return (located(text) if ":/" in text else self.place / text).resolved()


def _dropped(kept: pa.ListScalar) -> np.ndarray:
    return ~kept.values.to_numpy(zero_copy_only=False)


def _opened(file: InputFile, stored: Mapping[str, str], deleted: np.ndarray) -> Layout | None:
    parquet = sniff_parquet(file)
    if parquet is None:
        return None
    names = distinct(list(stored))
    return _DeltaFile(file, names, len(names), parquet.size, [], parquet, tuple(stored.values()), deleted)


def _storage_options(place: Location) -> dict[str, Any] | None:
    """The library has a client of its own, which reads most of the same variables as Arrow's."""
    if place.store is None:
        return None
    options = {"allow_http": "true"}
    if place.store.name == "azure":
        names = {"account": "account_name", "key": "account_key"}
        given = azure_settings(place.bucket).items()
        options |= {f"azure_storage_{names.get(name, name)}": value for name, value in given if value}
    return options
