"""Dates as features: days since 1970, and the parts of the calendar that seasons and habits follow.

Days are counted on the clocks of the column's own zone, so that noon is hour 12 there in any season.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.events.time_guessing import guess_time_parser, holds_dates
from lightning_ccf.data.events.times import TimeParser
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, matches, plain, to_text, without_missing_words
from lightning_ccf.forecaster.config import TableConfig
from lightning_ccf.forecaster.table.names import words_of
from lightning_ccf.forecaster.table.profile import DateColumn
from lightning_ccf.forecaster.table.zones import names_a_zone, on_clocks_of, without_zones, zone_of

_PARTS = {"month": pc.month, "day of month": pc.day, "weekday": pc.day_of_week, "hour": pc.hour}
# Excel's numbers for the first days of 1910, 1970 and 2100.
_EXCEL_FIRST, _EXCEL_1970, _EXCEL_LAST = 3654, 25_569, 73_051
_DATE_WORDS = {"date", "datum", "fecha", "datetime", "timestamp", "dob", "birthdate", "birthday"}
# A quantity's name may end so too, and therefore all values must lie in these days: from 1990 to 2049.
_DATE_ENDINGS = (
    r"\w*date|\w+ed|at|on|dt|day|week|month|period|time|when|start|end|since|due|expiry|signup|sold"
)
_OF_QUANTITIES = "per amount total sum salary income wage price cost value balance revenue sales units speed"
_RECENT_DAYS = (7305, 29_220)
# A silence is so many usual gaps long, and this share of the range. At most `_STRAY_SHARE` lie beyond one.
_SILENCE, _SILENT_SHARE, _STRAY_SHARE = 10, 0.05, 0.005


def is_date_column(name: str, sample: Column, holds_text: bool, is_time: bool) -> bool:
    """Numbers are dates only in `data.time`, or under a name that says so."""
    words = words_of(name)
    # `paid_to_date` may be a sum or a day, so its name is only a hint.
    is_named = bool(_DATE_WORDS & {*words}) and words[-2:] != ["to", "date"]
    is_quantity = bool({*words} & {*_OF_QUANTITIES.split()})
    is_hinted = is_time or (bool(re.fullmatch(_DATE_ENDINGS, words[-1])) and not is_quantity)
    # A period is numbered, whatever its name.
    is_period = pa.types.is_temporal(plain(sample).type) and not holds_text
    if is_period or not (holds_text or is_named or is_hinted):
        return False
    days = _excel_days(sample)
    spelled = without_missing_words(to_text(sample)).filter(np.isnan(days)).drop_null()
    days = days[~np.isnan(days)]
    if len(spelled):
        return holds_dates(spelled) and (is_named or is_hinted or len(spelled) >= len(days))
    is_recent = ((days >= _RECENT_DAYS[0]) & (days < _RECENT_DAYS[1])).all()
    return bool(len(days) and (is_named or (is_hinted and is_recent)))


def describe_dates(source: Source, name: str, sample: Column, config: TableConfig) -> DateColumn:
    day_first = guess_time_parser(source, EventConfig(day_first=config.day_first), name, sample)[0].day_first
    zoned = bool(names_a_zone(sample, day_first).any())
    zone = config.time_zone or (zone_of(source, name, sample, day_first) if zoned else None)
    date = DateColumn(day_first=day_first, parts=(), zone=zone, mixes_zones=zoned and zone is None)
    has_clock = bool((to_days(sample, date)[0] % 1 > 0).any())
    return date.model_copy(update={"parts": tuple(p for p in _PARTS if p != "hour" or has_clock)})


def to_days(cells: Column, date: DateColumn) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Days since 1970, NaN where there is no date; and True where something else was in its place."""
    if date.zone is None and not date.mixes_zones:
        cells = without_zones(cells)
    zone, numbered = date.zone or "UTC", _excel_days(cells)
    times, missing, unreadable = TimeParser(day_first=date.day_first, zone=zone).parse(cells)
    days = np.where(missing | unreadable, np.nan, on_clocks_of(zone, times) / DAY)
    return np.where(np.isnan(numbered), days, numbered), unreadable & np.isnan(numbered)


def zone_in_doubt(cells: Column, date: DateColumn, days: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The times that cannot be set beside the training rows', since only one of the two names a zone."""
    if date.zone or "hour" not in date.parts:
        return np.zeros(len(cells), bool)
    return (names_a_zone(cells, date.day_first) != date.mixes_zones) & ~np.isnan(days)


def _excel_days(cells: Column) -> NDArray[np.float64]:
    """Days since 1970 where a cell holds a day number of Excel's, and NaN elsewhere."""
    days = np.full(len(cells), np.nan)
    if not pa.types.is_temporal(plain(cells).type):
        texts = to_text(cells)
        is_number = matches(texts, r"^\d{4,5}([.,]\d+)?$")
        days[is_number] = pc.replace_substring(texts.filter(is_number), ",", ".").cast(pa.float64())
    return np.where((days >= _EXCEL_FIRST) & (days < _EXCEL_LAST), days - _EXCEL_1970, np.nan)


def calendar_part(days: pa.Array, part: str) -> pa.Array:
    seconds = pc.round(pc.multiply(days, 86_400)).cast(pa.int64()).cast(pa.timestamp("s"))
    return _PARTS[part](seconds).cast(pa.float64())


def date_text(days: float) -> str:
    return str(np.datetime64(int(np.floor(days)), "D"))


def without_strays(times: NDArray[np.float64]) -> tuple[float, float]:
    """The first and the last time. A few beyond a long silence, such as mistyped years, do not count."""
    moments, (low, high) = (
        np.unique(times),
        np.quantile(times, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest"),
    )
    gaps = np.diff(moments)
    inside = (moments[:-1] >= low) & (moments[1:] <= high)
    is_silence = gaps > max(
        _SILENCE * np.median(gaps[inside]) if inside.any() else np.inf, (high - low) * _SILENT_SHARE
    )
    first = moments[1:][is_silence & (moments[1:] <= low)].max(initial=moments[0])
    return float(first), float(moments[:-1][is_silence & (moments[:-1] >= high)].min(initial=moments[-1]))
