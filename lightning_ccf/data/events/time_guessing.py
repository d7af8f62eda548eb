"""Works out how a log writes its times: their unit, their zone, and whether the day comes first."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events import dates
from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.events.times import RECENT_SECONDS, UNITS, TimeParser
from lightning_ccf.data.reading import values
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.source import Source

_FIRST_EPOCH_SECOND = 1e8  # smaller numbers are counters: as dates they would end in 1973
_UNIT_SIZES = ((dates.LAST_SECOND, "s"), (1e13, "ms"), (1e16, "us"), (np.inf, "ns"))
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def _present(column: values.Column) -> pa.Array:
    return values.without_missing_words(values.to_text(column)).drop_null()


def _date_share(texts: pa.Array) -> float:
    shaped = texts.filter(values.matches(texts, r"^\d{8}$|^\d{12}$|^\d{14}$|\d\D.*\d|\D.*\d{4}"))
    if 2 * len(shaped) <= len(texts):
        return 0.0
    either = dates.parse_dates(shaped, True, "UTC")[1] | dates.parse_dates(shaped, False, "UTC")[1]
    return float(either.sum() / len(texts))


def _typical_number(texts: pa.Array, decimal: str | None) -> float | None:
    numbers = (
        values.with_decimal_point(texts, decimal or ".", False).drop_null().cast(pa.float64()).to_numpy()
    )
    return float(np.quantile(np.abs(numbers), 0.5, method="lower")) if 2 * len(numbers) > len(texts) else None


def holds_dates(column: values.Column) -> bool:
    return _date_share(_present(column[:500])) > 0.8


def days_of(column: values.Column) -> pa.Array:
    """Returns the dates as text, without the midnight that workbooks and typed columns add."""
    return pc.replace_substring_regex(values.to_text(column), r"[T ]00:00:00(\.0+)?$", "")


def holds_times(column: values.Column) -> bool:
    """Whether the column holds dates, or numbers of the size of a date since 1973 in some unit."""
    typical = _typical_number(_present(column[:500]), None) or 0
    return holds_dates(column) or any(1e8 < typical / 1000**step < 4.1e9 for step in range(4))


def holds_clock_times(column: values.Column) -> bool:
    texts = dates.folded_dates(_present(column[:500]))
    return bool(
        2 * (values.matches(texts, f"^{dates.CLOCK}$") & values.matches(texts, ":")).sum() > len(texts)
    )


def zone_named_by(sample: values.Column) -> str:
    """The zone of a typed column, or the offset of the last of these times that has one, or else UTC."""
    if zone := getattr(sample.type, "tz", None):
        return str(zone)
    found = pc.extract_regex(
        _present(sample), r":\d\d(?:\.\d+)? ?(?P<hours>[-+][01]\d):?(?P<minutes>[0-5]\d)?$"
    )
    last = found.drop_null()[-1:].to_pylist()
    return f"{last[0]['hours']}:{last[0]['minutes'] or '00'}" if last else "UTC"


def guess_time_parser(
    source: Source, config: EventConfig, name: str, sample: values.Column
) -> tuple[TimeParser, list[Guess]]:
    """Returns a parser for the column `name`, whose first values are `sample`, and the guesses behind it."""
    if config.time_format:
        return TimeParser(pattern=config.time_format, zone=config.time_zone), []
    texts, guesses = _present(sample), []
    unit: str | None = config.time_unit
    typical = _typical_number(texts, source.decimal)
    if unit is None and typical is None:
        unit = "s"  # for any later file that holds numbers
    elif unit is None and typical is not None:
        unit, guess = _guess_unit(texts, typical)
        guesses.append(guess)
    if sample.type == pa.float32():
        guesses.append(
            Guess("data.time", None, "times stored as float32 are rounded; ties keep the file's order")
        )
    day_first = config.day_first
    if day_first is None and values.matches(dates.folded_dates(texts), dates.EITHER_ORDER).any():
        guesses.append(_guess_day_first(source, name))
        day_first = guesses[-1].value
    if typical is None and len(texts) and "time_zone" not in config.model_fields_set:
        elsewhere = TimeParser(day_first=day_first, zone="Asia/Tokyo").parse(sample[:100])[0]
        if (elsewhere != TimeParser(day_first=day_first).parse(sample[:100])[0]).any():
            guesses.append(Guess("data.time_zone", "UTC", "the times name no zone"))
    label, is_fixed = "date", bool(config.time_unit)
    if typical is not None and unit:
        label = unit if is_fixed or typical >= _FIRST_EPOCH_SECOND else "counter"
        # Among numbers that are no recent dates, one that looks like a date does so by chance.
        is_fixed |= not RECENT_SECONDS[0] < typical * UNITS[unit] / dates.NANOSECONDS < RECENT_SECONDS[1]
    return TimeParser(unit, is_fixed, day_first, None, config.time_zone, source.decimal, label), guesses


def _guess_unit(texts: pa.Array, typical: float) -> tuple[str | None, Guess]:
    # Ten digits that start with 19 or 20 are seconds, not a date with an hour; the pattern leaves them out.
    if typical > 1e7 and _date_share(values.to_ids(texts[:2000])) > 0.95:
        return None, Guess("data.time_unit", None, f"numbers such as {texts[0]} are year, month and day")
    if typical < _FIRST_EPOCH_SECOND:
        note = "the times are too small for dates, so only their order is used. If they start again for "
        return "s", Guess("data.time_unit", None, note + "each user, set data.split=leave_one_out")
    unit = next(unit for below, unit in _UNIT_SIZES if typical < below or unit == "ns")
    return unit, Guess("data.time_unit", unit, f"by their size, the times are {_UNIT_NAMES[unit]} since 1970")


def _guess_day_first(source: Source, name: str) -> Guess:
    """Reads on until a date shows whether the day comes first, since a sorted log may start with 01/02."""
    unsure = None
    for block in source.scan([name]):
        texts = pc.unique(_present(block.table[name]))
        texts = texts.filter(values.matches(dates.folded_dates(texts), dates.EITHER_ORDER))
        (by_day, day_ok), (by_month, month_ok) = (
            dates.parse_dates(texts, way, "UTC") for way in (True, False)
        )
        only_day, only_month = texts.filter(day_ok & ~month_ok), texts.filter(month_ok & ~day_ok)
        if min(len(only_day), len(only_month)) > 0.01 * max(len(only_day), len(only_month)):
            raise InputError(
                f"{block.file} has dates with the day first ({only_day[0]}) and with the month first "
                f"({only_month[0]}). Write them one way, or set data.day_first to reject the others."
            )
        if len(only_day) or len(only_month):
            witness = max(only_day, only_month, key=len)
            return Guess("data.day_first", witness is only_day, f"{witness[0]} can be read only so")
        differing = texts.filter(day_ok & (by_day != by_month))
        unsure = unsure or (differing[0].as_py() if len(differing) else None)
    if unsure is None:
        return Guess("data.day_first", None, "every date reads the same both ways")
    raise InputError(
        f"In {source.path}, dates such as {unsure} may have the day or the month first, and none settles it. "
        "Set data.day_first=true or data.day_first=false."
    )
