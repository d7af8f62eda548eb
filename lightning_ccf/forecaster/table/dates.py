"""Dates as features: days since 1970, and the parts of the calendar that seasons and habits follow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.events.time_guessing import guess_time_parser
from lightning_ccf.data.events.times import TimeParser
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column
from lightning_ccf.forecaster.table.profile import DateColumn

_NANOSECONDS_A_DAY = 86_400 * 10**9
_PARTS = {"month": pc.month, "day of month": pc.day, "weekday": pc.day_of_week, "hour": pc.hour}


def describe_dates(source: Source, name: str, day_first: bool | None) -> DateColumn:
    sample = source.sample()[name]
    parser, _ = guess_time_parser(source, EventConfig(day_first=day_first), name, sample)
    days, _ = to_days(sample, parser.day_first)
    has_clock = bool((days % 1 > 0).any())
    return DateColumn(day_first=parser.day_first, parts=tuple(p for p in _PARTS if p != "hour" or has_clock))


def to_days(cells: Column, day_first: bool | None) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Days since 1970, NaN where there is no date; and True where something else was in its place."""
    times, missing, unreadable = TimeParser(day_first=day_first).parse(cells)
    return np.where(missing | unreadable, np.nan, times / _NANOSECONDS_A_DAY), unreadable


def calendar_part(days: pa.Array, part: str) -> pa.Array:
    seconds = pc.round(pc.multiply(days, 86_400)).cast(pa.int64()).cast(pa.timestamp("s"))
    return _PARTS[part](seconds).cast(pa.float64())


def date_text(days: float) -> str:
    return str(np.datetime64(int(np.floor(days)), "D"))
