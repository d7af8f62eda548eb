"""The base class of the forecaster's networks, and their first layer."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from lightning_ccf.forecaster.distributions.maps import Map
from lightning_ccf.forecaster.table.profile import Profile

# Now and then a category is hidden in training, so that the entry for unseen ones means something.
_UNSEEN_RATE = 0.02


class Network(nn.Module, ABC):
    """A network that reads what `Profile.encode` makes, and forecasts the target standardised by `units`."""

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self.units = profile.target.values

    def start_from(self, numbers: Tensor, codes: Tensor, y: Tensor) -> None:
        """Set the first weights from some training rows. By default they stay random."""

    @abstractmethod
    def encode(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """Compute the part of the forecast that does not depend on `r`, as `[rows, ...]`."""

    @abstractmethod
    def distribution(self, encoded: Tensor, r: Tensor) -> Map: ...

    def forward(self, numbers: Tensor, codes: Tensor, r: Tensor) -> Map:
        return self.distribution(self.encode(numbers, codes), r)


class FirstLayer(nn.Module):
    """A linear layer on the numbers, on flags for the missing ones, and on the categories as one-hot."""

    gaps: Tensor
    offsets: Tensor

    def __init__(self, profile: Profile, inputs: int, width: int) -> None:
        super().__init__()
        gaps = [i for i, name in enumerate(profile.columns.numeric_features) if profile.numeric[name].gaps]
        sizes = [len(profile.categories[name]) + 2 for name in profile.columns.categorical_features]
        self.register_buffer("gaps", torch.tensor(gaps, dtype=torch.long), persistent=False)
        self.register_buffer("offsets", torch.tensor([0, *sizes]).cumsum(0)[:-1], persistent=False)
        self.linear = nn.Linear(inputs + len(gaps), width) if inputs else None
        self.categories = nn.Embedding(sum(sizes), width) if sizes else None
        if self.linear is not None:
            nn.init.zeros_(self.linear.weight[:, inputs:])
        if self.categories is not None:
            nn.init.normal_(self.categories.weight, std=0.02)

    def forward(self, inputs: Tensor, numbers: Tensor, codes: Tensor) -> Tensor:
        parts = []
        if self.linear is not None:
            if len(self.gaps):
                inputs = torch.cat([inputs, numbers[:, self.gaps].isnan().to(inputs.dtype)], 1)
            parts.append(self.linear(inputs))
        if self.categories is not None:
            if self.training:
                codes = codes * (torch.rand(codes.shape, device=codes.device) >= _UNSEEN_RATE)
            if torch.onnx.is_in_onnx_export():
                # ONNX would loop over the bags.
                parts.append(self.categories(codes + self.offsets).sum(1))
            else:
                parts.append(embedding_bag(codes + self.offsets, self.categories.weight, mode="sum"))
        return sum(parts[1:], parts[0])


def full_precision(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
