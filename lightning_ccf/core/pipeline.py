"""The making of batches as a series of steps, which Ray Data can run as separate operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_ccf.core.sampler import RowRange


@dataclass(frozen=True)
class DataStep:
    """Maps all pieces of one range of rows to new pieces: trees of dataclasses with NumPy arrays as leaves.

    A step that `holds_model` loads weights, and so runs on a pool of actors that stay alive. It may be given
    the pieces one at a time.
    """

    name: str
    function: Callable[[list[Any]], list[Any]]
    holds_model: bool = False


@dataclass(frozen=True)
class Pipeline:
    """The first step is given `[rows]`, and the last returns the batches. Calling it runs them all here."""

    steps: Sequence[DataStep]

    def __call__(self, rows: RowRange) -> list[Any]:
        pieces: list[Any] = [rows]
        for step in self.steps:
            pieces = step.function(pieces)
        return pieces
