"""Typed rows to a prepared table, after a survey. Each worker splits and writes its own part."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.rejections import check_rejected_share, in_line_order
from lightning_ccf.data.writing import write_table
from lightning_ccf.forecaster.config import ForecasterConfig, TableConfig
from lightning_ccf.forecaster.table.dates import date_text
from lightning_ccf.forecaster.table.inputs import TableInput
from lightning_ccf.forecaster.table.keys import ROW_KEY
from lightning_ccf.forecaster.table.leaks import refuse_leaks
from lightning_ccf.forecaster.table.notes import counted_notes, feature_notes, target_notes
from lightning_ccf.forecaster.table.prepared import GIVEN, HELD, LEAST_ROWS, SPLITS, Contents
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.profiling import TableSample
from lightning_ccf.forecaster.table.rows import FileRows, TypedRows
from lightning_ccf.forecaster.table.serials import find_serials
from lightning_ccf.forecaster.table.shape import require_within
from lightning_ccf.forecaster.table.splits import RandomSplitter, Splitter, TimeSplitter, refit_splitter
from lightning_ccf.forecaster.table.survey import Survey
from lightning_ccf.store.formats import PREPARED

_ROW_GROUP = 4096


@dataclass
class _Written:
    files: dict[str, dict[str, list[int]]] = field(default_factory=lambda: {split: {} for split in SPLITS})
    sample: TableSample = field(default_factory=TableSample)
    whole_sample: TableSample = field(default_factory=TableSample)
    rejected: Counter[str] = field(default_factory=Counter)
    tally: Counter[str] = field(default_factory=Counter)

    def merge(self, other: "_Written") -> None:
        for split in SPLITS:
            self.files[split] |= other.files[split]
        self.sample.merge(other.sample)
        self.whole_sample.merge(other.whole_sample)
        self.rejected += other.rejected
        self.tally += other.tally

    def rows(self, split: str) -> int:
        return sum(map(sum, self.files[split].values()))


@dataclass(frozen=True)
class PartWriter:
    """Under a split by time, the rows that `refit` validates on go into files of their own."""

    rows: TypedRows
    out: Location
    prefix: str
    config: TableConfig
    splitter: Splitter
    refit: Splitter | None = None
    # The file whose share of unreadable lines is held to the limit.
    path: str | None = None

    def __call__(self, part: int) -> _Written:
        written, stem = _Written(), f"{self.prefix}-{part:05}"
        rejected: list[pa.Table] = []
        writers: dict[str, pq.ParquetWriter] = {}
        with ExitStack() as stack:
            for table in self.rows.read(part, rejected, tally=written.tally):
                columns = self.rows.typer.columns
                require_within(table[columns.target].to_numpy(), self.config.bounds, columns.target)
                written.sample.note_gaps(table)
                if self.prefix != GIVEN:
                    written.whole_sample.add(table)
                    written.whole_sample.note_targets(table[columns.target].to_numpy())
                for split, ending, rows in self._split(table):
                    name = f"{split}/{stem}{ending}"
                    if name not in writers:
                        stream = stack.enter_context((self.out / name).writer())
                        writers[name] = stack.enter_context(self._writer(stream, rows.schema))
                    writers[name].write_table(rows, _ROW_GROUP)
                    sizes = [min(_ROW_GROUP, len(rows) - at) for at in range(0, len(rows), _ROW_GROUP)]
                    written.files[split].setdefault(name, []).extend(sizes)
                    if split == "train":
                        written.sample.add(rows)
                        written.sample.note_targets(rows[columns.target].to_numpy())
        if len(lines := in_line_order(rejected)):
            # In a line that cannot be read, nothing tells which part belongs to an ignored column.
            shown = lines.drop_columns("text") if self.config.ignore else lines
            write_table(shown, self.out / "rejected" / f"{stem}.csv")
            written.rejected.update(lines["reason"].to_pylist())
        return written

    def _writer(self, stream: Any, schema: pa.Schema) -> pq.ParquetWriter:
        texts = list(self.rows.typer.columns.categorical)
        return pq.ParquetWriter(
            stream, schema, use_dictionary=texts, write_statistics=False, write_page_checksum=True
        )

    def _split(self, table: pa.Table) -> Iterator[tuple[str, str, pa.Table]]:
        """The split, the ending of the file's name, and the rows."""
        order = table[ROW_KEY].to_numpy().argsort()
        places = self.splitter.places(table)[order]
        is_held = self.refit.places(table)[order] == 1 if self.refit else np.zeros(len(order), bool)
        for (at, split), held in product(enumerate(SPLITS), (False, True)):
            if (chosen := (places == at) & (is_held == held)).any():
                yield split, HELD if held else ".parquet", table.take(order[chosen])


