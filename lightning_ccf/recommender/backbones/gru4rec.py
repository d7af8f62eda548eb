"""GRU4Rec (Hidasi et al. 2016): a GRU over the events, and a dot product with the item."""

from torch import Tensor, nn

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.backbones.gru_steps import gru_states


class GRU4Rec(Backbone):
    deterministic = True

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        self.gru = nn.GRU(config.dim, config.dim, config.layers, batch_first=True)
        self.norm = nn.LayerNorm(config.dim)
        nn.init.constant_(self.norm.weight, 0.5)

    def encode(self, events: Tensor) -> Tensor:
        # Item vectors start at length 1, and the gates expect entries of about that size.
        return self.norm(gru_states(self.gru, events * self.config.dim**0.5 / 2))
