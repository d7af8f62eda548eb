"""One small log, ways to save it, and ways to read it back."""

import csv
import io
import random

import pyarrow as pa

from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.events.reader import open_events

HEADER = ["user", "item", "rating", "time"]
_draw = random.Random(0)
ROWS = [
    [
        _draw.choice(["007", "7", "NA", "0", "Zoë", "9007199254740993"]),
        f"{_draw.randrange(30):04}",
        _draw.choice(["1", "2.5", "4", "4.5"]),
        str(1_700_000_000 + 86_400 * row + _draw.randrange(1000)),
    ]
    for row in range(40)
]
EVENTS = [
    {"user": user, "item": item, "liked": True, "time": int(time) * 10**9, "rating": float(rating)}
    for user, item, rating, time in ROWS
]


def as_text(rows, separator=",", end="\n", **options):
    if len(separator) > 1:
        return "".join(separator.join(row) + end for row in rows)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


CLEAN = as_text([HEADER, *ROWS])


def save(folder, content, name="log"):
    file = folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def opened(path, **keys):
    return open_events(EventConfig(path=str(path), **keys))


def read(path, **keys):
    """The events, and the line and reason of each rejected row."""
    log = opened(path, **keys)
    blocks = [block for part in log.parts for block in log.read(part)]
    rejected = pa.concat_tables(block.rejected for block in blocks).to_pylist()
    events = pa.concat_tables(block.events for block in blocks).to_pylist()
    return events, [(row["line"], row["reason"]) for row in rejected]


def column(path, name, **keys):
    events, rejected = read(path, **keys)
    assert not rejected
    return [event[name] for event in events]


def guesses(path, **keys):
    return {guess.key: guess.value for guess in opened(path, **keys).guesses}
