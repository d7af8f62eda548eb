"""Which column of an input plays which part."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.features import holds_text
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import to_numbers
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.table.dates import describe_dates, is_date_column
from lightning_ccf.forecaster.table.outcomes import find_outcomes
from lightning_ccf.forecaster.table.profile import Columns

_TARGET_NAMES = ("target", "y", "label")
_ID_NAMES = ("id", "rowid")
# With less text than this among its numbers, a column is taken for numbers with mistakes in it.
_TEXT_SHARE = 0.1


def choose_columns(
    source: Source, config: TableConfig, carried: Sequence[str] = (), labelled: bool = True
) -> tuple[Columns, list[str]]:
    """The columns' parts, and a line for each guess that was made."""
    # The run keeps these lines, and a reason may quote a cell of an ignored column.
    guesses = [
        str(replace(guess, reason="guessed") if config.ignore and guess.key == "data.decimal" else guess)
        for guess in source.guesses
        if guess.key.startswith("data.")
    ]
    hidden, ignored, labels = (
        [source.column(name, f"data.{key}") for name in getattr(config, key)]
        for key in ("hidden", "ignore", "categorical")
    )
    target = target_column(source, config, guesses, labelled)
    user = None if config.user is None else source.column(config.user, "data.user")
    time = None if config.time is None else source.column(config.time, "data.time")
    weight = None if config.weight is None else source.column(config.weight, "data.weight")
    exposure = None if config.exposure is None else source.column(config.exposure, "data.exposure")
    if exposure and exposure == weight:
        raise InputError(
            f"Column {exposure!r} is both data.exposure and data.weight, and would count twice. Keep "
            "data.exposure if the target is each row's total, and data.weight if it is a rate."
        )
    row_id = id_column(source, config, taken=[target, *hidden, *ignored, *labels])
    if row_id and config.id is None:
        guesses.append(f"data.id={row_id}: the usual name for a row's id")
    parts: dict[str, Sequence[str | None]] = {
        "id": [row_id],
        "user": [user],
        "time": [time],
        "weight": [weight],
        "exposure": [exposure],
    }
    for key, names in (*parts.items(), ("hidden", hidden), ("ignore", ignored)):
        if target in names:
            raise InputError(f"The target column {target!r} is also in data.{key}. Take it out there.")
    apart = {target, row_id, user, weight, exposure, *ignored, *carried}
    if clash := [name for name in (*hidden, *labels) if name in apart]:
        raise InputError(f"Column {clash[0]!r} is given two parts. Check data.hidden and data.categorical.")
    kept = [name for name in source.columns if name not in apart]
    sample = source.sample()
    text = [name for name in kept if name not in labels and is_text_column(sample[name], source)]
    dates = {
        name: describe_dates(source, name, sample[name], config)
        for name in kept
        if labelled and name not in labels and is_date_column(name, sample[name], name in text, name == time)
    }
    text = [name for name in text if name not in dates]
    if time and (time not in kept or time in (*text, *labels)):
        raise InputError(
            f"data.time is {time!r}, which must hold dates or numbers, and play no other part. "
            "To keep it from the model, list it in data.hidden."
        )
    if text:
        guesses.append(f"These columns hold text, and are read as categories: {listing(text)}")
    if dates:
        guesses.append(f"These columns hold dates, and also give month and weekday: {listing(list(dates))}")
    for name, date in dates.items():
        if date.zone and not config.time_zone:
            guesses.append(f"data.time_zone={date.zone}: the times of {name!r} follow its clocks")
    made = Columns(target=target, numeric=(), dates=dates).date_parts
    if taken := [name for name in made if name in source.columns]:
        raise InputError(f"Column {taken[0]!r} has the name of a part of a date. Rename it.")
    columns = Columns(
        target=target,
        numeric=(*(name for name in kept if name not in (*text, *labels)), *made),
        categorical=tuple(name for name in kept if name in (*text, *labels)),
        hidden=(*dict.fromkeys(hidden), *(name for name, (date, _) in made.items() if date in hidden)),
        outcomes=find_outcomes(source, target, config.positive) if labelled else None,
        dates=dates,
        time=time,
        follows_time=config.splits_by_time and not carried,
        weight=weight,
        exposure=exposure,
        match_case=config.match_case,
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


def target_column(source: Source, config: TableConfig, guesses: list[str], labelled: bool) -> str:
    if config.target is not None:
        return source.column(config.target, "data.target")
    found = [name for name in source.columns if folded(name) in _TARGET_NAMES]
    if not labelled:
        return next(iter(found), "")
    if len(found) != 1:
        raise InputError(f"Name the column to forecast with data.target=COLUMN. {source.describe_columns()}")
    guesses.append(f"data.target={found[0]}: the usual name for a target")
    return found[0]


def is_text_column(column: pa.ChunkedArray, source: Source) -> bool:
    return pa.types.is_dictionary(column.type) or holds_text(*to_numbers(column, source), _TEXT_SHARE)
