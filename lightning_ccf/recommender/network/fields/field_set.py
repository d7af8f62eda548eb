"""The fields that one model reads, and the module that adds them to the vectors of events' items."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.registry import is_custom
from lightning_ccf.data.log.sequences import Sequences
from lightning_ccf.recommender.network.fields.base import EventField
from lightning_ccf.recommender.network.fields.registry import FIELDS

# Every event has it, and the backbone itself reads it: 1 for a like and -1 for a dislike.
SIGN = "sign"
Values = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class FieldSet:
    """A model's fields. `described` has each one's `kind` (its name in `backbone.fields`) and `state`."""

    described: Sequence[Mapping[str, Any]] = ()

    @classmethod
    def fit(cls, kinds: Sequence[str], events: Sequences) -> "FieldSet":
        """Fit those fields of these kinds that a sample of training events has."""
        kept = () if events.context is None else events.context.column_names
        for kind in kinds:
            if (column := FIELDS.load(kind).column) not in (None, *kept):
                raise InputError(
                    f"The event field {kind} reads the column {column}, which the prepared data lacks. "
                    f"Prepare it again with data.context={column}."
                )
        found = [(kind, field) for kind in kinds for field in FIELDS.load(kind).found_in(events)]
        # A column that a user's own field reads is not a context column as well.
        claimed = {field.column for kind, field in found if is_custom(kind) and field.column}
        found = [(kind, field) for kind, field in found if is_custom(kind) or field.column not in claimed]
        names = [SIGN, *(field.name for _, field in found)]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two event fields are named {min(repeated)!r}. Check backbone.fields.")
        return cls([{"kind": kind, "state": field.state} for kind, field in found])

    @cached_property
    def _fields(self) -> list[EventField]:
        return [FIELDS.load(each["kind"])(each["state"]) for each in self.described]

    def __iter__(self) -> Iterator[EventField]:
        return iter(self._fields)

    def added_to(self, events: Sequences) -> Sequences:
        """The events with `fields` filled in. Do this on whole histories, since a value may look back."""
        values = {SIGN: np.where(events.liked, np.float32(1), np.float32(-1))}
        columns = () if events.context is None else events.context.column_names
        for field in self:
            if field.column is None or field.column in columns:
                values[field.name] = np.asarray(field.values(events), field.dtype)
            else:
                values[field.name] = np.full(len(events.items), field.padding, field.dtype)
        return replace(events, fields=values)

    def windows(self, values: Values, index: NDArray[np.int64], real: NDArray[np.bool_]) -> Values:
        """Each field's values at `index`, and its padding where there is no `real` event."""
        paddings = {SIGN: 1, **{field.name: field.padding for field in self}}
        found = {name: np.full(index.shape, paddings[name], each.dtype) for name, each in values.items()}
        inside = index[real]
        for name, each in values.items():
            found[name][real] = each[inside]
        return found

    def after_edit(self, values: Values, sources: NDArray[np.int64], replaced: NDArray[np.bool_]) -> Values:
        """Carry values over to edited histories, whose events come from the positions `sources` [B, L]."""
        edited = {name: np.take_along_axis(each, sources, axis=1) for name, each in values.items()}
        for field in self:
            edited[field.name][replaced] = field.after_replacement(edited[field.name][replaced])
        return edited


class FieldEncoder(nn.ModuleList):
    """Holds the module of each field of a `FieldSet`."""

    def __init__(self, fields: FieldSet, dim: int) -> None:
        super().__init__(field.module(dim) for field in fields)
        self.set = fields
        self.names = [field.name for field in fields]

    def forward(self, vectors: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """Add each field's shift, for its values [...], to the item vectors [..., D]."""
        return sum(
            (module(vectors, values[name]) for name, module in zip(self.names, self, strict=True)), vectors
        )
