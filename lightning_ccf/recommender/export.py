"""A saved recommender for other systems: item vectors as Parquet, and the encoder as ONNX."""

import importlib.util
import logging
import warnings

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from lightning_ccf.core.errors import InputError
from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.scoring.scorers import ModelScorer


def item_table(scorer: ModelScorer) -> pa.Table:
    """Features are part of the vectors. A score is `state . vector + bias`."""
    rows = scorer.rows.numpy()
    vectors = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(rows[:, :-1]).ravel(), rows.shape[1] - 1)
    return pa.table({"item": scorer.catalogue.ids, "vector": vectors, "bias": rows[:, -1].copy()})


class _Encoder(nn.Module):
    """Takes vectors and not ids, so that the file stays small whatever the catalogue."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, vectors: Tensor, signs: Tensor, lengths: Tensor) -> Tensor:
        states = self.backbone.encode(self.backbone.embed(vectors, signs))
        last = (lengths - 1).view(-1, 1, 1).expand(-1, 1, states.shape[2])
        return states.gather(1, last).squeeze(1)


def encoder_onnx(backbone: Backbone) -> bytes:
    if not backbone.scores_by_dot_product():
        raise InputError(
            f"The score of {backbone.config.name} is no dot product, so a state and item vectors cannot "
            "serve it. Serve it with lightning_ccf.load, or export the vectors alone with --no-onnx."
        )
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript")):
        raise InputError(
            "The ONNX encoder needs the extra: pip install 'lightning-ccf[onnx]'. Or pass --no-onnx."
        )
    length, dim = backbone.config.max_history, backbone.config.dim
    example = (torch.zeros(2, length, dim), torch.ones(2, length), torch.ones(2, dtype=torch.int64))
    users = torch.export.Dim("users")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        # The exporter warns of its own internals.
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Encoder(backbone).eval(),
            example,
            input_names=["vectors", "signs", "lengths"],
            output_names=["states"],
            dynamic_shapes=[{0: users}] * 3,
            verbose=False,
        )
    assert program is not None
    return bytes(program.model_proto.SerializeToString())
