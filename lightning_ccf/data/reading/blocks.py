"""What every file format gives: parts that can be read independently, and blocks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.rejections import REJECTED_SCHEMA

PART_ROWS = 1_000_000
BLOCK_ROWS = 131_072


@dataclass(frozen=True)
class Block:
    table: pa.Table
    file: str
    lines: np.ndarray  # int64: the 1-based line, or row, where each row of the table starts
    rejected: pa.Table = field(default_factory=REJECTED_SCHEMA.empty_table)
    first_empty_line: int | None = None  # of cells that are all empty, which is passed over like a blank one


@dataclass(frozen=True)
class Part:
    """A stretch of one file: bytes of text, or row groups of Parquet. By default the whole file."""

    layout: "Layout"
    start: int = 0
    stop: int | None = None
    first_line: int = 1


class Layout(Protocol):
    """How the rows of one file are laid out."""

    @property
    def file(self) -> InputFile: ...

    @property
    def names(self) -> Sequence[str] | None:
        """The columns' names; None if the file gives none."""

    @property
    def width(self) -> int: ...

    @property
    def size(self) -> int:
        """About the uncompressed bytes."""

    @property
    def guesses(self) -> Sequence[Guess]: ...

    def parts(self) -> list[Part]: ...

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        """Blocks with these columns, in this order, under any names."""
