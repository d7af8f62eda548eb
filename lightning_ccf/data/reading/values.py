"""From a column, as text or typed, to ids or numbers."""

import uuid
from typing import Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.data.reading.guess import Guess

Column: TypeAlias = pa.Array | pa.ChunkedArray

# In a column of numbers or times. Among ids only the empty text is missing: NA is Namibia.
MISSING_WORDS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
    "--",
    *"?-\u2013\u2014",
)
PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?$"

_PADDING = " \t\n\r\xa0\u2007\u202f\u3000\u200b\ufeff"
_WITH_POINT = r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?([eE][-+]?\d+)?$"
_WITH_COMMA = r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?$"
_RESPELLINGS = (
    (r"\x{2212}|^\x{2013}", "-"),
    (r"^'|\s*[$€£¥%]\s*", ""),
    (r"^\((.+)\)$", r"-\1"),
    (r"^([\d.,]+)-$", r"-\1"),
    (r"[ '\x{2019}](\d{3})\b", r"\1"),
    (r"(?i)^true$", "1"),
    (r"(?i)^false$", "0"),
)


class NumberStyle(Protocol):
    """A source's decimal mark, and the config that tells whether the user set it."""

    decimal: str | None
    config: SourceConfig


def plain(column: Column) -> pa.Array:
    """One array, without dictionary or extension type. A period becomes its start, and an interval text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_string_view(column.type):  # Polars' text, which few of Arrow's functions take
        return column.cast(pa.large_string())
    if _extension(column) == "pandas.period":
        return pa.array(column.to_pandas().dt.start_time)
    if _extension(column) == "pandas.interval":
        return pc.if_else(column.is_valid(), pa.array(map(str, column.to_pandas()), pa.string()), None)
    return column.storage if _extension(column) else column


def _extension(column: Column) -> str | None:
    return getattr(column.type, "extension_name", None)


def bytes_of(texts: pa.Array) -> np.ndarray:
    """The bytes of all the values, end to end."""
    if not len(texts):
        return np.empty(0, np.uint8)
    _, offsets, content = texts.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return np.frombuffer(content or b"", np.uint8)[start:stop]


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    if not len(texts):  # compiling a pattern takes longer than matching thousands of values
        return np.zeros(0, bool)
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def to_text(column: Column) -> pa.Array:
    """Without padding, and null where empty."""
    array = plain(column)
    try:
        texts = array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        texts = pa.array([_spelled(value) for value in array.to_pylist()], pa.string())
    content = bytes_of(texts)
    if len(content) and (content.min() <= ord(" ") or content.max() > 127):
        texts = pc.utf8_trim(texts, _PADDING)
    empty = pc.equal(pc.binary_length(texts), 0)
    return pc.if_else(empty, pa.scalar(None, pa.string()), texts) if empty.true_count else texts


def _spelled(value: object) -> str | None:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return None if value is None else str(value)


def to_ids(column: Column, decimal: str | None = None) -> pa.Array:
    """Ids as text, null when missing. `007` stays apart from `7`, and `123.0` is `123`."""
    array = plain(column)
    if pa.types.is_integer(array.type):
        return array.cast(pa.string())
    if pa.types.is_floating(array.type):
        return _float_ids(array)
    if array.type == pa.binary(16):
        return pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in array.to_pylist()], pa.string())
    texts = to_text(array)
    content = bytes_of(texts)
    if (
        any((content == ord(mark)).any() for mark in {".", decimal or "."})
        and pc.ends_with(texts, "0").true_count
    ):
        ending = r"(,0|\.0)" if decimal == "," else r"\.0+"
        texts = pc.replace_substring_regex(texts, rf"^(-?(?:0|[1-9]\d*)){ending}$", r"\1")
    return texts


def to_labels(column: Column, decimal: str | None) -> pa.Array:
    """A column that may hold categories or numbers, as text. A number gets a point for its decimal comma."""
    labels = to_ids(column, decimal)
    return pc.replace_substring_regex(labels, r"^([-+]?\d+),(\d+)$", r"\1.\2") if decimal == "," else labels


def canonical(ids: pa.Array) -> pa.Array:
    """Ids that look the same are the same: a no-break space is a space, and an accent joins its letter."""
    if bytes_of(ids).max(initial=0) < 128:
        return ids
    return pc.utf8_normalize(pc.replace_substring_regex(ids, "[\xa0\u2007\u202f]", " "), "NFC")


def _float_ids(array: pa.Array) -> pa.Array:
    numbers = array.to_numpy(zero_copy_only=False)
    missing = np.isnan(numbers)
    inexact = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    if inexact.any():
        raise InputError(
            f"An id is stored as the float {numbers[inexact][0]}, whose last digits are lost, so different "
            "ids may have become one. Export the column again as text or integers."
        )
    whole = pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing).cast(pa.string())
    fractional = ~missing & (numbers != np.floor(numbers))
    return pc.if_else(fractional, array.cast(pa.string()), whole) if fractional.any() else whole


def without_missing_words(texts: pa.Array) -> pa.Array:
    missing = pc.is_in(pc.ascii_lower(texts), pa.array(MISSING_WORDS))
    return pc.if_else(missing, pa.scalar(None, pa.string()), texts) if missing.true_count else texts


def to_numbers(column: Column, source: NumberStyle) -> tuple[np.ndarray, np.ndarray]:
    """Float64, NaN where there is no finite number; and True where there was something else in its place."""
    array = plain(column.cast(pa.int64()) if _extension(column) == "pandas.period" else column)
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        numbers = _floats(array)
        bad = np.isinf(numbers)
    else:
        texts = to_text(array)
        points_are_decimal = source.decimal != "," or pa.types.is_decimal(kind)
        try:
            if not points_are_decimal and (bytes_of(texts) == ord(".")).any():
                raise pa.ArrowInvalid
            pc.cast(texts[:64], pa.float64())  # a cast that fails is slow, so find out early
            numbers = _floats(texts)
            bad = np.isinf(numbers)
        except pa.ArrowInvalid:
            encoded = without_missing_words(texts).dictionary_encode()
            numbers = _floats(_parse(encoded.dictionary, source).take(encoded.indices))
            bad = encoded.is_valid().to_numpy(zero_copy_only=False) & ~np.isfinite(numbers)
    return np.where(bad, np.nan, numbers), bad


def _floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _respelled(texts: pa.Array) -> pa.Array:
    """Without currency signs, spaces between thousands, or an accountant's way with negatives."""
    unusual = pa.array(~matches(texts, r"^-?[\d.,]*$"))
    if not unusual.true_count:
        return texts
    changed = pc.utf8_normalize(texts.filter(unusual), "NFKC")
    for pattern, replacement in _RESPELLINGS:
        changed = pc.replace_substring_regex(changed, pattern, replacement)
    return pc.replace_with_mask(texts, unusual, changed)


