"""A prepared table: typed rows in Parquet files for each split, and the profile of the training rows."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.table.keys import IS_HELD, ROW_KEY
from lightning_ccf.forecaster.table.profile import Profile, Stored
from lightning_ccf.forecaster.table.profiling import shaped_target
from lightning_ccf.store.formats import PREPARED

SPLITS = ("train", "validation", "test")
LEAST_ROWS = {"train": 10, "validation": 2, "test": 2}
# Files of a separate test table start so. Under a split by time, those of the refit's held-out rows end so.
GIVEN, HELD = "given", "-held.parquet"
_SHARD_ROWS, _SHARD_CELLS = 131_072, 4_000_000
_LEARNED_SHARDS = 3


class Link(Stored):
    """The recommender whose features a forecaster reads."""

    fingerprint: str
    like_from: float


class Contents(Stored):
    """The manifest's part that is the forecaster's own."""

    profile: Profile
    link: Link | None = None
    notes: tuple[str, ...] = ()
    # For each split, each file's name and the rows in each of its row groups.
    files: dict[str, dict[str, tuple[int, ...]]]
    # The profile of all rows but those of a separate test file.
    whole_profile: Profile
    # The columns that only number the rows, and the fingerprints of the inputs that these rows came from.
    left_out: tuple[str, ...] = ()
    merged: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shard:
    rows: int
    row_groups: tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True)
class StoredRows:
    """One split, in shards of row groups from all over it: a sorted input still gives mixed batches."""

    folder: Location
    parts: tuple[Shard, ...]

    @property
    def count(self) -> int:
        return sum(shard.rows for shard in self.parts)

    def table(self, shard: Shard, columns: list[str] | None = None) -> pa.Table:
        tables = []
        for name, row_groups in shard.row_groups:
            if not (self.folder / name).exists():
                raise PREPARED.damaged(self.folder, f"{name} is missing")
            with (self.folder / name).open() as stream:
                try:
                    file = pq.ParquetFile(stream, page_checksum_verification=True)
                    tables.append(file.read_row_groups(row_groups, columns, use_threads=False))
                except (pa.ArrowException, OSError) as error:
                    raise PREPARED.damaged(self.folder, f"{name} cannot be read") from error
        return pa.concat_tables(tables).combine_chunks()

    def read(self, part: Shard) -> Iterator[pa.Table]:
        yield self.table(part)


class PreparedTable:
    def __init__(self, folder: Location) -> None:
        self.folder = folder
        manifest = PREPARED.read_manifest(folder)
        try:
            self.contents = Contents.model_validate(manifest)
        except ValidationError as error:
            raise PREPARED.damaged(folder, "its manifest does not describe a forecaster's table") from error
        self.profile, self._files = self.contents.profile, self.contents.files
        self.identity = {key: manifest[key] for key in ("fingerprint", "settings")}

    def for_refit(self) -> "PreparedTable | None":
        """All rows as training and validation rows, with none left to test on. None if that adds no row.

        The validation rows are a random share, so that the latest rows are learned as much as any.
        """
        files = {name: rows for split in SPLITS for name, rows in self._files[split].items()}
        files = {name: rows for name, rows in files.items() if f"/{GIVEN}-" not in name}
        held = {name: rows for name, rows in files.items() if name.endswith(HELD)}
        count = sum(map(sum, held.values()))
        if count < LEAST_ROWS["validation"] or sum(map(sum, files.values())) - count < LEAST_ROWS["train"]:
            held = self._files["validation"]
        whole = copy.copy(self)
        whole.profile = self.contents.whole_profile
        whole._files = {"train": {n: rows for n, rows in files.items() if n not in held}, "validation": held}
        # One day's new rows may all be held out, and then only the validation rows differ.
        return None if all(rows == self._files[split] for split, rows in whole._files.items()) else whole

    def shaped_for(self, config: ForecasterConfig) -> "PreparedTable":
        """If the target's shape is needed and was not stored, a training shard gives it."""
        bounds = self.identity["settings"].get("data.bounds", config.data.bounds)
        if self.profile.target.shape is None and (bounds != "none" or config.forecaster.is_ensemble):
            rows, name = self.rows("train"), self.profile.columns.target
            y = rows.table(rows.parts[0], [name])[name].to_numpy()
            target = shaped_target(y, name, self.identity["settings"]["data.target_kind"], bounds)
            self.profile = self.profile.model_copy(update={"target": target})
        return self

    def rows(self, split: str) -> StoredRows:
        files = self._files[split]
        groups = [(name, index, rows) for name, sizes in files.items() for index, rows in enumerate(sizes)]
        count = min(len(groups), -(-sum(rows for *_, rows in groups) // self._shard_rows))
        shards = []
        for chosen in np.array_split(np.random.default_rng(0).permutation(len(groups)), count):
            by_file: dict[str, list[int]] = {}
            for name, index, _ in (groups[place] for place in sorted(chosen)):
                by_file.setdefault(name, []).append(index)
            row_groups = tuple((name, tuple(indices)) for name, indices in by_file.items())
            shards.append(Shard(sum(groups[place][2] for place in chosen), row_groups))
        return StoredRows(self.folder, tuple(shards))

    def held_out(self) -> pa.Table:
        """One shard of the validation rows: all of a small table's, and a bounded sample of a large one's.

        Another model's forecasts train no network, so there a shard of the training split is held out too.
        """
        splits = map(self.rows, ["validation", *["train"] * bool(self.profile.columns.carried)])
        return pa.concat_tables(rows.table(rows.parts[0]) for rows in splits).combine_chunks()

    def learned(self) -> pa.Table:
        """An even sample of the training and validation rows, with the column `IS_HELD` for the latter."""
        splits = {False: self.rows("train"), True: self.rows("validation")}
        share = _LEARNED_SHARDS * self._shard_rows / sum(rows.count for rows in splits.values())
        pieces = []
        for is_held, rows in splits.items():
            for table in map(rows.table, rows.parts):
                kept = table.filter(uniform(derive_seed("learned"), table[ROW_KEY].to_numpy()) < share)
                pieces.append(kept.append_column(IS_HELD, pa.array(np.full(len(kept), is_held))))
        return pa.concat_tables(pieces).combine_chunks()

    @property
    def _shard_rows(self) -> int:
        columns = self.profile.columns
        return min(_SHARD_ROWS, _SHARD_CELLS // max(len(columns.numeric) + len(columns.categorical), 1))
