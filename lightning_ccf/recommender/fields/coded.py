"""The built-in fields. Each sorts events into a few levels, and each level moves the item's vector."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lightning_ccf.data.log.sequences import Sequences
from lightning_ccf.recommender.fields.base import EventField

_NUMBER_LEVELS = 12
_MOST_CATEGORIES = 255
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class _Levels(nn.Module):
    """`vector * scale[level] + shift[level]`, centred so that level 0, the unknown, is the average event."""

    shares: Tensor

    def __init__(self, shares: Sequence[float], dim: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.zeros(len(shares), 2 * dim))
        self.register_buffer("shares", torch.tensor(shares), persistent=False)

    def forward(self, vectors: Tensor, levels: Tensor) -> Tensor:
        rows = nn.functional.pad(self.rows - self.shares @ self.rows, (0, 0, 1, 0))
        scale, shift = rows.index_select(0, levels.flatten()).view(*levels.shape, 2, -1).unbind(-2)
        return torch.addcmul(shift, vectors, scale)


class _Coded(EventField):
    """`state` has `shares` of the levels, and either `edges` between numbers or `categories`."""

    dtype = np.int64

    @abstractmethod
    def raw(self, events: Sequences) -> NDArray[np.floating] | pa.Array | None:
        """Numbers with NaN for the unknown, or text; None where the events have no such thing."""

    @classmethod
    def found_in(cls, events: Sequences) -> Sequence[Self]:
        return cls({})._fitted(events)

    def _fitted(self, events: Sequences) -> list[Self]:
        """Nothing where the field cannot tell any two events apart."""
        raw = self.raw(events)
        if raw is None:
            return []
        state = {**self.state, **_levels_of(raw)}
        counts = np.bincount(type(self)(state).values(events))[1:]
        return [type(self)({**state, "shares": (counts / counts.sum()).tolist()})] if len(counts) > 1 else []

    def values(self, events: Sequences) -> NDArray[np.int64]:
        raw = self.raw(events)
        if raw is None:
            return np.zeros(len(events.items), np.int64)
        if "categories" in self.state:
            known = pa.array(self.state["categories"], pa.string())
            return np.asarray(pc.index_in(raw, known).fill_null(-1), np.int64) + 1
        numbers = _as_numbers(raw) if isinstance(raw, pa.Array) else raw
        return np.where(np.isnan(numbers), 0, np.searchsorted(self.state["edges"], numbers) + 1)

    def module(self, dim: int) -> nn.Module:
        return _Levels(self.state["shares"], dim)


class Rating(_Coded):
    """The rating itself, beside whether it is a like."""

    name = "rating"

    def raw(self, events: Sequences) -> NDArray[np.floating] | None:
        return events.ratings


class Gap(_Coded):
    """Seconds since the user's previous event. Within a basket it is 0."""

    name = "gap"

    def raw(self, events: Sequences) -> NDArray[np.floating] | None:
        if events.times is None:
            return None
        gaps = np.diff(events.times, prepend=events.times[:1]) / 1e9
        gaps[events.offsets[:-1][np.diff(events.offsets) > 0]] = np.nan
        return gaps


class Context(_Coded):
    """The event type, or a column that `data.context` names. There is one field for each."""

    def __init__(self, state: Any = None) -> None:
        super().__init__(state)
        self.column = state["column"]
        self.name = f"context:{self.column}"

    @classmethod
    def found_in(cls, events: Sequences) -> Sequence[Self]:
        columns = [] if events.context is None else events.context.column_names
        return [field for column in columns for field in cls({"column": column})._fitted(events)]

    def raw(self, events: Sequences) -> pa.Array | None:
        if events.context is None or self.column not in events.context.column_names:
            return None
        return events.context[self.column].combine_chunks()


def _levels_of(raw: NDArray[np.floating] | pa.Array) -> dict[str, list[Any]]:
    """Text is categories, unless it is all numbers and has too many distinct ones for that."""
    if isinstance(raw, pa.Array):
        counts = pa.Table.from_struct_array(raw.drop_null().value_counts())
        if len(counts) <= _MOST_CATEGORIES or np.isnan(_as_numbers(counts["values"].combine_chunks())).any():
            commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
            return {"categories": commonest[:_MOST_CATEGORIES].to_pylist()}
        raw = _as_numbers(raw)
    known = raw[~np.isnan(raw)]
    tops = np.unique(known)
    if len(tops) > _NUMBER_LEVELS:
        tops = np.unique(np.quantile(known, np.linspace(0, 1, _NUMBER_LEVELS + 1)[1:], method="lower"))
    return {"edges": tops[:-1].tolist()}


def _as_numbers(texts: pa.Array) -> NDArray[np.float64]:
    numeric = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    return numeric.cast(pa.float64()).to_numpy(zero_copy_only=False)
