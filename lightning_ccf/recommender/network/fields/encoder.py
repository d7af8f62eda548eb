"""Adds what each event field has to say to the vector of the event's item."""

from collections.abc import Mapping

from torch import Tensor, nn

from lightning_ccf.recommender.network.fields.field_set import FieldSet


class FieldEncoder(nn.ModuleList):
    def __init__(self, fields: FieldSet, dim: int) -> None:
        super().__init__(field.module(dim) for field in fields)
        self.set = fields
        self.names = [field.name for field in fields]

    def forward(self, vectors: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """Item vectors [..., D] and each field's values [...], to vectors [..., D]."""
        return sum(
            (module(vectors, values[name]) for name, module in zip(self.names, self, strict=True)), vectors
        )
