"""Typed rows as tensors. A model reads nothing else, so Python and its ONNX graph run the same code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import torch
from torch import Tensor

from lightning_ccf.forecaster.table.bulk import numbers_of
from lightning_ccf.forecaster.table.groups import Grouping, SearchedColumns
from lightning_ccf.forecaster.table.profile import FARTHEST, Profile


@dataclass(frozen=True)
class Cells:
    """`numbers` (NaN for a gap) and `codes` are `[rows, columns]`. The dicts give each column's place."""

    profile: Profile
    numbers: Tensor
    codes: Tensor
    numeric: dict[str, int]
    categorical: dict[str, int]

    @classmethod
    def of(cls, profile: Profile, table: pa.Table) -> "Cells":
        columns, present = profile.columns, set(table.column_names)
        numeric = [
            name
            for name in dict.fromkeys([*columns.numeric, *columns.carried, columns.exposure])
            if name is not None and name in present
        ]
        categorical = [name for name in profile.categories if name in present]
        numbers, codes = numbers_of(table, numeric), profile.all_codes(table, categorical)
        return cls.named(profile, torch.tensor(numbers), torch.from_numpy(codes), numeric, categorical)

    @classmethod
    def named(
        cls, profile: Profile, numbers: Tensor, codes: Tensor, numeric: Sequence[str], labels: Sequence[str]
    ) -> "Cells":
        places = [{name: at for at, name in enumerate(names)} for names in (numeric, labels)]
        return cls(profile, numbers, codes, *places)

    def __getitem__(self, name: str) -> Tensor:
        if name in self.numeric:
            return self.numbers[:, self.numeric[name]]
        return self.codes[:, self.categorical[name]]

    @property
    def zeros(self) -> Tensor:
        """A 0 for each row. `len` would fix the number of rows in an exported graph."""
        return self.numbers.new_zeros(self.numbers.shape[0])

    def holding(self, numbers: Tensor, codes: Tensor) -> "Cells":
        return replace(self, numbers=numbers, codes=codes)

    def with_number(self, name: str, value: float) -> "Cells":
        is_it = torch.tensor([own == name for own in self.numeric])
        return replace(self, numbers=torch.where(is_it, self.numbers.new_tensor(value), self.numbers))

    def network_input(self) -> tuple[Tensor, Tensor]:
        """What `Profile.encode` gives the network in training."""
        names, centres, scales = self.profile.input_scales
        numbers = _columns(self.numbers, [self.numeric[name] for name in names])
        numbers = (numbers - numbers.new_tensor(centres)) / numbers.new_tensor(scales)
        places = [self.categorical[name] for name in self.profile.columns.categorical_features]
        return numbers.clamp(-FARTHEST, FARTHEST).float().double(), _columns(self.codes, places)

    def groups(self, column: str) -> Tensor:
        """Each row's place among the `labels` of the column's `Grouping`."""
        values = self[column]
        if column in self.categorical:
            return values
        if levels := self.profile.numeric[column].levels:
            codes = ((values[:, None] == values.new_tensor(levels)) * torch.arange(2, len(levels) + 2)).sum(1)
        else:
            codes = (values[:, None] > values.new_tensor(Grouping(self.profile, column).edges)).sum(1) + 2
        return torch.where(values.isnan(), 1, codes)

    def searched(self, columns: SearchedColumns) -> Tensor:
        """`[rows, entries]` in float32: each number standardised, and a flag for each common category."""
        both = torch.cat([self.numbers, self.codes.double()], 1)
        places, centres, scales = [], [], []
        for name, index in columns.entries:
            is_number = index is None
            places.append(self.numeric[name] if is_number else len(self.numeric) + self.categorical[name])
            centres.append(self.profile.numeric[name].median if index is None else index + 2)
            scales.append(self.profile.numeric[name].scale if is_number else 1.0)
        values = (_columns(both, places) - both.new_tensor(centres)) / both.new_tensor(scales)
        is_flag = torch.tensor([index is not None for _, index in columns.entries], dtype=torch.bool)
        return torch.where(is_flag, (values == 0).double(), values.clamp(-1e30, 1e30)).float()


def _columns(matrix: Tensor, places: list[int]) -> Tensor:
    if places == list(range(matrix.shape[1])):
        return matrix
    return matrix.index_select(1, torch.tensor(places, dtype=torch.long))


def in_pieces(function: Callable[..., Tensor], size: int, *tensors: Tensor) -> Tensor:
    """Apply `function` to `size` rows at a time. An exported graph takes its rows all at once."""
    if torch.compiler.is_exporting() or len(tensors[0]) <= size:
        return function(*tensors)
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return torch.cat([function(*piece) for piece in pieces])
