"""Which split each row goes to: by a hash of its unit, or by its time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, uniform
from lightning_ccf.forecaster.table.keys import UNIT_KEY


@dataclass(frozen=True)
class Splitter:
    """A row's position up to the first border goes to training, up to the second to validation, else to test.

    The position is the value of the column `time`, or without one a uniform draw for the row's unit.
    """

    seed: int
    borders: tuple[float, float]
    time: str | None = None

    @classmethod
    def by_time(cls, times: NDArray[np.float64], time: str, shares: tuple[float, float]) -> "Splitter":
        """`times` is a sample of the column. Rows of one moment stay together."""
        first, second = np.quantile(times, shares, method="lower").tolist()
        return cls(0, (first, second if shares[1] < 1 else np.inf), time)

    def places(self, table: pa.Table) -> NDArray[np.int64]:
        if self.time:
            return np.searchsorted(self.borders, table[self.time].to_numpy())
        draws = uniform(derive_seed(self.seed, "split"), table[UNIT_KEY].to_numpy())
        return np.searchsorted(self.borders, draws)
