"""Checks of a log's ids on its first rows."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.values import matches, to_text

_NOBODY = r"(?i)^(null|none|nan|n/a|<na>|\\N|-1?|undefined|unknown|anonymous|guest)$"
_ROUNDED = r"^\d\.\d+[eE]\+\d+$"


def refuse_nested(columns: dict[str, str], sample: pa.Table) -> None:
    for role, name in columns.items():
        if pa.types.is_nested(sample[name].type):
            raise InputError(f"The {role} column, {name}, holds lists or records. Write one event a row.")


def doubtful_ids(config: EventConfig, columns: dict[str, str], sample: pa.Table) -> Iterator[Guess]:
    for role in ("user", "item"):
        if pa.types.is_floating(sample[columns[role]].type):
            continue
        ids = pc.unique(to_text(sample[columns[role]]))
        if len(rounded := ids.filter(matches(ids, _ROUNDED))):
            note = f"ids such as {rounded[0]} are read as they stand, but a spreadsheet may have rounded them"
            yield Guess(f"data.{role}", None, note)
        if role == "user" and not config.anonymous_users and len(odd := ids.filter(matches(ids, _NOBODY))):
            yield Guess(
                "data.anonymous_users",
                None,
                f"unset, so these are users like any other: {listing(odd.to_pylist())}",
            )
