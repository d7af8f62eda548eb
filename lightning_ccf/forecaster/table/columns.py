"""Which column of an input plays which part."""

from collections.abc import Sequence

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.features import holds_text
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_numbers
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.table.profile import Columns

_TARGET_NAMES = ("target", "y", "label")
_ID_NAMES = ("id", "rowid")
# With less text than this among its numbers, a column is taken for numbers with mistakes in it.
_TEXT_SHARE = 0.1


def choose_columns(
    source: Source, config: TableConfig, carried: Sequence[str] = (), labelled: bool = True
) -> tuple[Columns, list[str]]:
    """The columns' parts, and a line for each guess that was made."""
    guesses = [str(guess) for guess in source.guesses if guess.key.startswith("data.")]
    hidden, ignored, labels = (
        [source.column(name, f"data.{key}") for name in getattr(config, key)]
        for key in ("hidden", "ignore", "categorical")
    )
    target = _target(source, config, guesses, labelled)
    user = None if config.user is None else source.column(config.user, "data.user")
    row_id = id_column(source, config, taken=[target, *hidden, *ignored, *labels])
    if row_id and config.id is None:
        guesses.append(f"data.id={row_id}: the usual name for a row's id")
    for key, names in (("id", [row_id]), ("user", [user]), ("hidden", hidden), ("ignore", ignored)):
        if target in names:
            raise InputError(f"The target column {target!r} is also in data.{key}. Take it out there.")
    apart = {target, row_id, user, *ignored, *carried}
    if clash := [name for name in (*hidden, *labels) if name in apart]:
        raise InputError(f"Column {clash[0]!r} is given two parts. Check data.hidden and data.categorical.")
    kept = [name for name in source.columns if name not in apart]
    sample = source.sample()
    text = [name for name in kept if name not in labels and _holds_text(sample[name], source)]
    if text:
        guesses.append(f"These columns hold text, and are read as categories: {listing(text)}")
    columns = Columns(
        target=target,
        numeric=tuple(name for name in kept if name not in (*text, *labels)),
        categorical=tuple(name for name in kept if name in (*text, *labels)),
        hidden=tuple(dict.fromkeys(hidden)),
        id=(row_id,) if row_id else (),
        user=user,
        carried=tuple(carried),
    )
    if not columns.features and not carried:
        raise InputError(f"No column is left to forecast {target!r} from. {source.describe_columns()}")
    return columns, guesses


def id_column(source: Source, config: TableConfig, taken: Sequence[str]) -> str | None:
    if config.id is not None:
        return source.column(config.id, "data.id")
    found = [name for name in source.columns if folded(name) in _ID_NAMES and name not in taken]
    return found[0] if len(found) == 1 else None


def _target(source: Source, config: TableConfig, guesses: list[str], labelled: bool) -> str:
    if config.target is not None:
        return source.column(config.target, "data.target")
    found = [name for name in source.columns if folded(name) in _TARGET_NAMES]
    if not labelled:
        return next(iter(found), "")
    if len(found) != 1:
        raise InputError(f"Name the column to forecast with data.target=COLUMN. {source.describe_columns()}")
    guesses.append(f"data.target={found[0]}: the usual name for a target")
    return found[0]


def _holds_text(column: pa.ChunkedArray, source: Source) -> bool:
    return pa.types.is_dictionary(column.type) or holds_text(*to_numbers(column, source), _TEXT_SHARE)
