"""GRU4Rec (Hidasi et al. 2016): a GRU over the events, and a dot product with the item."""

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.gru_steps import run_gru


class GRU4Rec(Backbone):
    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.gru = nn.GRU(config.dim, config.dim, config.layers, batch_first=True)
        self.norm = nn.LayerNorm(config.dim)
        nn.init.constant_(self.norm.weight, 0.5)

    def encode(self, events: Tensor) -> Tensor:
        # Item vectors start at length 1, and the gates expect entries of about that size.
        inputs = events * self.config.dim**0.5 / 2
        if events.device.type == "cuda":
            # Autocast may give cuDNN float16, whose gradients underflow without loss scaling.
            with torch.autocast("cuda", enabled=False):
                return self.norm(self.gru(inputs.float())[0])
        if torch.onnx.is_in_onnx_export():
            return self.norm(self.gru(inputs)[0])
        return self.norm(run_gru(self.gru, inputs.float()))
