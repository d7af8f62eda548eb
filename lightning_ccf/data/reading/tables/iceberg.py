"""Iceberg. The library plans the files and reads each one, through our own clients of the stores."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFile, PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.blocks import BYTES_A_CELL, Block, Layout, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.names import distinct
from lightning_ccf.data.reading.tables.snapshot import Openers, Table, located

_NO_SNAPSHOT = -1


class _Files(PyArrowFileIO):
    def new_input(self, location: str) -> PyArrowFile:
        place = located(location)
        return PyArrowFile(location, place.path, place.filesystem)


@dataclass(frozen=True)
class _IcebergFile(Layout):
    """One part, since the library applies deletions to a file as a whole."""

    metadata: TableMetadata
    task: FileScanTask

    def parts(self) -> list[Part]:
        return [Part(self)]

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        schema, row = self.metadata.schema(), 1
        names = [schema.fields[position].name for position in positions]
        scan = ArrowScan(self.metadata, _Files(), schema.select(*names), AlwaysTrue())
        try:
            for batch in scan.to_record_batches([self.task]):
                table = pa.table([batch[name] for name in names], names)
                yield Block(table, str(self.file), row + np.arange(len(table)))
                row += len(table)
        except (OSError, ValueError) as error:
            raise self.file.damaged(error) from error


class Iceberg(Table):
    """`place` is the table's folder, or one of its metadata files."""

    def __init__(self, place: Location, config: SourceConfig) -> None:
        self.place, self._config = place, config
        with self.explained():
            self._metadata = (
                _current_metadata(place / "metadata") if place.is_folder() else _metadata_in(place)
            )
        self.id = str(self._metadata.table_uuid)
        self.version = self._metadata.current_snapshot_id or _NO_SNAPSHOT

    def files(self, version: int) -> Openers:
        if version == _NO_SNAPSHOT:
            return {}
        with self.explained():
            if self._metadata.snapshot_by_id(version) is None:
                raise ValueError(f"its snapshot {version} has expired.")
            tasks = DataScan(self._metadata, _Files(), snapshot_id=version).plan_files()
        # The history of snapshots would travel with every part.
        metadata = self._metadata.model_copy(update={"snapshots": [], "snapshot_log": [], "metadata_log": []})
        files = {}
        for task in sorted(tasks, key=lambda task: task.file.file_path):
            name = " ".join([task.file.file_path, *sorted(each.file_path for each in task.delete_files)])
            files[name] = partial(self._opened, metadata, task)
        return files

    def _opened(self, metadata: TableMetadata, task: FileScanTask) -> Layout:
        names, data = distinct([field.name for field in metadata.schema().fields]), task.file
        file = InputFile(located(data.file_path), self._config, data.file_size_in_bytes)
        size = max(data.file_size_in_bytes, BYTES_A_CELL * len(names) * data.record_count)
        return _IcebergFile(file, names, len(names), size, [], metadata, task)


def _metadata_in(file: Location) -> TableMetadata:
    return FromInputFile.table_metadata(_Files().new_input(file.address))


def _current_metadata(folder: Location) -> TableMetadata:
    """The one that a Hadoop table's hint names, or else the one with the highest number."""
    numbered: dict[int, list[Location]] = {}
    for file in folder.children():
        if found := re.fullmatch(r"v?(\d+)[-.].*metadata\.json", file.name):
            numbered.setdefault(int(found[1]), []).append(file)
    hint = folder / "version-hint.text"
    hinted = re.match(rb"v?(\d+)", hint.read_bytes()) if hint.exists() else None
    files = numbered.get(int(hinted[1]) if hinted else max(numbered, default=0), [])
    if len(files) == 1:
        # A table that was dropped and made again leaves both tables' files, and either may count higher.
        current, oldest = _metadata_in(files[0]), () if hinted else numbered[min(numbered)]
        if all(_metadata_in(file).table_uuid == current.table_uuid for file in oldest):
            return current
    raise InputError(
        f"Only its catalog knows which metadata file of the Iceberg table {folder.parent} is current. "
        "Give that file's path, which the catalog calls `metadata_location`."
    )
