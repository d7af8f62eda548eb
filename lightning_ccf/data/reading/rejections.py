"""Rows that could not be used, and the share of them at which a run stops."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig

REJECTED_SCHEMA = pa.schema(
    [("file", pa.string()), ("line", pa.int64()), ("reason", pa.string()), ("text", pa.string())]
)
NO_USER = "no user"
STRAY_TIME = "stray time"
# A sound log has such rows too, so they do not count towards data.max_rejected_share.
ANONYMOUS = "anonymous user"
GIVEN_TWICE = "given twice"
IGNORED_EVENT = "ignored event type"
TOTAL_ROW = "row of totals"
REPEATED_HEADER = "repeated header"
HARMLESS_REASONS = (ANONYMOUS, GIVEN_TWICE, IGNORED_EVENT, TOTAL_ROW, REPEATED_HEADER)

_TEXT_LENGTH = 300
_KEYS_TO_CHECK = {
    "fields": "data.separator and data.skip_rows",
    "encoding": "data.encoding",
    NO_USER: 'data.user (if they are anonymous visitors, set data.anonymous_users="")',
    "no item": "data.item",
    "rating": "data.rating (`none` leaves ratings out)",
    "propensity": "data.propensity, which takes chances and no percentages (`none` leaves them out)",
    "randomized": "data.randomized, whose cells are true or false, 1 or 0, yes or no",
    STRAY_TIME: "those rows (if their times are right, set data.check_times=false)",
    " time": "data.time (`none` leaves times out), data.time_unit and data.time_format",
}


def rejected_rows(
    file: str, lines: Sequence[int] | np.ndarray, reason: str | list[str], texts: Sequence[str] | pa.Array
) -> pa.Table:
    text = pc.utf8_slice_codeunits(pc.utf8_rtrim(pa.array(texts, pa.string()), "\n"), 0, _TEXT_LENGTH)
    reasons = pa.repeat(reason, len(lines)) if isinstance(reason, str) else reason
    columns = [pa.repeat(file, len(lines)), pa.array(lines, pa.int64()), reasons, text]
    return pa.table(columns, schema=REJECTED_SCHEMA)


def in_line_order(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).sort_by("line") if tables else REJECTED_SCHEMA.empty_table()


def check_rejected_share(
    config: SourceConfig,
    kept: int,
    rejected_by_reason: Mapping[str, int],
    where: Location | None,
    examples: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Refuse an input with no usable row, or too many bad ones. `where` lists the rejected rows."""
    counts = {reason: count for reason, count in rejected_by_reason.items() if count}
    name = config.path or "The input"
    if not kept and not counts:
        raise InputError(f"{name} is empty: it has no rows. Check the path.")
    reasons = "; ".join(f"{counts[reason]:,} {reason}" for reason in sorted(counts, key=lambda r: -counts[r]))
    listed = f"They are listed in {where}." if where else "`lccf inspect` shows the first of them."
    if examples:
        listed = "For example, line {line} of {file}: {text!r}.".format_map(examples[0])
    commonest = max(counts, key=lambda reason: counts[reason], default="")
    listed += "".join(f" Check {keys}." for word, keys in _KEYS_TO_CHECK.items() if word in commonest)
    # Of an update, every row may have been delivered before.
    kept += counts.get(GIVEN_TWICE, 0)
    if not kept:
        raise InputError(f"{name} has no usable row ({reasons}). {listed}")
    bad = sum(count for reason, count in counts.items() if reason not in HARMLESS_REASONS)
    share = bad / (bad + kept)
    if share > config.max_rejected_share:
        raise InputError(
            f"{share:.1%} of the rows of {name} cannot be used ({reasons}). {listed}\n"
            f"Mend them, or raise data.max_rejected_share (now {config.max_rejected_share:g}) "
            "to go on without them."
        )
