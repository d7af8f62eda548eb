"""What a config names as the forecaster's input: files, or a recommender's held-out ratings."""

from collections.abc import Callable
from dataclasses import dataclass

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.features import RatingFeatures
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.task import InputSummary
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.forecaster.config import ForecasterConfig, TableConfig
from lightning_ccf.forecaster.table.columns import choose_columns
from lightning_ccf.forecaster.table.groups import group_column, monotone_signs
from lightning_ccf.forecaster.table.prepared import Link
from lightning_ccf.forecaster.table.rows import FileRows, RatingRows
from lightning_ccf.forecaster.table.typed import RowTyper

# About the bytes of a recommender's shard, for the choice of an engine.
_SHARD_BYTES = 20_000_000


@dataclass(frozen=True)
class TableInput:
    rows: FileRows | RatingRows
    summary: InputSummary
    test_rows: FileRows | None = None
    link: Link | None = None
    guesses: tuple[str, ...] = ()
    # As in `Contents`.
    left_out: tuple[str, ...] = ()
    merged: tuple[str, ...] = ()

    def check_groups(self, config: ForecasterConfig) -> None:
        for key, name in config.named_columns():
            group_column(self.rows.typer.columns, name, key)
        monotone_signs(self.rows.typer.columns, config.forecaster)


def open_input(config: TableConfig, rating_features: Callable[[str], RatingFeatures]) -> TableInput:
    if config.recommender:
        features = rating_features(config.recommender)
        return TableInput(
            RatingRows.of(features, config.hidden),
            InputSummary(features.fingerprint, features.shards * _SHARD_BYTES),
            link=Link(fingerprint=features.fingerprint, like_from=features.like_from),
        )
    if not config.path:
        raise InputError(
            "The forecaster has no input. Add data.path=FILE and data.target=COLUMN, "
            "or data.recommender=RUN to forecast a recommender's ratings."
        )
    sources = [open_source(config, path) for path in (config.path, config.test_path) if path]
    columns, guesses = choose_columns(sources[0], config)
    rows, *test_rows = (FileRows(source, RowTyper(columns)) for source in sources)
    summary = InputSummary(digest([s.fingerprint for s in sources]), sum(s.size for s in sources))
    return TableInput(
        rows, summary, next(iter(test_rows), None), guesses=tuple(guesses), merged=(sources[0].fingerprint,)
    )
