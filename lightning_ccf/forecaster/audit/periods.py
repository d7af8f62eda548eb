"""The months, or for times that are no dates the stretches, in which an audit follows calibration."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

_MOST_MONTHS, _STRETCHES = 36, 12


@dataclass(frozen=True)
class Periods:
    """Each period starts at one of `starts`. The first also takes anything earlier."""

    column: str
    starts: list[float]
    labels: list[str]

    @classmethod
    def of(cls, sample: pa.Table, column: str, is_date: bool) -> "Periods":
        times = sample[column].to_numpy()
        if not is_date:
            starts = np.unique(
                np.quantile(times, np.arange(_STRETCHES) / _STRETCHES, method="higher")
            ).tolist()
            return cls(column, starts, [f"from {start:.10g}" for start in starts])
        months = np.unique(np.floor(times).astype("datetime64[D]").astype("datetime64[M]"))
        labels = [str(month) for month in months[-_MOST_MONTHS:]]
        labels[0] = "up to " * (len(months) > _MOST_MONTHS) + labels[0]
        return cls(column, months[-_MOST_MONTHS:].astype("datetime64[D]").astype(float).tolist(), labels)

    def codes(self, table: pa.Table) -> Tensor:
        return torch.from_numpy(np.searchsorted(self.starts[1:], table[self.column].to_numpy(), side="right"))
