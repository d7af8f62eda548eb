"""A table of item attributes as a matrix. Kinds, scales and categories are fitted on trained items only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.features import category_places, common_categories, holds_text
from lightning_ccf.data.log.side_tables import SideTable
from lightning_ccf.data.log.vocabulary import Vocabulary
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.data.reading.values import PLAIN_NUMBER, matches, plain, to_ids, to_numbers, to_text

NOT_IN_TABLE = "(not in the table)"
MOST_CATEGORIES = 64
_MOST_CODES = 4096
_MOST_CODES_OF_AN_ITEM = 32
TITLE_NAMES = ("title", "movietitle", "productname", "itemname", "name", "description")
CATEGORY_SEPARATOR = "|"
# A column with more than one other value to twenty numbers holds categories.
_STRAY_SHARE = 1 / 21
# An outlier among items that training never saw must not swamp their scores.
_MOST_DEVIATIONS = 10

Features = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class EncodedItems:
    """Tables with a row for each featured item, and notes on how each column was read.

    `codes` has a column for each slot, which holds a number from 1 to `code_count`, or 0. `attributes` is
    `id` and the table's own columns as text, for filters and titles.
    """

    features: pa.Table
    codes: pa.Table
    code_count: int
    attributes: pa.Table
    notes: list[str]


@dataclass(frozen=True)
class ItemTable:
    table: SideTable
    ids: pa.Array
    columns: dict[str, pa.Array]

    @classmethod
    def read(cls, table: SideTable) -> "ItemTable":
        blocks = [block for block in table.read(range(len(table.source.parts))) if len(block[0])]
        if not blocks:
            raise table.unrelated("items in training")
        ids = pa.concat_arrays([ids for ids, _ in blocks])
        if len(pc.unique(ids)) < len(ids):
            raise table.repeated(ids)
        columns: dict[str, Any] = {}
        for name in table.names:
            pieces = [plain(others[name]) for _, others in blocks]
            if len({piece.type for piece in pieces}) > 1:
                pieces = [to_text(piece) for piece in pieces]
            columns.update(_flattened(table, name, pa.concat_arrays(pieces)))
        return cls(table, ids, columns)

    def encoded(self, vocabulary: Vocabulary) -> EncodedItems:
        trained, key = vocabulary.trained, self.table.key
        rows = pc.index_in(vocabulary.items["id"][: vocabulary.featured].combine_chunks(), self.ids)
        if rows.null_count == trained:
            raise self.table.unrelated("items in training")
        absent = np.asarray(rows.is_null())
        features: Features = {}
        kinds: dict[str, list[str]] = {}
        codes, attributes = (
            _Codes(len(rows), trained),
            {"(id)": vocabulary.items["id"][: vocabulary.featured]},
        )
        for name, column in self.columns.items():
            values = column.take(rows)
            numbers, stray = to_numbers(values, self.table.source)
            fitted = numbers[:trained]
            if np.isfinite(fitted).any() and not holds_text(fitted, stray[:trained], _STRAY_SHARE):
                made, kind = _standardised(name, numbers, trained, absent), "numbers"
                kind += ", with other values as missing" if stray.any() else ""
                are_whole = not np.nan_to_num(fitted % 1).any()
                coded = codes.add(to_ids(values), 0) if made and are_whole else 0
                kind += ", and as codes" if coded else ""
            else:
                made, kind = _indicators(name, to_text(values), trained)
                coded = codes.add(to_text(values), MOST_CATEGORIES)
                kind += f", and {coded:,} rarer ones as codes" if coded else ""
            if name in self.table.names:
                attributes[name] = _as_attribute(values, numbers if kind.startswith("numbers") else None)
            if not made and name == title_column(self.table.names):
                kinds["a label, which is only shown"] = [name]
                continue
            kinds.setdefault(
                kind if made else "nothing, since they do not tell trained items apart", []
            ).append(name)
            features |= made
        notes = [f"{key}: {listing(names, 8)} read as {kind}." for kind, names in kinds.items()]
        if not features and not title_column(self.table.names):
            raise InputError(f"{notes[0]} Give columns of numbers or of shared categories, or unset {key}.")
        if rows.null_count:
            notes.append(
                f"{key} lacks {rows.null_count:,} of the {trained:,} trained items; they are flagged."
            )
        matrix = pa.table(features | {NOT_IN_TABLE: absent.astype(np.float32)})
        return EncodedItems(matrix, codes.table(), codes.count, pa.table(attributes), notes)


def _as_attribute(values: pa.Array, numbers: NDArray[np.float64] | None) -> pa.Array:
    """As text. A number such as `$1,200` or `3,5` is spelled plainly, since only here is its style known."""
    texts = to_ids(values)
    if numbers is None or pa.types.is_boolean(values.type):
        return texts
    is_styled = np.isfinite(numbers) & ~matches(texts, PLAIN_NUMBER) & matches(texts, r"\d")
    return pc.if_else(is_styled, pa.array(numbers).cast(pa.string()), texts)


def title_column(names: Sequence[str]) -> str | None:
    """The column that tells a reader what an item is."""
    return next((name for word in TITLE_NAMES for name in names if folded(name) == word), None)


class _Codes:
    """Numbers for the categories that at least two trained items share, counted on from column to column."""

    def __init__(self, items: int, trained: int) -> None:
        self.count, self._items, self._trained = 0, items, trained
        self._pairs = [np.zeros((2, 0), np.int64)]

    def add(self, texts: pa.Array, skipped: int) -> int:
        """Number the column's categories after its `skipped` commonest, and return how many there are."""
        item, labels = labels_of(texts)
        kept = common_categories(labels.filter(item < self._trained), skipped + _MOST_CODES, 2)[skipped:]
        # Two values are a flag, which the column's number says already.
        if len(kept) <= (0 if skipped else 2):
            return 0
        places = category_places(labels, kept)
        self._pairs.append(np.stack([item, self.count + 1 + places])[:, places >= 0])
        self.count += len(kept)
        return len(kept)

    def table(self) -> pa.Table:
        pairs = np.concatenate(self._pairs, axis=1)
        item, code = pairs[:, np.argsort(pairs[0], kind="stable")]
        slot = np.arange(len(item)) - np.searchsorted(item, item)
        kept = slot < _MOST_CODES_OF_AN_ITEM
        matrix = np.zeros((slot[kept].max(initial=-1) + 1, self._items), np.int32)
        matrix[slot[kept], item[kept]] = code[kept]
        return pa.table({str(number): column for number, column in enumerate(matrix)})


