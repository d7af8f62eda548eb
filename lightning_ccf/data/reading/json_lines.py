"""JSON Lines. Every value becomes text, as in a CSV, so that ids keep their digits when types drift."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pajson

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Block, Layout, Part
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import USUAL_NAMES, distinct, folded
from lightning_ccf.data.reading.rejections import rejected_rows
from lightning_ccf.data.reading.text import NOT_TEXT, TextFile, not_json_lines
from lightning_ccf.data.reading.values import bytes_of, matches

_SNIFFED_LINES = 1000
_ARROW_TYPES = (({int}, pa.int64()), ({int, float}, pa.float64()), ({str}, pa.string()), ({bool}, pa.bool_()))
_TYPED = json.JSONDecoder(strict=False)
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


@dataclass(frozen=True)
class JsonLinesLayout(Layout):
    text: TextFile
    types: dict[str, pa.DataType | None]  # by key; None where the first lines nest or mix types

    def parts(self) -> list[Part]:
        return self.text.parts(self)

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        keys = [list(self.types)[position] for position in positions]
        for first, lines in self.text.chunks(part):
            self._refuse_late_roles(first, lines)
            yield self._read_uniform(first, lines, keys) or self._read_each(first, lines, keys)

    def _refuse_late_roles(self, first: int, lines: pa.Array) -> None:
        """The first lines settled the columns, and a log must not lose its times or ratings by that."""
        config, known = self.file.config, {folded(key.rpartition(".")[2]) for key in self.types}
        for role in ("time", "rating", "event"):
            names = USUAL_NAMES[role][0] | ({"date", "createdat"} if role == "time" else set())
            if hasattr(config, "item") and getattr(config, role) is None and not known & names:
                key = rf'(?i)[{{,]\s*"(?P<key>{"|".join("[_ -]?".join(name) for name in names)})"\s*:'
                if len(late := np.flatnonzero(matches(lines, key))):
                    name = pc.extract_regex(lines[late[0]], key)["key"]
                    raise InputError(
                        f"The key {name} first appears in line {first + late[0]} of {self.file}. "
                        f"Set data.{role}={name} to read it, or data.{role}=none."
                    )

    def _read_uniform(self, first: int, lines: pa.Array, keys: list[str]) -> Block | None:
        """Arrow's parser, which is ten times faster but gives up at the first surprise."""
        if any(self.types[key] is None for key in keys):
            return None
        content, schema = pa.py_buffer(bytes_of(lines)), pa.schema([(key, self.types[key]) for key in keys])
        with suppress(pa.ArrowInvalid):
            table = pajson.read_json(
                pa.BufferReader(content),
                pajson.ReadOptions(use_threads=False, block_size=len(content) + 1),
                pajson.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            if len(table) == len(lines) and all(map(_is_faithful, table.columns)):
                texts = pa.table([column.cast(pa.string()) for column in table.columns], keys)
                return Block(texts, str(self.file), first + np.arange(len(lines)))
        return None

    def _read_each(self, first: int, lines: pa.Array, keys: list[str]) -> Block:
        rows, bad = {}, {}
        for number, line in enumerate(lines.to_pylist(), first):
            if (record := _object(line, _AS_WRITTEN)) is not None:
                rows[number] = _values(record, keys)
            elif line.strip(" \t\n[],"):
                bad[number] = line.replace(NOT_TEXT, "\ufffd")
        columns = [pa.array([row[at] for row in rows.values()], pa.string()) for at in range(len(keys))]
        rejected = rejected_rows(str(self.file), list(bad), "not a JSON object", list(bad.values()))
        return Block(pa.table(columns, keys), str(self.file), np.array(list(rows), np.int64), rejected)


def _is_faithful(column: pa.ChunkedArray) -> bool:
    # A gap may be a key in another spelling, and a huge float an integer that lost its last digits.
    is_exact = not pa.types.is_floating(column.type) or pc.all(pc.less(pc.abs(column), 1e10)).as_py()
    return bool(is_exact and not column.null_count)


def _object(line: str, decoder: json.JSONDecoder) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        parsed = decoder.decode(line.strip(" \t\n\x1e[],"))
        if "\\ud" in line or "\\uD" in line:  # half of a surrogate pair is no text
            json.dumps(parsed, ensure_ascii=False).encode()
        return parsed if isinstance(parsed, dict) and NOT_TEXT not in line else None
    return None


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The keys of nested objects are joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _values(record: dict[str, Any], keys: Sequence[str]) -> list[str]:
    if not all(key in record for key in keys):
        record = _flat(record)
    if not all(key in record for key in keys):
        respelled = {folded(key): value for key, value in record.items()}
        record = {key: record.get(key, respelled.get(folded(key))) for key in keys}
    return ["" if v is None else v if isinstance(v, str) else json.dumps(v) for v in map(record.get, keys)]


def _has_key(text: TextFile, name: str) -> bool:
    key = rf'"\Q{name.rpartition(".")[2]}\E"\s*:'
    return any(pc.match_substring_regex(lines, key).true_count for _, lines in text.chunks())


def sniff_json_lines(text: TextFile, head: list[str], size: int, guesses: list[Guess]) -> JsonLinesLayout:
    kinds: dict[str, set[type]] = {}
    spellings: dict[str, str] = {}
    for record in filter(None, (_object(line, _TYPED) for line in head[:_SNIFFED_LINES])):
        for key, value in (flat := _flat(record)).items():
            first = key if key in kinds else spellings.setdefault(folded(key), key)
            kinds.setdefault(key if first in flat else first, set()).add(
                type(value) if key in record else dict
            )
    if not kinds:
        raise not_json_lines(text.file)
    for name in text.file.config.named_columns():
        if folded(name) not in spellings and not name.removeprefix("-").isdecimal() and _has_key(text, name):
            kinds[name] = {dict}
    types = {key: next((to for of, to in _ARROW_TYPES if found <= of), None) for key, found in kinds.items()}
    return JsonLinesLayout(text.file, distinct(list(types)), len(types), size, guesses, text, types)
