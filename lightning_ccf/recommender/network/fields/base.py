"""The base class of event fields. Storage, chunks, edits, the encoder, serving and export loop over them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from torch import nn

from lightning_ccf.data.log.sequences import Sequences


class EventField(ABC):
    """One number for each event, and a small module that makes a vector of it.

    `name` is the field's key in a batch. `column` is a column of the log that preparation must keep for it,
    which `values` finds as text in `events.context`. `padding` stands where there is no event, and where a
    history that is served lacks the column. `state` is what `fit` returned.
    """

    name: str
    column: str | None = None
    dtype: DTypeLike = np.float32
    padding: float = 0

    def __init__(self, state: Any = None) -> None:
        self.state = state

    @classmethod
    def fit(cls, events: Sequences) -> Any:
        """What the field learns from a sample of training events, as JSON. It is saved with the model."""
        return None

    @classmethod
    def found_in(cls, events: Sequences) -> Sequence[Self]:
        """The fields of this class that a log has: as a rule, one."""
        return [cls(cls.fit(events))]

    @abstractmethod
    def values(self, events: Sequences) -> ArrayLike:
        """One value for each event. It may read that event and the user's earlier ones, and no later one."""

    @abstractmethod
    def module(self, dim: int) -> nn.Module:
        """Build the module that maps item vectors [..., D] and values [...] to a shift of the vectors."""

    def after_replacement(self, values: NDArray[Any]) -> NDArray[Any]:
        """The values of events whose item an edit has replaced. By default they stay."""
        return values