def labels_of(texts: pa.Array) -> tuple[NDArray[np.int64], pa.Array]:
    """Every category that the cells name, and the row that each belongs to."""
    lists = pc.split_pattern(texts, CATEGORY_SEPARATOR)
    return np.asarray(pc.list_parent_indices(lists)), to_text(pc.list_flatten(lists))


def _flattened(table: SideTable, name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """A list of texts is several categories, and a list of numbers is a vector."""
    if not isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        yield name, column
    elif not (pa.types.is_floating(kind := column.type.value_type) or pa.types.is_integer(kind)):
        yield name, pc.binary_join(column.cast(pa.list_(pa.string())), CATEGORY_SEPARATOR)
    elif len(widths := pc.unique(pc.list_value_length(column)).drop_null()) > 1:
        raise InputError(f"{table.key}: the vectors in {name} differ in length. Give them one length.")
    else:
        for position in range(max(widths.to_pylist(), default=0)):
            yield f"{name}[{position}]", pc.list_element(column, position)


def _standardised(
    name: str, numbers: NDArray[np.float64], trained: int, absent: NDArray[np.bool_]
) -> Features:
    features, fitted = {}, numbers[:trained][~np.isnan(numbers[:trained])]
    if fitted.min() < fitted.max():
        deviations = np.clip((numbers - fitted.mean()) / fitted.std(), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        features[name] = np.nan_to_num(deviations.astype(np.float32))
    if (gaps := np.isnan(numbers) & ~absent)[:trained].any():
        features[f"{name} (missing)"] = gaps.astype(np.float32)
    return features


def _indicators(name: str, texts: pa.Array, trained: int) -> tuple[Features, str]:
    """One for each of the commonest categories that at least two trained items have."""
    item, labels = labels_of(texts)
    fitted = labels.filter(item < trained)
    kept, distinct = common_categories(fitted, MOST_CATEGORIES, 2), pc.count_distinct(fitted).as_py()
    category = category_places(labels, kept)
    matrix = np.zeros((len(kept), len(texts)), np.float32)
    matrix[category[category >= 0], item[category >= 0]] = 1
    kind = "categories"
    if len(labels) > len(texts) - texts.null_count:
        kind += f", several to an item, between {CATEGORY_SEPARATOR}"
    if len(kept) < distinct:
        kind += f" (the commonest {len(kept)} of {distinct:,})"
    return {f"{name}={label}": row for label, row in zip(kept, matrix, strict=True)}, kind
