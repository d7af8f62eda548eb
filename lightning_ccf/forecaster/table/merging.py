"""A prepared table and new rows as one prepared table, in which the new rows are the test split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import digest, mix
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, InputSummary
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.forecaster.config import ForecasterConfig, TableConfig
from lightning_ccf.forecaster.table.inputs import TableInput
from lightning_ccf.forecaster.table.keys import Keys, keys_of
from lightning_ccf.forecaster.table.notes import counted_notes
from lightning_ccf.forecaster.table.prepare import PartWriter, write_parts
from lightning_ccf.forecaster.table.prepared import LEAST_ROWS, PreparedTable, StoredRows
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.rows import FileRows, TypedRows
from lightning_ccf.forecaster.table.splits import RandomSplitter, Splitter, refit_splitter
from lightning_ccf.forecaster.table.survey import Survey
from lightning_ccf.forecaster.table.typed import RowTyper

# Rows with no id are known by their content only if it hardly ever repeats.
_DISTINCT = 0.99
_NAME, _CONTENT = 0, 1


def new_input(old: PreparedTable, config: TableConfig) -> TableInput:
    """The new rows, which are read as the old ones were."""
    source = open_source(config, str(config.path))
    columns = old.profile.columns.model_copy(update={"follows_time": config.splits_by_time})
    typer = RowTyper(columns)
    if lacking := [name for name in typer.needed if not source.has_column(name)]:
        raise InputError(
            f"The new rows lack these columns of the run's table: {listing(lacking)}. "
            f"{source.describe_columns()}"
        )
    known = {*map(folded, (*typer.needed, *config.ignore, *old.contents.left_out))}
    added = [n for at, n in enumerate(source.columns) if not {folded(n), str(at)} & known]
    if added:
        raise InputError(
            f"The new rows have columns that the run's table lacks: {listing(added)}. To pass over them, add "
            f"data.ignore={','.join([*config.ignore, *added[:30]])}. To learn from them, train a new run."
        )
    if source.fingerprint in old.contents.merged:
        raise InputError(f"The run has learned {source.path} already.")
    summary = InputSummary(digest([old.identity["fingerprint"], source.fingerprint]), source.size)
    return TableInput(FileRows(source, typer), summary)


def merge_table(
    old: PreparedTable, new: TableInput, settings: ForecasterConfig, out: Location, engine: Engine
) -> None:
    """A row that was sent before counts once. One whose id is known replaces the old row."""
    assert isinstance(new.rows, FileRows)
    config, seed, columns, whole = (
        settings.data,
        settings.seed,
        new.rows.typer.columns,
        old.for_refit() or old,
    )
    earlier = _Stored(new.rows.typer, (whole.rows("train"), whole.rows("validation")))
    had, got = (
        np.concatenate(list(engine.map(partial(_keys_of_part, rows), rows.parts, "Matching rows")), 1)
        for rows in (earlier, new.rows)
    )
    is_resent, is_replaced = _matched(had, got, bool(columns.id))
    if (count := int((~is_resent).sum())) < LEAST_ROWS["test"]:
        raise InputError(
            f"{config.path} has {count} rows with a target that the run has not learned already, and an "
            f"update needs {LEAST_ROWS['test']}."
        )
    counted = {"that were sent before, and count once": is_resent, "that give way to new ones": is_replaced}
    notes = counted_notes(Counter({words: int(flags.sum()) for words, flags in counted.items()}))
    survey = Survey.of(earlier, engine)
    assert survey.sample.table is not None
    held: Splitter = RandomSplitter.of(settings).sharing_out(survey.rare_rows())
    if columns.follows_time:
        held = refit_splitter(seed, config.validation_share, survey.sample.table, survey.rare_rows(), columns)
    kept = _Without(earlier, had[_CONTENT, is_replaced])
    fresh = _Without(new.rows, got[_CONTENT, is_resent])
    writers = [
        PartWriter(kept, out, "part", config, _NoTest(held), held),
        PartWriter(fresh, out, "new", config, RandomSplitter(seed, (0.0, 0.0)), held, str(config.path)),
    ]
    merged = (*old.contents.merged, new.rows.source.fingerprint)
    write_parts(writers, replace(new, merged=merged, left_out=old.contents.left_out), settings, notes, engine)


def _matched(had: Keys, got: Keys, has_id: bool) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which new rows were sent before, and which old rows give way to new ones."""
    is_named = has_id and len(np.unique(had[_NAME])) == had.shape[1]
    contents, places, counts = np.unique(had[_CONTENT], return_inverse=True, return_counts=True)
    if is_named or len(contents) >= _DISTINCT * had.shape[1]:
        is_resent = np.isin(got[_CONTENT], contents)
        return is_resent, np.isin(had[_NAME], got[_NAME, ~is_resent]) & is_named
    # Equal rows are common here. Only a file that has every old row of some time has sent that time again.
    sent = np.sort(got[_CONTENT])
    surplus = (np.searchsorted(sent, contents, "right") - np.searchsorted(sent, contents) - counts)[places]
    is_whole = ~np.isin(had[_NAME], had[_NAME, surplus < 0])
    return np.isin(got[_CONTENT], had[_CONTENT, is_whole & (surplus == 0)]), is_whole & (surplus > 0)


@dataclass(frozen=True)
class _NoTest:
    splitter: Splitter

    def places(self, table: pa.Table) -> NDArray[np.int64]:
        return self.splitter.places(table) % 2


@dataclass(frozen=True)
class _Stored:
    typer: RowTyper
    splits: tuple[StoredRows, ...]

    @property
    def parts(self) -> Sequence[int]:
        return range(sum(len(rows.parts) for rows in self.splits))

    def read(
        self, part: int, rejected: list[pa.Table] | None = None, *, tally: Counter[str] | None = None
    ) -> Iterator[pa.Table]:
        rows, shard = [(rows, shard) for rows in self.splits for shard in rows.parts][part]
        yield rows.table(shard)


@dataclass(frozen=True)
class _Without:
    """All of `rows` but those with these `contents`."""

    rows: TypedRows
    contents: Keys

    @property
    def typer(self) -> RowTyper:
        return self.rows.typer

    @property
    def parts(self) -> Sequence[int]:
        return self.rows.parts

    def read(
        self, part: int, rejected: list[pa.Table] | None = None, *, tally: Counter[str] | None = None
    ) -> Iterator[pa.Table]:
        for table in self.rows.read(part, rejected, tally=tally):
            if len(kept := table.filter(~np.isin(_keys(table, self.typer.columns)[_CONTENT], self.contents))):
                yield kept


def _keys_of_part(rows: TypedRows, part: int) -> Keys:
    found = [_keys(table, rows.typer.columns) for table in rows.read(part, [])]
    return np.concatenate([np.zeros((2, 0), np.uint64), *found], 1)


def _keys(table: pa.Table, columns: Columns) -> Keys:
    """`[2, rows]`: a hash of each row's id and time, and one of all that it holds."""
    named = row_hashes(table, [*columns.id, *filter(None, [columns.time])])
    return np.stack([named, row_hashes(table, RowTyper(columns).needed)])


def row_hashes(table: pa.Table, names: Sequence[str]) -> Keys:
    words = [
        (table[name].fill_null(np.inf).to_numpy() + 0.0).view(np.uint64)
        if pa.types.is_floating(table[name].type)
        else keys_of([table[name]])
        for name in names
    ]
    return mix(np.zeros(len(table), np.uint64), *words)
