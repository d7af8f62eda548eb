"""The item table, the event fields' encoder and a backbone: all the weights that are saved.

An item's row is its vector followed by its bias.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lightning_ccf.core.ranks import Share
from lightning_ccf.core.tensors import large_zeros
from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.registry import backbone_class
from lightning_ccf.recommender.network.fields.field_set import SIGN, FieldEncoder, FieldSet
from lightning_ccf.recommender.network.products import ROW_MULTIPLE, dot_rows

_ROWS_DRAWN_AT_ONCE = 2**16


class RecommenderModel(nn.Module):
    table: Tensor
    features: Tensor
    codes: Tensor

    def __init__(
        self,
        config: BackboneConfig,
        items: int,
        features: int = 0,
        sparse: bool = False,
        fields: FieldSet | None = None,
        share: Share | None = None,
    ) -> None:
        """Build an empty model. A `sparse` table is a buffer, out of reach of the optimiser and of DDP.

        With a `share`, `table` holds only that share of the items' rows. Their features stay whole.
        """
        super().__init__()
        self.share = share or Share()
        self.backbone: Backbone = backbone_class(config.name)(config)
        table = large_zeros(self.share.count(items), config.dim + 1)
        if sparse:
            self.register_buffer("table", table)
        else:
            self.table = nn.Parameter(table)
        self.register_buffer("features", torch.zeros(items, features))
        self.feature_rows = nn.Parameter(torch.zeros(features, config.dim + 1), requires_grad=features > 0)
        self.fields = FieldEncoder(fields or FieldSet(), config.dim)

    def add_codes(self, codes: Tensor, count: int) -> None:
        """Give the items `codes` [items, slots]. Codes 1 to `count` have a learned row each."""
        self.register_buffer("codes", codes)
        self.code_rows = nn.Parameter(torch.zeros(count + 1, self.backbone.config.dim + 1))

    @classmethod
    def from_weights(
        cls, config: BackboneConfig, weights: dict[str, Tensor], fields: FieldSet
    ) -> "RecommenderModel":
        """A frozen model for scoring. Building it leaves the random state alone."""
        with torch.random.fork_rng(devices=[]):
            model = cls(config, 0, weights["features"].shape[1], sparse=True, fields=fields)
        model.table, model.features = weights["table"], weights["features"]
        if "codes" in weights:
            model.add_codes(weights["codes"], len(weights["code_rows"]) - 1)
        model.load_state_dict(weights, assign=True)
        return model.eval().requires_grad_(False)

    @torch.no_grad()
    def initialise(self, trained: int, biases: NDArray[np.float32]) -> None:
        """Draw the first rows. Items past `trained` get no vector, and are scored by their features."""
        dim = self.backbone.config.dim
        # Every rank draws all rows, so that the first weights do not depend on the number of ranks.
        for first in range(0, trained, _ROWS_DRAWN_AT_ONCE):
            block = torch.empty(min(trained - first, _ROWS_DRAWN_AT_ONCE), dim + 1, dtype=self.table.dtype)
            drawn = self.share.of(block[:, :-1].normal_(std=dim**-0.5), first)
            self.table[self.share.count(first) :][: len(drawn), :-1] = self.backbone.first_vectors(drawn)
        self.table[:, -1] = self.share.of(torch.from_numpy(biases))

    def load_whole(self, weights: Mapping[str, Tensor]) -> None:
        """Take the weights of a model with the same items, whose table is whole."""
        self.load_state_dict({**weights, "table": self.share.of(weights["table"])})

    @torch.no_grad()
    def set_rows(self, items: Tensor, rows: Tensor) -> None:
        """Give the `items` [N] the `rows` [N, D + 1], as far as they are in this model's share."""
        own = self.share.owns(items)
        self.table[items[own] // self.share.ranks] = rows[own]

    def item_rows(self, items: Tensor | slice = slice(None), own: Tensor | None = None) -> Tensor:
        """The items' rows [items, D + 1], features included. `own` stands in for the table's rows."""
        own = self.table[items] if own is None else own
        if hasattr(self, "codes"):
            own = own + nn.functional.embedding_bag(
                self.codes[items], self.code_rows, mode="sum", padding_idx=0
            )
        return own + self.features[items] @ self.feature_rows if self.features.shape[1] else own

    def embed(self, rows: Tensor, items: Tensor, fields: Mapping[str, Tensor]) -> Tensor:
        """Embed events as [B, L, D], from their `items` [B, L], which index `rows`, and fields [B, L]."""
        events = self.backbone.embed(self.fields(look_up(rows, items)[..., :-1], fields), fields[SIGN])
        dislike = getattr(self.backbone, "dislike", None)
        if dislike is not None and type(self.backbone).embed is not Backbone.embed:
            # An `embed` of the backbone's own may leave this parameter out, which DDP does not allow.
            return events + 0 * dislike.sum()
        return events

    def score_all(self, states: Tensor, rows: Tensor) -> Tensor:
        """Score all states [..., N, D] against all rows [..., M, D + 1], as [..., N, M]."""
        if self.backbone.scores_by_dot_product():
            if rows.dim() == states.dim() == 2 and not torch.is_grad_enabled():
                padding = -len(states) % ROW_MULTIPLE * (len(states) > 1)
                return dot_rows(nn.functional.pad(with_ones(states), (0, 0, 0, padding)), rows)[: len(states)]
            return with_ones(states) @ rows.transpose(-1, -2)
        return self.backbone.score(states, rows[..., :-1]) + rows[..., -1].unsqueeze(-2)

    def score_pairs(self, states: Tensor, rows: Tensor) -> Tensor:
        """Score each state [..., D] against its own row [..., D + 1]. The leading shapes broadcast."""
        if self.backbone.scores_by_dot_product():
            vectors, biases = rows.split([rows.shape[-1] - 1, 1], -1)
            return (states * vectors).sum(-1) + biases.squeeze(-1)
        shape = torch.broadcast_shapes(states.shape[:-1], rows.shape[:-1])
        states, rows = (part.expand(*shape, -1).unsqueeze(-2) for part in (states, rows))
        return self.score_all(states, rows)[..., 0, 0]

    @property
    def floats_per_score(self) -> int:
        """About how much memory one score takes while it is computed."""
        return 1 if self.backbone.scores_by_dot_product() else 2 * self.backbone.config.dim


class KeptModel(RecommenderModel):
    """A frozen model whose weights follow an earlier catalogue's order. They are not copied until used."""

    places: Tensor

    def renumber(self, places: Tensor) -> None:
        """`places` [items] has each item's row in the weights, or -1 if it has none."""
        self.register_buffer("places", places, persistent=False)

    def item_rows(self, items: Tensor | slice = slice(None), own: Tensor | None = None) -> Tensor:
        places = self.places[items]
        return super().item_rows(places.clamp(min=0), own).masked_fill_((places < 0).unsqueeze(-1), 0)


def with_ones(states: Tensor) -> Tensor:
    """Append a 1 to each state, which makes an item's bias part of the dot product."""
    return nn.functional.pad(states, (0, 1), value=1.0)


def look_up(rows: Tensor, indices: Tensor) -> Tensor:
    """`rows[indices]`, with a backward pass that is several times faster on a CPU."""
    return rows.index_select(0, indices.reshape(-1)).view(*indices.shape, rows.shape[-1])
