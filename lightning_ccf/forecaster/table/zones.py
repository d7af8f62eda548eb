"""Finds the time zone of a column of times, and gives the times as its clocks showed them."""

import re
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.data.events.dates import cut_zones
from lightning_ccf.data.events.time_guessing import zone_named_by
from lightning_ccf.data.events.times import TimeParser
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, plain, to_text

Times = NDArray[np.int64]

_MINUTE = 60 * 10**9
_MOST_SCANNED, _PROBES_A_BLOCK = 1_000_000, 200
# Of the many zones that keep the same hours, these are named first.
_WELL_KNOWN = """Europe/London Europe/Paris Europe/Athens America/New_York America/Chicago America/Denver
America/Los_Angeles Australia/Sydney Pacific/Auckland"""


def on_clocks_of(zone: str, times: Times) -> Times:
    if zone == "UTC":
        return times
    return pc.local_timestamp(pa.array(times, pa.timestamp("ns", zone))).cast(pa.int64()).to_numpy()


def without_zones(cells: Column) -> pa.Array:
    """Returns each time as its own clock showed it, with no zone."""
    array = plain(cells)
    if pa.types.is_timestamp(array.type):
        return pc.local_timestamp(array)
    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    return cut_zones(to_text(array)) if is_text else array


def names_a_zone(cells: Column, day_first: bool | None) -> NDArray[np.bool_]:
    (here, missing, unreadable), (there, *_) = (
        TimeParser(day_first=day_first, zone=zone).parse(cells) for zone in ("UTC", "Etc/GMT-9")
    )
    return (here == there) & ~missing & ~unreadable


def zone_of(source: Source, name: str, sample: Column, day_first: bool | None) -> str | None:
    """The zone that the column's type or text names, or else one that has all its offsets, if any."""
    if pa.types.is_timestamp(plain(sample).type):
        return zone_named_by(plain(sample))
    parser, found, named, rows = TimeParser(day_first=day_first), [], set(), 0
    # The first rows of a sorted file may all lie before the clocks change.
    for block in source.scan([name]):
        # Even strides could meet only one of several zones that take turns.
        probes = np.random.default_rng(0).permutation(len(block.table))[:_PROBES_A_BLOCK]
        cells = to_text(block.table[name].take(probes))
        cells = cells.filter(names_a_zone(cells, day_first))
        times, (shown, _, unreadable) = parser.parse(cells)[0], parser.parse(without_zones(cells))
        found.append(np.stack([times, shown])[:, ~unreadable])
        named |= set(re.findall(r"\[(.*?)\]", " ".join(cells.to_pylist())))
        if (rows := rows + len(block.table)) >= _MOST_SCANNED:
            break
    times, shown = np.concatenate(found, 1)
    known, offsets = zoneinfo.available_timezones(), np.unique((shown - times) // _MINUTE).tolist()
    if len(offsets) == 1 and not named & known:
        hours, minutes = divmod(abs(offsets[0]), 60)
        return f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else "UTC"
    places = sorted(zone for zone in known if "/" in zone)
    for zone in (*sorted(named & known), *_WELL_KNOWN.split(), *places):
        if (on_clocks_of(zone, times) == shown).all():
            return zone
    return None
