"""A saved recommender for other systems: item vectors as Parquet, and the encoder as ONNX."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_ccf.core.errors import InputError
from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.ccf.do_expectation import last_and_earlier
from lightning_ccf.recommender.network.fields.field_set import FieldEncoder
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.ranking.network_scorer import ModelScorer
from lightning_ccf.recommender.ranking.scorers import Scorer
from lightning_ccf.recommender.ranking.two_stages import TwoStages
from lightning_ccf.recommender.serving.signal_export import vectors
from lightning_ccf.recommender.signals.weighted import WeightedScorer
from lightning_ccf.store.onnx_file import as_onnx


def item_table(network: ModelScorer, ranker: Scorer) -> pa.Table:
    """Features are part of the vectors. The network's score is `state . vector + bias`.

    `popularity` stands in for that score where a user has no history. `prior` is the ranker's.
    """
    rows = network.rows.numpy()
    table = pa.table(
        {"item": network.catalogue.ids, "vector": vectors(rows[:, :-1]), "bias": rows[:, -1].copy()}
    )
    if ranker is network:
        return table
    table = table.append_column("popularity", [network.catalogue.log_popularity])
    if isinstance(ranker, TwoStages):
        items = ranker.features.items
        return table.append_column("prior", [items.prior]).append_column("features", vectors(items.values))
    assert isinstance(ranker, WeightedScorer)
    return table.append_column("prior", vectors(ranker.priors.numpy().T))


class _OfPairs(nn.Module):
    def __init__(self, ranker: Any) -> None:
        super().__init__()
        self.ranker = ranker

    def forward(self, users: Tensor, items: Tensor, network: Tensor | None = None) -> Tensor:
        return self.ranker(users, items[:, None], None if network is None else network[:, None])[:, 0]


def ranker_onnx(scorer: TwoStages) -> bytes:
    """From the features of pairs of a user and a candidate to their scores."""
    names = scorer.features.names
    inputs = {"users": torch.zeros(2, len(names.users)), "items": torch.zeros(2, len(names.items))}
    inputs |= {"network": torch.zeros(2)} if scorer.network else {}
    return as_onnx(_OfPairs(scorer.ranker), inputs, ["scores"], "pairs")


class _Encoder(nn.Module):
    """Takes vectors and not ids, so that the file stays small whatever the catalogue."""

    def __init__(self, backbone: Backbone, earlier: float) -> None:
        super().__init__()
        self.backbone, self.earlier = backbone, earlier

    def forward(self, vectors: Tensor, signs: Tensor, lengths: Tensor) -> Tensor:
        states = self.backbone.encode(self.backbone.embed(vectors, signs))
        last, earlier = last_and_earlier(states, lengths - 1)
        return last + self.earlier * (earlier - last) if self.earlier else last


def encoder_onnx(backbone: Backbone, earlier: float = 0.0) -> bytes:
    if not backbone.scores_by_dot_product():
        raise InputError(
            f"The score of {backbone.config.name} is no dot product, so a state and item vectors cannot "
            "serve it. Serve it with lightning_ccf.load, or export the vectors alone with --no-onnx."
        )
    length, dim = backbone.config.max_history, backbone.config.dim
    inputs = {
        "vectors": torch.zeros(2, length, dim),
        "signs": torch.ones(2, length),
        "lengths": torch.ones(2, dtype=torch.int64),
    }
    return as_onnx(_Encoder(backbone, earlier), inputs, ["states"], "users")


class _Fields(nn.Module):
    def __init__(self, encoder: FieldEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, vectors: Tensor, values: list[Tensor]) -> Tensor:
        return self.encoder(vectors, dict(zip(self.encoder.names, values, strict=True)))


def fields_onnx(model: RecommenderModel) -> bytes:
    """From item vectors and each event field's values, to the vectors that the encoder takes."""
    shape = (2, model.backbone.config.max_history)
    values = {
        field.name: torch.from_numpy(np.full(shape, field.padding, field.dtype)) for field in model.fields.set
    }
    items = torch.zeros(*shape, model.backbone.config.dim)
    return as_onnx(
        _Fields(model.fields),
        {"vectors": items, **values},
        ["moved"],
        "users",
        (items, list(values.values())),
    )
