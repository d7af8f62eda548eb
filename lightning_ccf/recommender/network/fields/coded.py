"""The built-in fields. Each sorts events into a few levels, and each level moves the item's vector."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lightning_ccf.data.features import Raw, fit_levels, levels_of
from lightning_ccf.data.log.sequences import Sequences
from lightning_ccf.recommender.network.fields.base import EventField

_MOST_CATEGORIES = 255


class _Levels(nn.Module):
    """Maps an event to `vector * scale[level] + shift[level]`. Level 0, the unknown, is the average event."""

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
    """A field of levels. Its `state` has their `shares`, and `edges` between numbers or else `categories`."""

    dtype = np.int64

    @abstractmethod
    def raw(self, events: Sequences) -> Raw | None:
        """Return the values to sort into levels, or None if the events lack them."""

    @classmethod
    def found_in(cls, events: Sequences) -> Sequence[Self]:
        return cls({})._fitted(events)

    def _fitted(self, events: Sequences) -> list[Self]:
        """Fit the levels. Return the fitted field, or no field if it would tell no two events apart."""
        raw = self.raw(events)
        if raw is None:
            return []
        state = {**self.state, **fit_levels(raw, _MOST_CATEGORIES, _MOST_CATEGORIES)}
        counts = np.bincount(type(self)(state).values(events))[1:]
        return [type(self)({**state, "shares": (counts / counts.sum()).tolist()})] if len(counts) > 1 else []

    def values(self, events: Sequences) -> NDArray[np.int64]:
        raw = self.raw(events)
        return np.zeros(len(events.items), np.int64) if raw is None else levels_of(raw, self.state)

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
