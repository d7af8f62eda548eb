"""Typed rows in parts that workers read independently: from files, or from a recommender."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.features import RatingFeatures
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.task import Engine
from lightning_ccf.data.reading.rejections import HARMLESS_REASONS
from lightning_ccf.data.reading.source import Block, Source
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.typed import IN_MEMORY, RowTyper


class Rows(Protocol):
    """Picklable, and so is each part."""

    @property
    def parts(self) -> Sequence[Any]: ...

    def read(self, part: Any) -> Iterator[pa.Table]: ...


class TypedRows(Protocol):
    """Rows that can be prepared. `rejected` and `tally` are as in `FileRows.read`."""

    @property
    def typer(self) -> RowTyper: ...

    @property
    def parts(self) -> Sequence[int]: ...

    def read(
        self, part: int, rejected: list[pa.Table] | None = None, *, tally: Counter[str] | None = None
    ) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class FileRows:
    source: Source
    typer: RowTyper

    def __post_init__(self) -> None:
        for name in self.typer.needed:
            try:
                self.source.require([name])
            except InputError as error:
                if name in self.source.columns:
                    raise
                raise InputError(
                    f"Column {name!r} is needed, and every row lacks it. {self.source.describe_columns()}"
                ) from error

    @property
    def parts(self) -> Sequence[int]:
        return range(len(self.source.parts))

    def read(
        self,
        part: int,
        rejected: list[pa.Table] | None = None,
        by_place: bool = False,
        tally: Counter[str] | None = None,
    ) -> Iterator[pa.Table]:
        """Lines that are no rows of the table are added to `rejected`; without that list they are refused.

        With `by_place` rows are known by their number, which a row of empty cells would put in doubt.
        """
        empty_line = None
        for number, block in enumerate(self.source.read(self.source.parts[part], self.typer.needed)):
            if rejected is None:
                _require_readable(block.rejected)
            else:
                rejected.append(block.rejected)
            empty_line = empty_line or block.first_empty_line
            if by_place and empty_line and (block.lines > empty_line).any():
                raise InputError(
                    f"Line {empty_line} of {block.file} has only empty cells, so the numbers of later rows "
                    "are in doubt. Remove it, or give the rows an id."
                )
            if len(block.table):
                where, place = partial(_where, block), derive_seed(part, number)
                if len(table := self.typer(block.table, self.source, where, place, tally)):
                    yield table


def _require_readable(rejected: pa.Table) -> None:
    for line in rejected.to_pylist():
        if line["reason"] in HARMLESS_REASONS:
            say(f"Line {line['line']} of {line['file']} is passed over: {line['reason']}.")
        else:
            raise InputError(
                f"Line {line['line']} of {line['file']} cannot be read: {line['reason']}. Mend it."
            )


def _where(block: Block, row: int) -> str:
    return f"row {block.lines[row]} of {block.file}"


@dataclass(frozen=True)
class RatingRows:
    """A recommender's held-out ratings, with its features for each."""

    features: RatingFeatures
    typer: RowTyper

    @classmethod
    def of(cls, features: RatingFeatures, hidden: Sequence[str]) -> "RatingRows":
        names = tuple(features.feature_names)
        if unknown := [name for name in hidden if name not in names]:
            raise InputError(f"data.hidden names {unknown[0]!r}. The recommender gives: {', '.join(names)}.")
        columns = Columns(
            target="rating", numeric=names, hidden=tuple(hidden), id=("user", "item"), user="user"
        )
        return cls(features, RowTyper(columns))

    @property
    def parts(self) -> Sequence[int]:
        return range(self.features.shards)

    def read(
        self, part: int, rejected: list[pa.Table] | None = None, tally: Counter[str] | None = None
    ) -> Iterator[pa.Table]:
        table = self.features.held_out_ratings(part)
        if len(table):
            yield self.typer(
                table, IN_MEMORY, lambda row: f"a rating by user {table['user'][row]}", part, tally
            )


@dataclass(frozen=True)
class _RowCounter:
    source: Source

    def __call__(self, part: int) -> int:
        return sum(
            len(block.table) for block in self.source.read(self.source.parts[part], self.source.columns[:1])
        )


def count_rows(source: Source, engine: Engine) -> list[int]:
    """The rows of each part."""
    return list(engine.map(_RowCounter(source), range(len(source.parts)), "Counting rows"))
