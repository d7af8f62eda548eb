"""What every file format gives: parts that can be read independently, and blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.rejections import REJECTED_SCHEMA

PART_ROWS = 1_000_000
BLOCK_ROWS = 131_072
# A file of columns is taken to unpack to at least this.
BYTES_A_CELL = 6


@dataclass(frozen=True)
class Block:
    table: pa.Table
    file: str
    lines: np.ndarray  # int64: the 1-based line, or row, where each row of the table starts
    rejected: pa.Table = field(default_factory=REJECTED_SCHEMA.empty_table)
    first_empty_line: int | None = None  # of cells that are all empty, which is passed over like a blank one


@dataclass(frozen=True)
class Part:
    """A stretch of one file, by default all of it."""

    layout: "Layout"
    start: int = 0  # a position in the text, or a row group of Parquet
    stop: int | None = None  # the line, or the row group, that the next part starts with
    first_line: int = 1


@dataclass(frozen=True)
class Layout(ABC):
    """How the rows of one file are laid out."""

    file: InputFile
    names: Sequence[str] | None  # None if the file gives none
    width: int
    size: int  # about the unpacked bytes
    guesses: Sequence[Guess]

    @abstractmethod
    def parts(self) -> list[Part]: ...

    @abstractmethod
    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        """Blocks with these columns, in this order, under any names."""
