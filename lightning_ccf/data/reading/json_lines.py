"""JSON Lines. Every value becomes text, as in a CSV, so that ids keep their digits when types drift."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pajson

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.blocks import Block, Part
from lightning_ccf.data.reading.files import InputFile
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import distinct, folded
from lightning_ccf.data.reading.rejections import rejected_rows
from lightning_ccf.data.reading.text_file import Lines, TextFile

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
_SNIFFED_LINES = 1000
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


@dataclass(frozen=True)
class JsonLinesLayout:
    text: TextFile
    keys: tuple[str, ...]  # those of nested objects are joined by dots
    types: tuple[pa.DataType | None, ...]  # None where the first lines nest or mix types
    size: int
    guesses: tuple[Guess, ...]

    @property
    def file(self) -> InputFile:
        return self.text.file

    @property
    def names(self) -> Sequence[str]:
        return distinct(self.keys)

    @property
    def width(self) -> int:
        return len(self.keys)

    def parts(self) -> list[Part]:
        return self.text.parts(
            self, lambda: ((at, found.first + len(found)) for found, at in self.text.chunks())
        )

    def read(self, part: Part, positions: Sequence[int]) -> Iterator[Block]:
        for lines, _ in self.text.chunks(part.start, part.stop, part.first_line):
            yield self._read_uniform(lines, positions) or self._read_each(lines, positions)

    def _read_uniform(self, lines: Lines, positions: Sequence[int]) -> Block | None:
        """Arrow's parser, which is ten times faster but gives up at the first surprise."""
        if any(self.types[position] is None for position in positions):
            return None
        schema = pa.schema([(self.keys[position], self.types[position]) for position in positions])
        try:
            table = pajson.read_json(
                pa.BufferReader(lines.content),
                pajson.ReadOptions(use_threads=False, block_size=len(lines.content) + 1),
                pajson.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        if len(table) != len(lines) or not all(map(_is_faithful, table.columns)):
            return None
        texts = [_as_text(column) for column in table.columns]
        return Block(pa.table(texts, table.column_names), str(self.file), lines.first + np.arange(len(lines)))

    def _read_each(self, lines: Lines, positions: Sequence[int]) -> Block:
        keys = [self.keys[position] for position in positions]
        rows, kept, bad = [], [], {}
        for number, line in enumerate(lines.content.split(b"\n"), lines.first):
            if line.strip(b" \t[],"):
                try:
                    rows.append(_values(_object(line, _AS_WRITTEN), keys))
                    kept.append(number)
                except (ValueError, RecursionError):
                    bad[number] = line.decode(errors="replace")
        columns = [
            pa.array([row[at] for row in rows], pa.binary()).cast(pa.string()) for at in range(len(keys))
        ]
        rejected = rejected_rows(str(self.file), list(bad), "not a JSON object", list(bad.values()))
        return Block(pa.table(columns, keys), str(self.file), np.array(kept, np.int64), rejected)


def _is_faithful(column: pa.ChunkedArray) -> bool:
    # A gap may be a key in another spelling, and a huge float an integer that lost its last digits.
    if column.null_count:
        return False
    return not pa.types.is_floating(column.type) or pc.all(pc.less(pc.abs(column), 1e10)).as_py() is True


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string())


def _object(line: bytes, decoder: json.JSONDecoder) -> dict[str, Any]:
    parsed = decoder.decode(line.decode().strip(" \t\x1e[],"))
    if not isinstance(parsed, dict):
        raise ValueError("not an object")
    return parsed


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _values(record: dict[str, Any], keys: Sequence[str]) -> list[bytes]:
    if not all(key in record for key in keys):
        record = _flat(record)
    if not all(key in record for key in keys):
        respelled = {folded(key): value for key, value in record.items()}
        record = {key: record.get(key, respelled.get(folded(key))) for key in keys}
    values = (record[key] for key in keys)
    return [b"" if v is None else (v if isinstance(v, str) else json.dumps(v)).encode() for v in values]


def _has_key(text: TextFile, name: str) -> bool:
    key = re.compile(re.escape(f'"{name.rpartition(".")[2]}"'.encode()) + rb"\s*:")
    return any(key.search(lines.content) for lines, _ in text.chunks())


def sniff_json_lines(text: TextFile, head: Lines, size: int, guesses: list[Guess]) -> JsonLinesLayout:
    kinds: dict[str, set[type]] = {}
    spellings: dict[str, str] = {}
    decoder = json.JSONDecoder(strict=False)
    for line in head.content.split(b"\n")[:_SNIFFED_LINES]:
        try:
            record = _object(line, decoder)
            flat = _flat(record)
        except (ValueError, RecursionError):
            continue
        for key, value in flat.items():
            first = key if key in kinds else spellings.setdefault(folded(key), key)
            kinds.setdefault(key if first in flat else first, set()).add(
                type(value) if key in record else dict
            )
    if not kinds:
        raise InputError(
            f"{text.file} looks like JSON, but not one object a line. Save it as JSON Lines "
            "(pandas: orient='records', lines=True), CSV or Parquet."
        )
    for name in text.config.named_columns():
        if folded(name) not in spellings and not name.removeprefix("-").isdecimal() and _has_key(text, name):
            kinds[name] = set()
    found = [{float} if kind == {int, float} else kind for kind in kinds.values()]
    types = tuple(_ARROW_TYPES.get(next(iter(kind))) if len(kind) == 1 else None for kind in found)
    return JsonLinesLayout(text, tuple(kinds), types, size, tuple(guesses))
