"""The forward pass of one training step, which the loss and the constraint share."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.tensors import seed_device
from lightning_ccf.recommender.backbones.config import BackboneConfig
from lightning_ccf.recommender.network.batching.batch import POOL_ROWS, Events, SequenceBatch
from lightning_ccf.recommender.network.compiling import encoded
from lightning_ccf.recommender.network.model import RecommenderModel, look_up


class RandomPools(nn.Module):
    """Fixed random tables, whose rows a batch picks by hash. The seed makes them, so they are not saved.

    `masks` [POOL_ROWS, D] are dropout masks. `noise` [POOL_ROWS + 1, D] has standard normal rows, and a
    last one of zeros.
    """

    masks: Tensor
    noise: Tensor

    def __init__(self, backbone: BackboneConfig, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(derive_seed(seed, "pools"))
        dim, keep = backbone.dim, 1 - backbone.dropout
        masks = (torch.rand(POOL_ROWS, dim, generator=generator) < keep) / keep
        noise = torch.randn(POOL_ROWS // 2, dim, generator=generator)
        self.register_buffer("masks", masks, persistent=False)
        self.register_buffer("noise", torch.cat([noise, -noise, torch.zeros(1, dim)]), persistent=False)


@dataclass(frozen=True)
class Step:
    """One batch with the tables that it indexes: item `rows` [items, D + 1], and those of `RandomPools`."""

    model: RecommenderModel
    batch: SequenceBatch
    rows: Tensor
    masks: Tensor
    noise: Tensor

    @classmethod
    def of(cls, model: RecommenderModel, batch: SequenceBatch, rows: Tensor, pools: RandomPools) -> "Step":
        return cls(model, batch, rows.to(pools.masks.dtype), pools.masks, pools.noise)

    def embed(self, events: Events) -> Tensor:
        """The events' vectors [B, L, D], after dropout."""
        return self.model.embed(self.rows, events.items, events.fields) * look_up(self.masks, events.masks)

    def encode(self, events: Tensor, edited: Tensor | None, learns: bool) -> tuple[Tensor, Tensor | None]:
        """The states of the factual and of the `edited` events, under the same random draws.

        The edited states carry a gradient only if the model `learns` from them.
        """
        backbone = self.model.backbone
        if edited is None:
            return encoded(backbone, events), None
        same_length = edited.shape[1] == events.shape[1]
        if backbone.deterministic and learns and same_length:
            factual, others = encoded(backbone, torch.cat([events, edited])).split([len(events), len(edited)])
            return factual, others
        factual = encoded(backbone, events)
        with torch.set_grad_enabled(learns):
            passes = []
            for part in edited.split(len(events) if same_length else len(edited)):
                # A backbone's own dropout then draws what it drew for the factual pass.
                seed_device(events.device, self.batch.seed)
                passes.append(encoded(backbone, part))
            return factual, torch.cat(passes)

    def at_targets(self, states: Tensor) -> Tensor:
        """From the states [B, L, D] of all positions, those of the targets' histories [T, D]."""
        return look_up(states.flatten(0, -2), self.batch.targets.positions).to(self.rows.dtype)

    @cached_property
    def state_masks(self) -> Tensor:
        """The dropout masks [T, D] of the targets' states, which their counterfactual states share."""
        return look_up(self.masks, self.batch.targets.masks)
