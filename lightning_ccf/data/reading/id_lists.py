"""Lists of users or items: one id a line, or a column of any table."""

from collections.abc import Collection, Sequence
from typing import Literal

import pyarrow as pa

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.config import WHITESPACE, SourceConfig
from lightning_ccf.data.reading.names import USUAL_NAMES, folded, listing
from lightning_ccf.data.reading.rejections import HARMLESS_REASONS
from lightning_ccf.data.reading.source import Source, open_source
from lightning_ccf.data.reading.values import to_ids

_TITLE_LINES = 6
_WHOLE_LINES = SourceConfig(separator="\x1e", header=False, skip_rows=0)


def read_id_list(path: str, role: Literal["user", "item"]) -> pa.Array:
    """The ids in file order, repeats included. A line is a header only if it has a usual name."""
    ids = _read(path, role).drop_null()
    if not len(ids):
        raise InputError(f"{path} holds no {role} id. Write one a line.")
    return ids


def read_pairs(path: str) -> pa.Table:
    """The columns `user` and `item` of a table in which both have a usual name."""
    table = open_source(SourceConfig(), path)
    names = {role: _named(table, USUAL_NAMES[role], role) for role in ("user", "item")}
    if None in names.values():
        raise InputError(f"{path} needs the columns `user` and `item`. {table.describe_columns()}")
    return pa.table({role: _column(table, name) for role, name in names.items()})


def _named(table: Source, ranks: Sequence[Collection[str]], role: str) -> str | None:
    for names in ranks:
        found = [name for name in table.columns if folded(name) in names]
        if len(found) > 1:
            raise InputError(
                f"In {table.path}, any of these columns may be the {role}: {listing(found)}. Keep one."
            )
        if found:
            return found[0]
    return None


def _read(path: str, role: str) -> pa.Array:
    ranks = (*USUAL_NAMES[role], {"id", "ids", f"{role}s", f"{role}ids"})
    lines = open_source(_WHOLE_LINES, path)
    if not lines.has_names and len(lines.columns) == 1:
        top = next(lines.scan())
        for line, text in zip(top.lines[:_TITLE_LINES], top.table[0], strict=False):
            if any(
                folded(text.as_py()) in names
                for names in (ranks if line == top.lines[0] else [{role, f"{role}id"}])
            ):
                below = _WHOLE_LINES.model_copy(update={"header": True, "skip_rows": int(line) - 1})
                return _column(open_source(below, path))
    table = open_source(SourceConfig(), path)
    if name := _named(table, ranks, role):
        return _column(table, name)
    separator = next((guess.value for guess in table.guesses if guess.key == "data.separator"), None)
    if len(table.columns) == 1:
        # With a separator, the other column was empty or a pandas index.
        return _column(lines if separator in (None, WHITESPACE) else table)
    if separator == WHITESPACE or any(len(block.rejected) for block in table.scan()):
        return _column(lines)  # the ids themselves hold spaces or commas
    raise InputError(
        f"{path} has {len(table.columns)} columns, and none is named for the {role}. Write one id a line, "
        f"or put the header `{role}` above the ids."
    )


def _column(source: Source, name: str | None = None) -> pa.Array:
    ids = [pa.array([], pa.string())]
    for block in source.scan([name or source.columns[0]]):
        for row in block.rejected.to_pylist():
            if row["reason"] not in HARMLESS_REASONS:
                raise InputError("Line {line} of {file} cannot be read: {reason}. Mend it.".format_map(row))
        ids.append(to_ids(block.table[0], source.decimal))
    return pa.concat_arrays(ids)