def write_prepared(given: TableInput, settings: ForecasterConfig, out: Location, engine: Engine) -> None:
    config, seed = settings.data, settings.seed
    for line in given.guesses:
        say(line)
    rows, columns = given.rows, given.rows.typer.columns
    survey, found, path = Survey(columns), list[str](), None
    if isinstance(rows, FileRows):
        rows, survey, found = _screened(rows, config, engine)
        columns, path = rows.typer.columns, rows.source.path
    at_random, rare = RandomSplitter.of(settings), survey.rare_rows()
    if config.splits_by_time and columns.time and survey.sample.table is not None:
        by_time = TimeSplitter.of(survey.sample.table, rare, columns.time, at_random.shares)
        refit = refit_splitter(seed, config.validation_share, survey.sample.table, rare, columns)
        writers = [PartWriter(rows, out, "part", config, by_time, refit, path)]
        found.append(_split_note(by_time, columns))
    else:
        writers = [PartWriter(rows, out, "part", config, at_random.sharing_out(rare), None, path)]
    if given.test_rows:
        test_rows, to_test = replace(given.test_rows, typer=rows.typer), RandomSplitter(seed, (0.0, 0.0))
        writers.append(PartWriter(test_rows, out, GIVEN, config, to_test, None, test_rows.source.path))
    left_out = tuple(name for name in given.rows.typer.needed if name not in rows.typer.needed)
    write_parts(writers, replace(given, left_out=left_out), settings, found, engine)


def write_parts(
    writers: list[PartWriter], given: TableInput, settings: ForecasterConfig, found: list[str], engine: Engine
) -> None:
    """Run the `writers`, and then write the manifest. `found` has the notes so far."""
    config, link, out, columns = settings.data, given.link, writers[0].out, writers[0].rows.typer.columns
    written = _Written()
    for writer in writers:
        kept, rejected = 0, Counter[str]()
        for result in engine.map(writer, writer.rows.parts, "Reading rows"):
            written.merge(result)
            kept, rejected = kept + sum(map(result.rows, SPLITS)), rejected + result.rejected
        if writer.path:
            check_rejected_share(
                config.model_copy(update={"path": writer.path}), kept, rejected, out / "rejected"
            )
    counts = {split: written.rows(split) for split in SPLITS}
    _require_rows(counts, (columns.time if config.splits_by_time else columns.user) or "")
    profile, whole = (
        replace(sample, gaps=written.sample.gaps).profile(columns, config.target_kind, config.bounds)
        for sample in (written.sample, written.whole_sample)
    )
    found += target_notes(whole, config) + ([] if link else feature_notes(whole, written.sample))
    found += counted_notes(written.tally)
    if written.rejected:
        found.append(
            f"{written.rejected.total():,} lines could not be read, and are listed in {out / 'rejected'}"
        )
    for line in [*found, ", ".join(f"{count:,} {split} rows" for split, count in counts.items())]:
        say(line)
    notes = [*given.guesses, *found]
    contents = Contents.model_validate(
        {"profile": profile, "whole_profile": whole, "link": link, "notes": notes, "files": written.files}
        | {"left_out": given.left_out, "merged": given.merged}
    )
    shared = {"fingerprint": given.summary.fingerprint, "settings": settings.preparation_settings()}
    PREPARED.write_manifest(
        out,
        {"task": "forecaster", **shared, "rows": sum(counts.values()), **contents.model_dump(mode="json")},
    )


def _require_rows(counts: dict[str, int], kept_by: str) -> None:
    for split, least in LEAST_ROWS.items():
        if counts[split] < least:
            together = f" Rows with the same {kept_by!r} stay together." if kept_by else ""
            raise InputError(
                f"Of {sum(counts.values()):,} rows, {counts[split]} fall into the {split} split, which needs "
                f"{least}.{together} Use more rows, or change data.validation_share and data.test_share."
            )


def _screened(rows: FileRows, config: TableConfig, engine: Engine) -> tuple[FileRows, Survey, list[str]]:
    """The rows without their serial numbers, their survey, and a note on that. A leak is refused."""
    columns = rows.typer.columns
    trusted = {columns.time, *(rows.source.column(name, "data.legitimate") for name in config.legitimate)}
    apart, parts = {*trusted, *columns.carried}, columns.date_parts
    names = [name for name in columns.features if parts.get(name, [name])[0] not in apart]
    survey = Survey.of(rows, engine)
    if survey.sample.table is None:
        return rows, survey, []
    serials = find_serials(survey.sample.table, columns, names)
    refuse_leaks(survey.sample.table, columns, [name for name in names if name not in serials])
    if not serials:
        return rows, survey, []
    if len(serials) == len(columns.features) and not columns.carried:
        raise InputError(
            f"No column is left to forecast {columns.target!r} from, but serial numbers: {listing(serials)}. "
            "List a real feature among them in data.legitimate."
        )
    kinds = {kind: getattr(columns, kind) for kind in ("numeric", "categorical")}
    left = {kind: tuple(name for name in own if name not in serials) for kind, own in kinds.items()}
    rows = replace(rows, typer=replace(rows.typer, columns=columns.model_copy(update=left)))
    note = f"These columns only number the rows, and are left out (see data.legitimate): {listing(serials)}"
    # The keys of the rare rows follow from the features.
    return rows, survey if survey.rare_rows() is None else Survey.of(rows, engine), [note]


def _split_note(splitter: TimeSplitter, columns: Columns) -> str:
    first = splitter.borders[0]
    border = date_text(first) if splitter.time in columns.dates else f"{first:.10g}"
    users = f"; so one {columns.user!r} can be in several splits" if columns.user else ""
    return f"Rows are split by {splitter.time!r}: the tested model trains on those up to {border}{users}"
