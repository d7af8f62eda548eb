"""Tells a table's folder from a folder of plain files. A table's also holds deleted and uncommitted rows."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.tables.snapshot import Table

_METADATA = ".metadata.json"
# Each format's folder of metadata, and a part of the names of the files in it.
_MARKS = {"Delta": ("_delta_log", "."), "Iceberg": ("metadata", _METADATA), "Hudi": (".hoodie", "hoodie")}


def table_at(place: Location, config: SourceConfig) -> Table | None:
    kind = "Iceberg" if place.name.endswith(_METADATA) else _format_at(place)
    if kind in (None, "Hudi"):
        return None
    try:
        reader = getattr(import_module(f"{__package__}.{kind.lower()}"), kind)
    except ImportError as error:
        extra = f"pip install 'lightning-ccf[{kind.lower()}]'"
        raise InputError(f"{place} is a {kind} table, which needs the extra: {extra}.") from error
    table: Table = reader(place, config)
    return table


def refuse_files_of_a_table(files: Sequence[Location], root: Location) -> None:
    tops = {file.parent for file in files}
    for top in list(tops):
        # A path may name only some partitions, or Iceberg's data folder. The table's own folder is above.
        while len(top.path) > len(root.path) or "=" in top.name or top.name == "data":
            tops.add(top := top.parent)
    for top in sorted((top for top in tops if "=" not in top.name), key=str):
        if kind := _format_at(top):
            remedy = "Read it with its library, and pass the rows as `data`" if kind == "Hudi" else None
            raise InputError(
                f"{top} is a table of {kind}, whose files also hold rows that were deleted or replaced. "
                f"{remedy or 'Give that folder itself as the path'}."
            )


def _format_at(folder: Location) -> str | None:
    with suppress(LccfError):  # a user's rights may end at the path that they gave
        for kind, (name, mark) in _MARKS.items():
            if (folder / name).is_folder() and any(mark in file.name for file in (folder / name).children()):
                return kind
    return None
