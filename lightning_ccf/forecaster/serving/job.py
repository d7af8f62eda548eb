"""Forecasts for a file of any size, part by part, in the order of its rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Noted
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.writing import table_writer
from lightning_ccf.forecaster.calibrating import needs_rows
from lightning_ccf.forecaster.config import DEFAULT_A, ForecasterConfig, TableConfig
from lightning_ccf.forecaster.given import require_unrandomized
from lightning_ccf.forecaster.given_columns import draws_column, given_rows
from lightning_ccf.forecaster.model import ForecastModel, in_batches
from lightning_ccf.forecaster.serving.columns import UnseenValues, Wanted, forecast_columns, serving_typer
from lightning_ccf.forecaster.serving.reasons import reference_in_words
from lightning_ccf.forecaster.table.columns import id_column
from lightning_ccf.forecaster.table.notes import counted_notes, unpriced_in_words
from lightning_ccf.forecaster.table.profile import Numeric, Profile, Target
from lightning_ccf.forecaster.table.rows import FileRows, count_rows
from lightning_ccf.store.run_folder import refuse_other_files

_FINISHED, _UNFINISHED = "_SUCCESS", "_UNFINISHED"


@dataclass
class _Remarks:
    """What the user is told of the rows once all are done."""

    rows: int = 0
    tally: Counter[str] = field(default_factory=Counter)
    unseen: UnseenValues = field(default_factory=UnseenValues)

    def merge(self, other: "_Remarks") -> None:
        self.rows += other.rows
        self.tally += other.tally
        self.unseen.merge(other.unseen)


@dataclass(frozen=True)
class ForecastJob:
    """Rows are named by their id, or without one by `row`, their place in the input counted from 1."""

    model: ForecastModel
    rows: FileRows
    wanted: Wanted

    @classmethod
    def of_model(
        cls, model: ForecastModel, source: Source, config: TableConfig, wanted: Wanted
    ) -> "ForecastJob":
        wanted.check(model)
        columns = model.profile.columns
        ids = columns.id
        if config.id is not None or not ids or not all(map(source.has_column, ids)):
            found = id_column(source, config, taken=[*columns.numeric, *columns.categorical, columns.target])
            if found in columns.features:
                raise InputError(
                    f"data.id is {found!r}, which the model reads as a feature. Name another column."
                )
            if ids and not found and wanted.randomized:
                say(f"{source.path} has no column {ids[0]!r}, so each row's r comes from its features.")
            ids = (found,) if found else ()
        for guess in source.guesses:
            if guess.key == "data.decimal":
                say(str(guess))
        if columns.outcomes:
            say(f"`probability` is the chance that {model.profile.event_words}.")
        if model.balance and model.balance.plan.unpriced:
            say(f"Warning: {unpriced_in_words(model.balance.plan.unpriced)}")
        if wanted.reasons:
            say(reference_in_words(model))
        if wanted.randomized and model.a == 1:
            say("At forecaster.a=1 the quantiles do not depend on r. A lower forecaster.a randomizes them.")
        return cls(model, FileRows(source, serving_typer(model, ids, config.fill_missing)), wanted)

    @classmethod
    def of_given(cls, source: Source, config: ForecasterConfig, wanted: Wanted) -> "ForecastJob":
        if not wanted.randomized or needs_rows(config.forecaster):
            raise InputError(
                "To apply the dial to a file, give forecaster.a=NUMBER alone. `lccf audit --predictions "
                "FILE forecaster.worst_group=ERROR` finds the number. To correct or recalibrate the "
                "forecasts, run `lccf repair --predictions FILE --out RUN`, then forecast with RUN."
            )
        # The other columns only decide `r` here, so they are taken as they are written.
        as_written = config.data.model_copy(update={"match_case": True})
        given, rows, notes = given_rows(source, as_written, labelled=False)
        require_unrandomized(None if given.is_probability else draws_column(source, as_written))
        for note in notes:
            say(note)
        # No target is read, so nothing is known of it, but that a probability is of 0 or 1.
        is_chance = given.is_probability
        values = Numeric.of(np.arange(1.0 + is_chance))
        target = Target(values=values, step=1.0 if is_chance else None, discrete=is_chance, tied=0.0)
        profile = Profile(columns=rows.typer.columns, target=target, numeric={}, categories={})
        model = replace(given.model(profile, config.seed), a=config.forecaster.a or DEFAULT_A)
        wanted.check(model)
        return cls(model, rows, wanted)

    def tables(self, engine: Engine) -> Iterator[pa.Table]:
        total = _Remarks()
        for table, remarks in engine.map(self._collect, self.rows.parts, "Forecasting"):
            if len(table):
                yield self._numbered(table, total.rows)
            total.merge(remarks)
        self._finish(total)

    def write_folder(self, folder: Location, engine: Engine) -> None:
        """Each worker writes its own Parquet files, and no row passes through this process."""
        entries = folder.children()
        if not (folder / _UNFINISHED).exists():
            refuse_other_files(folder, entries)
        for entry in entries:
            if entry.name.startswith("part-"):
                entry.delete()
        (folder / _UNFINISHED).write_bytes(b"")
        parts = self.rows.parts
        sizes = [0] * len(parts) if self.rows.typer.columns.id else count_rows(self.rows.source, engine)
        items = [
            (part, before, folder) for part, before in zip(parts, accumulate(sizes, initial=0), strict=False)
        ]
        total = _Remarks()
        for remarks in engine.map(self._write, items, "Forecasting"):
            total.merge(remarks)
        self._finish(total)
        (folder / _FINISHED).write_bytes(b"")
        (folder / _UNFINISHED).delete()

    def _pieces(self, part: int, remarks: _Remarks) -> Iterator[pa.Table]:
        for table in self.rows.read(part, by_place=not self.rows.typer.columns.id, tally=remarks.tally):
            remarks.rows += len(table)
            remarks.unseen.add(self.model, table)
            batches = [
                pa.table(forecast_columns(self.model, batch, self.wanted)) for batch in in_batches(table)
            ]
            forecasts = pa.concat_tables(batches).combine_chunks()
            for place, name in enumerate(self.rows.typer.columns.id):
                forecasts = forecasts.add_column(place, name, table[name])
            yield forecasts

    def _collect(self, part: int) -> Noted:
        pieces = list(self._pieces(part, remarks := _Remarks()))
        return Noted(pa.concat_tables(pieces) if pieces else pa.table({}), remarks)

    def _write(self, item: tuple[int, int, Location]) -> _Remarks:
        part, before, folder = item
        file, written = folder / f"part-{part:05}.parquet", 0
        remarks = _Remarks()
        with table_writer(file) as write:
            for piece in self._pieces(part, remarks):
                write(self._numbered(piece, before + written))
                written += len(piece)
        if not written:
            file.delete()
        return remarks

    def _numbered(self, piece: pa.Table, before: int) -> pa.Table:
        if self.rows.typer.columns.id:
            return piece
        return piece.add_column(0, "row", pa.array(np.arange(before + 1, before + len(piece) + 1)))

    def _finish(self, remarks: _Remarks) -> None:
        for line in [*counted_notes(remarks.tally), *remarks.unseen.warnings().values()]:
            say(line)
        if not remarks.rows:
            raise InputError(f"{self.rows.source.path} has no rows to forecast.")
