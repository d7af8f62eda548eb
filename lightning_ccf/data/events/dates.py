"""Parses a column of dates, as people spell them, to nanoseconds since 1970.

`pandas.to_datetime` is not used. It reads no zone in brackets, swaps day and month against `dayfirst`
where a date fits only so, and is thirty times slower unless the whole column has one known spelling.
"""

import zoneinfo
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.data.reading.values import bytes_of, matches

NANOSECONDS = 10**9
DAY = 86_400 * NANOSECONDS
LAST_SECOND = 9_214_646_400  # the start of 2262, where nanoseconds outgrow 64 bits

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    **{
        name[:letters]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for letters in (3, 4, 9)
    },
    **{f"{number:0{digits}}": number for number in range(1, 13) for digits in (1, 2)},
}
# Abbreviations that mean one thing only; CST and IST do not.
_ZONE_HOURS = {
    "cet": 1,
    "cest": 2,
    "jst": 9,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_SECOND = r"(?P<second>\d{2})(?:[.,](?P<fraction>\d{1,9})\d*)?"
CLOCK = rf"(?P<hour>\d{{1,2}})[:.](?P<minute>\d{{2}})(?:[:.]{_SECOND})?(?:\s*(?P<half>[ap])\.?m\.?)?"
_ZONE = (
    rf"\s*(?P<zone>z|utc|gmt|{'|'.join(_ZONE_HOURS)})?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d{2}|\d)(?::?(?P<zone_minute>\d{2}))?)?"
    r"(?:\s*(?:utc|[\[(]\s*(?P<place>.*?)\s*[\])]))?"
)
_TIME = rf"(?:(?:t|[,:_]|,?\s+(?:at\s+)?){CLOCK}{_ZONE}|z|\s+utc)?"
_DAY, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d{2})"
_WORD = r"(?P<month>[a-z]{3,9})\.?"
EITHER_ORDER = rf"^{_WEEKDAY}(?P<day>\d{{1,2}})(?P<mark>[-/.]) ?(?P<month>\d{{1,2}})[-/.] ?{_YEAR}{_TIME}$"
COMPACT = (
    r"^(?P<year>(?:19|20)\d{2})(?P<month>\d{2})(?P<day>\d{2})"
    rf"(?:[t _-]?(?P<hour>\d{{2}}):?(?P<minute>\d{{2}})(?::?{_SECOND})?{_ZONE})?$"
)
_SPELLINGS = (
    rf"^{_WEEKDAY}(?P<year>\d{{4}})[-/.年] ?(?P<month>\d{{1,2}}|[a-z]{{3}})[-/.月] ?{_DAY}日?{_TIME}$",
    EITHER_ORDER,
    rf"^{_WEEKDAY}{_DAY}[-/. ]*{_WORD}[-/, ]*{_YEAR}{_TIME}$",
    rf"^{_WEEKDAY}{_WORD}[-/ ]+{_DAY}[-/, ]+{_YEAR}{_TIME}$",
    rf"^{_WEEKDAY}{_WORD}\s+{_DAY}\s+{CLOCK}{_ZONE}\s+(?P<year>\d{{4}})$",
    COMPACT,
    r"^(?P<year>(?:19|20)\d{2})-(?P<month>\d{2})$",
)
# A clock, any zone, and the year that may follow. The zone has five groups, so the year is the seventh.
_ZONED = rf"(?i)(\d:\d\d(?:[.,]\d+)?(?:\s*[ap]\.?m\.?)?|t\d{{4,6}})(?:\s*[a-z]{{2,3}}t)?{_ZONE}(\s\d{{4}})?$"


def cut_zones(texts: pa.Array) -> pa.Array:
    """Removes the zone from each time that names one."""
    return pc.replace_substring_regex(texts, _ZONED, r"\1\7")


def folded_dates(texts: pa.Array) -> pa.Array:
    is_ascii = bytes_of(texts).max(initial=0) < 128
    return pc.ascii_lower(texts if is_ascii else pc.utf8_normalize(texts, "NFKC"))


