"""Any input as one table that is read in parts."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.blocks import Block, Layout, Part
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.files import HARMLESS_BYTES, find_files, matches
from lightning_ccf.data.reading.fingerprint import fingerprint
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import find_name, folded, listing, position_of
from lightning_ccf.data.reading.sniffing import sniff
from lightning_ccf.data.reading.tables.finding import refuse_files_of_a_table, table_at
from lightning_ccf.data.reading.tables.snapshot import Mark
from lightning_ccf.data.reading.values import guess_decimal, to_text

__all__ = ["Block", "Guess", "Part", "Source", "appended_since", "open_source"]

SAMPLE_ROWS = 10_000
# So much of an input is looked at to tell its encoding. It is enough to refuse a bomb before it is parsed.
_HEAD_BYTES = HARMLESS_BYTES + 2**20


class Source:
    """Holds no rows and no open file, so it travels to workers cheaply."""

    def __init__(
        self,
        config: SourceConfig,
        path: str,
        layouts: list[Layout],
        guesses: list[Guess],
        snapshot: Mark | None = None,
    ) -> None:
        self.config, self.path, self._layouts, self.snapshot = config, path, layouts, snapshot
        self.has_names = layouts[0].names is not None
        self._first_names = list(layouts[0].names or map(str, range(layouts[0].width)))
        self.columns = list(self._first_names)
        for names in dict.fromkeys(tuple(self._names_in(layout)) for layout in layouts):
            self.columns += [name for name in names if find_name(name, self.columns) is None]
        self.size = sum(layout.size for layout in layouts)
        self.guesses = _merged([*guesses, *(guess for layout in layouts for guess in layout.guesses)])
        self.decimal: str | None = config.decimal
        if not self.decimal and (
            guess := guess_decimal(self.sample(), getattr(layouts[0], "separator", None))
        ):
            self.decimal = guess.value
            self.guesses.append(guess)

    def __getstate__(self) -> dict[str, Any]:
        # Finding the parts scans large text files, which no worker should repeat.
        return {**self.__dict__, "parts": self.parts}

    @cached_property
    def parts(self) -> Sequence[Part]:
        return [part for layout in self._layouts for part in layout.parts()]

    @cached_property
    def fingerprint(self) -> str:
        if self.snapshot:
            return digest([self.snapshot, self.columns])
        return fingerprint([layout.file for layout in self._layouts])

    @property
    def files(self) -> list[str]:
        return [str(layout.file) for layout in self._layouts]

    def column(self, name_or_position: str | int, key: str) -> str:
        """The column that the user means by the value of `key`."""
        position = position_of(str(name_or_position), self.columns)
        if position is None:
            raise InputError(
                f"{key} is {name_or_position!r}, which is not a column. {self.describe_columns()}"
            )
        return self.columns[position]

    def has_column(self, name_or_position: str | int | None) -> bool:
        return name_or_position is not None and position_of(str(name_or_position), self.columns) is not None

    def describe_columns(self) -> str:
        if not self.has_names:
            first = [str(cell) for row in self.sample()[:1].to_pylist() for cell in row.values()]
            return (
                f"{self.path} has no header, so its columns are the positions 0 to {len(self.columns) - 1}. "
                f"Its first row is: {listing([cell.strip() for cell in first], 15)}."
            )
        return f"The columns of {self.path} (positions count from 0): {listing(self.columns)}."

    def require(self, columns: Sequence[str]) -> None:
        """Refuse now, and not midway, if a file lacks one of these columns."""
        for layout in self._layouts:
            self._positions(layout, columns, required=True)

    def read(self, part: Part, columns: Sequence[str] | None = None) -> Iterator[Block]:
        """With `columns` unset all of them, null where this file lacks one."""
        layout, names = part.layout, list(dict.fromkeys(self.columns if columns is None else columns))
        positions = self._positions(layout, names, required=columns is not None)
        stored = sorted({at for at in positions if at is not None and at < layout.width}) or [0]
        constants: dict[int | None, str | None] = {None: None}
        constants |= {at: value for at, (_, value) in enumerate(layout.file.partitions, layout.width)}
        for block in layout.read(part, stored):
            arrays = dict(zip(stored, block.table.columns, strict=True))
            table = [
                arrays[at]
                if at in arrays
                else pa.repeat(pa.scalar(constants[at], pa.string()), len(block.lines))
                for at in positions
            ]
            yield replace(block, table=pa.table(table, names))

    def scan(self, columns: Sequence[str] | None = None) -> Iterator[Block]:
        """Every block in order, for a reader that works alone or stops early."""
        for layout in self._layouts:
            yield from self.read(Part(layout), columns)

    def sample(self) -> pa.Table:
        """The first rows. A column whose type differs between their files is text."""
        tables, rows = [], 0
        for block in self.scan():
            tables.append(block.table.slice(0, SAMPLE_ROWS - rows))
            rows += len(block.table) + len(block.rejected)
            if rows >= SAMPLE_ROWS:
                break
        columns = {}
        for name in self.columns:
            pieces = [table[name] for table in tables if len(table)]
            if len({piece.type for piece in pieces}) == 1:
                columns[name] = pa.chunked_array([c for piece in pieces for c in piece.chunks])
            else:
                columns[name] = pa.chunked_array([to_text(piece) for piece in pieces], pa.string())
        return pa.table(columns)

    def _names_in(self, layout: Layout) -> list[str]:
        """A file without a header goes on from the first, as the pieces of a split file do."""
        return [*(layout.names or self._first_names), *(key for key, _ in layout.file.partitions)]

    def _positions(self, layout: Layout, columns: Sequence[str], required: bool) -> list[int | None]:
        names = self._names_in(layout)
        positions = [find_name(column, names) for column in columns]
        if required and None in positions:
            raise InputError(
                f"{layout.file} has no column {columns[positions.index(None)]}; it has {listing(names)}. "
                "Give all the files that column, or narrow the path with a glob."
            )
        return positions


def _merged(guesses: Sequence[Guess]) -> list[Guess]:
    """One guess for each key and value, however many files it was made for."""
    first: dict[tuple[str, Any], Guess] = {}
    for guess in guesses:
        first.setdefault((guess.key, guess.value), guess)
    return list(first.values())


def open_source(config: SourceConfig, path: str | None = None) -> Source:
    """Look at the start of each file. `path` defaults to `config.path`."""
    path = config.path if path is None else os.fspath(path)
    if not path:
        raise InputError("data.path is not set. Add data.path=FILE, or a folder, a glob or a table.")
    snapshot, guesses = None, list[Guess]()
    if table := table_at(Location.of(path), config):
        snapshot = table.mark()
        layouts = _opened(table.files(snapshot["version"]).values())
    else:
        layouts, guesses = _plain_files(Location.of(path), config)
    if not layouts:
        key = "data.path" if path == config.path else "the path"
        raise InputError(f"{path} is empty: it holds no data. Check {key}.")
    return Source(config, path, layouts, guesses, snapshot)


def appended_since(source: Source, earlier: Mark) -> Source | None:
    """The files that its table has gained since then. None if it has changed otherwise, or not at all."""
    table = table_at(Location.of(source.path), source.config)
    assert table is not None and source.snapshot is not None
    try:
        before = table.files(earlier["version"])
    except InputError:  # tables forget their old versions
        return None
    now = table.files(source.snapshot["version"])
    if not before.keys() < now.keys():
        return None
    layouts = _opened(opener for name, opener in now.items() if name not in before)
    config = source.config.model_copy(update={"decimal": source.decimal})
    return Source(config, source.path, layouts, [], source.snapshot) if layouts else None


def _opened(openers: Iterable[Callable[[], Layout | None]]) -> list[Layout]:
    return [layout for opener in openers if (layout := opener())]


def _plain_files(place: Location, config: SourceConfig) -> tuple[list[Layout], list[Guess]]:
    root, names = matches(place)
    if names != [""]:
        refuse_files_of_a_table([root / name for name in names], root)
    files, guesses = find_files(root, names, config)
    layouts: list[Layout] = []
    for file in files:
        first = layouts[0] if layouts else None
        if layout := sniff(file, max(_HEAD_BYTES // len(files), 2**20), (first and first.names) or ()):
            file.check_width(layout.width)
            _check_same_table(first or layout, layout)
            layouts.append(layout)
    return layouts, guesses


def _check_same_table(first: Layout, other: Layout) -> None:
    if first.names and other.names:
        alike = bool({folded(name) for name in first.names} & {folded(name) for name in other.names})
    else:
        alike = first.width == other.width and not other.names
    if not alike:
        columns = [
            listing(it.names, 8) if it.names else f"{it.width} unnamed columns" for it in (first, other)
        ]
        raise InputError(
            f"{first.file} ({columns[0]}) and {other.file} ({columns[1]}) are different tables. "
            "Narrow the path to one file or a glob; unzip an archive first."
        )
