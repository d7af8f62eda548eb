"""Typed rows to a prepared table, in one pass. Each worker splits and writes its own part."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import PREPARED
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.reading.rejections import check_rejected_share, in_line_order
from lightning_ccf.data.writing import write_table
from lightning_ccf.forecaster.config import ForecasterConfig, TableConfig
from lightning_ccf.forecaster.table.dates import date_text
from lightning_ccf.forecaster.table.inputs import TableInput
from lightning_ccf.forecaster.table.keys import ROW_KEY
from lightning_ccf.forecaster.table.notes import Extremes, counted_notes, feature_notes, target_notes
from lightning_ccf.forecaster.table.prepared import SPLITS, Contents
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.profiling import TableSample, sample_of
from lightning_ccf.forecaster.table.rows import FileRows, RatingRows
from lightning_ccf.forecaster.table.shape import Bounds, require_within
from lightning_ccf.forecaster.table.splits import Splitter

_ROW_GROUP = 4096
_LEAST_ROWS = {"train": 10, "validation": 2, "test": 2}


@dataclass
class _Written:
    files: dict[str, dict[str, list[int]]] = field(default_factory=lambda: {split: {} for split in SPLITS})
    sample: TableSample = field(default_factory=TableSample)
    rejected: Counter[str] = field(default_factory=Counter)
    tally: Counter[str] = field(default_factory=Counter)
    extremes: Extremes = field(default_factory=Extremes)

    def merge(self, other: "_Written") -> None:
        for split in SPLITS:
            self.files[split] |= other.files[split]
        self.sample.merge(other.sample)
        self.rejected += other.rejected
        self.tally += other.tally
        self.extremes.merge(other.extremes)

    def rows(self, split: str) -> int:
        return sum(map(sum, self.files[split].values()))


@dataclass(frozen=True)
class _PartWriter:
    rows: FileRows | RatingRows
    out: Location
    prefix: str
    splitter: Splitter
    bounds: Bounds

    def __call__(self, part: int) -> _Written:
        written, stem = _Written(), f"{self.prefix}-{part:05}"
        rejected: list[pa.Table] = []
        writers: dict[str, pq.ParquetWriter] = {}
        with ExitStack() as stack:
            for table in self.rows.read(part, rejected, tally=written.tally):
                columns = self.rows.typer.columns
                require_within(table[columns.target].to_numpy(), self.bounds, columns.target)
                written.extremes.add(table.select([columns.target, *columns.id]))
                written.sample.note_gaps(table)
                for split, rows in self._split(table).items():
                    name = f"{split}/{stem}.parquet"
                    if split not in writers:
                        stream = stack.enter_context((self.out / name).writer())
                        writers[split] = stack.enter_context(self._writer(stream, rows.schema))
                    writers[split].write_table(rows, _ROW_GROUP)
                    sizes = [min(_ROW_GROUP, len(rows) - at) for at in range(0, len(rows), _ROW_GROUP)]
                    written.files[split].setdefault(name, []).extend(sizes)
                    if split == "train":
                        written.sample.add(rows)
        if len(lines := in_line_order(rejected)):
            write_table(lines, self.out / "rejected" / f"{stem}.csv")
            written.rejected.update(lines["reason"].to_pylist())
        return written

    def _writer(self, stream: Any, schema: pa.Schema) -> pq.ParquetWriter:
        texts = list(self.rows.typer.columns.categorical)
        return pq.ParquetWriter(
            stream, schema, use_dictionary=texts, write_statistics=False, write_page_checksum=True
        )

    def _split(self, table: pa.Table) -> dict[str, pa.Table]:
        order = table[ROW_KEY].to_numpy().argsort()
        places = self.splitter.places(table)[order]
        return {
            split: table.take(order[places == at]) for at, split in enumerate(SPLITS) if (places == at).any()
        }


def write_prepared(given: TableInput, settings: ForecasterConfig, out: Location, engine: Engine) -> None:
    config, seed = settings.data, settings.seed
    for line in given.guesses:
        say(line)
    rows, test_rows, link = given.rows, given.test_rows, given.link
    held = 1.0 if test_rows else 1 - config.test_share
    splitter, columns = _splitter(rows, config, seed, held, engine), rows.typer.columns
    writers = [_PartWriter(rows, out, "part", splitter, config.bounds)]
    if test_rows:
        writers.append(_PartWriter(test_rows, out, "given", Splitter(seed, (0.0, 0.0)), config.bounds))
    written = _Written()
    for writer in writers:
        kept, rejected = 0, Counter[str]()
        for result in engine.map(writer, writer.rows.parts, "Reading rows"):
            written.merge(result)
            kept, rejected = kept + sum(map(result.rows, SPLITS)), rejected + result.rejected
        if isinstance(writer.rows, FileRows):
            of_file = config.model_copy(update={"path": writer.rows.source.path})
            check_rejected_share(of_file, kept, rejected, out / "rejected")
    counts = {split: written.rows(split) for split in SPLITS}
    _require_rows(counts, splitter.time or columns.user)
    profile = written.sample.profile(columns, config.target_kind, config.bounds)
    found = target_notes(profile, config) + ([] if link else feature_notes(profile, written.sample))
    found += written.extremes.notes(profile.target) + counted_notes(written.tally)
    found += _split_notes(splitter, columns)
    if written.rejected:
        found.append(
            f"{written.rejected.total():,} lines could not be read, and are listed in {out / 'rejected'}"
        )
    for line in [*found, ", ".join(f"{count:,} {split} rows" for split, count in counts.items())]:
        say(line)
    contents = Contents.model_validate(
        {"profile": profile, "link": link, "notes": [*given.guesses, *found], "files": written.files}
    )
    shared = {"fingerprint": given.summary.fingerprint, "settings": settings.preparation_settings()}
    PREPARED.write_manifest(
        out,
        {"task": "forecaster", **shared, "rows": sum(counts.values()), **contents.model_dump(mode="json")},
    )


def _require_rows(counts: dict[str, int], kept_by: str | None) -> None:
    for split, least in _LEAST_ROWS.items():
        if counts[split] < least:
            together = f" Rows with the same {kept_by!r} stay together." if kept_by else ""
            raise InputError(
                f"Of {sum(counts.values()):,} rows, {counts[split]} fall into the {split} split, which needs "
                f"{least}.{together} Use more rows, or change data.validation_share and data.test_share."
            )


def _splitter(
    rows: FileRows | RatingRows, config: TableConfig, seed: int, held: float, engine: Engine
) -> Splitter:
    shares, time = (held - config.validation_share, held), rows.typer.columns.time
    if not (config.splits_by_time and time and isinstance(rows, FileRows)):
        return Splitter(seed, shares)
    sample = sample_of(rows, engine, lenient=True)[0].table
    return Splitter.by_time(sample[time].to_numpy(), time, shares) if sample else Splitter(seed, shares)


def _split_notes(splitter: Splitter, columns: Columns) -> list[str]:
    if not splitter.time:
        return []
    first = splitter.borders[0]
    border = date_text(first) if splitter.time in columns.dates else f"{first:.10g}"
    users = f"; so one {columns.user!r} can be in several splits" if columns.user else ""
    return [f"Rows are split by {splitter.time!r}: training takes those up to {border}{users}"]