def with_decimal_point(texts: pa.Array, decimal: str | None, is_set: bool) -> pa.Array:
    """Numbers as Python writes them, null for the rest. Unless the user set it, `decimal` settles only
    the values that can be read both ways."""
    texts = _respelled(texts)
    point, comma = matches(texts, _WITH_POINT), matches(texts, _WITH_COMMA)
    if decimal is None and (unsure := point & comma & matches(texts, ",")).any():
        raise InputError(
            f"In {texts[int(unsure.argmax())]} the comma may mark decimals or thousands. "
            "Set data.decimal=, for decimals, or data.decimal=. for thousands."
        )
    if decimal == ",":
        point &= ~comma & (not is_set)
    else:
        comma &= ~point & (not is_set)
    from_comma = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    texts = pc.if_else(comma, from_comma, pc.replace_substring(texts, ",", ""))
    return pc.if_else((point | comma) & matches(texts, PLAIN_NUMBER), texts, pa.scalar(None, pa.string()))


def _parse(texts: pa.Array, source: NumberStyle) -> pa.Array:
    numbers = with_decimal_point(texts, source.decimal, bool(source.config.decimal)).cast(pa.float64())
    return pc.if_else(pc.ends_with(texts, "%"), pc.divide(numbers, 100.0), numbers)


def guess_decimal(sample: pa.Table, separator: str | None) -> Guess | None:
    """None if nothing tells, or nothing depends on it."""
    votes, unsure = {".": 0, ",": 0}, None
    for column in sample.columns[:100]:
        if pa.types.is_string(column.type):
            texts = without_missing_words(to_text(column[:2000])).drop_null()
            texts = _respelled(texts) if matches(texts, "[.,]").any() else texts[:0]
            point, comma = matches(texts, _WITH_POINT), matches(texts, _WITH_COMMA)
            if 2 * (point | comma).sum() > len(texts):
                votes["."] += (point & ~comma).sum()
                votes[","] += (comma & ~point).sum()
                both = texts.filter(point & comma & matches(texts, "[.,]"))
                unsure = unsure or (both[0].as_py() if len(both) else None)
    if min(votes.values()) > 0.05 * max(votes.values()):
        return Guess(
            "data.decimal", "," if separator == ";" else ".", "both marks occur; this is the usual one"
        )
    if votes["."] != votes[","]:
        mark = max(votes, key=lambda mark: votes[mark])
        return Guess("data.decimal", mark, "the first numbers are written so")
    if unsure and "," in unsure:
        return Guess("data.decimal", ",", "as usual between semicolons") if separator == ";" else None
    return Guess("data.decimal", ".", f"{unsure} is taken for a fraction") if unsure else None