def parse_dates(texts: pa.Array, day_first: bool | None, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nanoseconds and a mask of the valid ones. 01/02/2024 is valid only with `day_first` set."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    distinct = folded_dates(encoded.dictionary)
    times, valid = np.zeros(len(distinct), np.int64), np.zeros(len(distinct), bool)
    waiting = np.arange(len(distinct))
    for spelling in _SPELLINGS:
        fits = matches(distinct.take(waiting), spelling)
        if fits.any():
            rows, waiting = waiting[fits], waiting[~fits]
            found = pc.extract_regex(distinct.take(rows), spelling)
            fields = {field.name: found.field(field.name) for field in found.type}
            times[rows], valid[rows] = _assemble(fields, day_first, zone)
    rows = encoded.indices.to_numpy()
    return times[rows], valid[rows]


def _looked_up(texts: pa.Array, table: dict[str, int]) -> np.ndarray:
    found = pc.index_in(texts, pa.array(list(table))).fill_null(len(table)).to_numpy()
    return np.array([*table.values(), 0])[found]


def _assemble(
    fields: dict[str, pa.Array], day_first: bool | None, zone: str
) -> tuple[np.ndarray, np.ndarray]:
    nothing = pa.repeat("", len(fields["year"]))

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(fields.get(name, nothing), 1, "0").cast(pa.int64()).to_numpy()

    def holds(name: str, text: str) -> np.ndarray:
        return pc.equal(fields.get(name, nothing), text).to_numpy(zero_copy_only=False)

    year, day = number("year"), number("day") + ("day" not in fields)
    year = year + np.where(year < 69, 2000, 1900) * (pc.binary_length(fields["year"]).to_numpy() == 2)
    month = number("month") if "mark" in fields else _looked_up(fields["month"], _MONTHS)
    valid = np.ones(len(year), bool)
    if "mark" in fields and not day_first:
        valid = (day == month) | (day_first is not None)
        day, month = month, day
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first_day, next_first_day = (
        start.astype("datetime64[D]").astype(np.int64) for start in (months, months + 1)
    )
    valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_first_day - first_day)

    hour, minute, second = number("hour"), number("minute"), number("second")
    of_twelve = ~holds("half", "")
    valid &= (minute < 60) & (second <= 60) & (hour * 3600 + minute * 60 + second <= 86_400)
    valid &= ~of_twelve | (hour <= 12)
    hour = np.where(of_twelve, hour % 12 + 12 * holds("half", "p"), hour)
    offset = (number("zone_hour") * 60 + number("zone_minute")) * np.where(holds("sign", "-"), -60, 60)
    valid &= (np.abs(offset) <= 18 * 3600) & (number("zone_minute") < 60)
    offset += 3600 * _looked_up(fields.get("zone", nothing), _ZONE_HOURS)

    seconds = (first_day + day - 1) * 86_400 + hour * 3600 + minute * 60 + second - offset
    valid &= np.abs(seconds) < LAST_SECOND
    fraction = pc.utf8_rpad(fields.get("fraction", nothing), 9, "0").cast(pa.int64()).to_numpy()
    times = np.where(valid, seconds, 0) * NANOSECONDS + fraction
    is_local = holds("zone", "") & holds("sign", "")
    for place in pc.unique(fields.get("place", nothing).filter(is_local)).to_pylist():
        rows = is_local & (holds("place", place))
        if named := _zones().get(place) if place else zone:
            times[rows] = from_local(times[rows], named)
        valid[rows] &= bool(named)
    return times, valid


@cache
def _zones() -> dict[str, str]:
    """Maps each name that may stand in brackets after a time, in lower case, to its zone."""
    hours = {"z": 0, "utc": 0, "gmt": 0, **_ZONE_HOURS}
    hours |= {
        f"{base}{n:{form}}{end}": n
        for n in range(-12, 15)
        for base in ("utc", "gmt")
        for form, end in (("+", ""), ("+03", ":00"))
    }
    named = {name.lower(): name for name in zoneinfo.available_timezones() if "/" in name}
    return named | {name: f"{offset:+03}:00" for name, offset in hours.items()}


def from_local(times: np.ndarray, zone: str) -> np.ndarray:
    """Converts the zone's local times to UTC. The hour that autumn repeats is taken as its first."""
    if zone == "UTC":
        return times
    local = pa.array(times, pa.timestamp("ns"))
    return (
        pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
        .cast(pa.int64())
        .to_numpy()
    )
