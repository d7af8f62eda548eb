"""One term of what a step minimises or logs."""

from typing import NamedTuple

from torch import Tensor


class Term(NamedTuple):
    """A sum over this rank's rows and their number. Without a weight it is logged but not minimised."""

    total: Tensor
    rows: Tensor | int
    weight: Tensor | float | None = None
