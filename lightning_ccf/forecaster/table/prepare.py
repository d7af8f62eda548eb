"""Typed rows to a prepared table, in one pass. Each worker splits and writes its own part."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.reading.rejections import check_rejected_share, in_line_order
from lightning_ccf.data.writing import write_table
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.table.inputs import TableInput
from lightning_ccf.forecaster.table.keys import ROW_KEY, UNIT_KEY
from lightning_ccf.forecaster.table.prepared import SPLITS, Contents
from lightning_ccf.forecaster.table.profile import Profile
from lightning_ccf.forecaster.table.profiling import TableSample
from lightning_ccf.forecaster.table.rows import FileRows, RatingRows

_ROW_GROUP = 4096
_LEAST_ROWS = {"train": 10, "validation": 2, "test": 2}
_MANY_SHARED_DRAWS = 0.05


@dataclass
class _Written:
    files: dict[str, dict[str, list[int]]] = field(default_factory=lambda: {split: {} for split in SPLITS})
    sample: TableSample = field(default_factory=TableSample)
    rejected: Counter[str] = field(default_factory=Counter)

    def merge(self, other: "_Written") -> None:
        for split in SPLITS:
            self.files[split] |= other.files[split]
        self.sample.merge(other.sample)
        self.rejected += other.rejected

    def rows(self, split: str) -> int:
        return sum(map(sum, self.files[split].values()))


@dataclass(frozen=True)
class _PartWriter:
    rows: FileRows | RatingRows
    out: Location
    prefix: str
    seed: int
    # A unit's uniform draw below the first goes to training, and below the second to validation.
    borders: tuple[float, float]

    def __call__(self, part: int) -> _Written:
        written, stem = _Written(), f"{self.prefix}-{part:05}"
        rejected: list[pa.Table] = []
        writers: dict[str, pq.ParquetWriter] = {}
        with ExitStack() as stack:
            for table in self.rows.read(part, rejected):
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
        draws = uniform(derive_seed(self.seed, "split"), table[UNIT_KEY].to_numpy())[order]
        places = np.searchsorted(self.borders, draws)
        return {
            split: table.take(order[places == at]) for at, split in enumerate(SPLITS) if (places == at).any()
        }


def write_splits(
    given: TableInput, config: TableConfig, seed: int, out: Location, engine: Engine
) -> tuple[Contents, int]:
    """Write all but the manifest. Returns its content, and the number of rows."""
    for line in given.guesses:
        say(line)
    rows, test_rows, link = given.rows, given.test_rows, given.link
    held = 1.0 if test_rows else 1 - config.test_share
    writers = [_PartWriter(rows, out, "part", seed, (held - config.validation_share, held))]
    writers += [_PartWriter(test_rows, out, "given", seed, (0.0, 0.0))] if test_rows else []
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
    _require_rows(counts, rows.typer.columns.user)
    profile = written.sample.profile(rows.typer.columns, config.target_kind)
    found = target_notes(profile, config) + ([] if link else _feature_notes(profile, written.sample))
    if written.rejected:
        found.append(
            f"{written.rejected.total():,} lines could not be read, and are listed in {out / 'rejected'}"
        )
    for line in [*found, ", ".join(f"{count:,} {split} rows" for split, count in counts.items())]:
        say(line)
    contents = Contents.model_validate(
        {"profile": profile, "link": link, "notes": [*given.guesses, *found], "files": written.files}
    )
    return contents, sum(counts.values())


def _require_rows(counts: dict[str, int], user: str | None) -> None:
    for split, least in _LEAST_ROWS.items():
        if counts[split] < least:
            together = f" Rows with the same {user!r} stay together." if user else ""
            raise InputError(
                f"Of {sum(counts.values()):,} rows, {counts[split]} fall into the {split} split, which needs "
                f"{least}.{together} Use more rows, or change data.validation_share and data.test_share."
            )


def target_notes(profile: Profile, config: TableConfig) -> list[str]:
    if profile.target.discrete and config.target_kind == "auto":
        return [f"data.target_kind=discrete: it has few or often tied values, {profile.target.step:g} apart"]
    return []


def _feature_notes(profile: Profile, sample: TableSample) -> list[str]:
    notes = []
    if unused := [name for name, values in profile.categories.items() if not values]:
        notes.append(f"No value repeats in {', '.join(unused)}, so nothing is learned there; see data.ignore")
    if (shared := sample.share_with_shared_keys()) > _MANY_SHARED_DRAWS:
        cause = "id" if profile.columns.id else "features"
        notes.append(
            f"{shared:.0%} of the rows have the same {cause} as another, and so the same r. For each to be "
            "randomized by itself, name a column of distinct ids with data.id"
        )
    return notes
