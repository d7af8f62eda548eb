"""What a backbone is. It sees vectors, never ids, and knows nothing of CCF, Lightning or Ray."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lightning_ccf.recommender.backbones.config import BackboneConfig


class Backbone(nn.Module, ABC):
    """Shapes: B sequences of L events, vectors of size D = `config.dim`.

    Sequences are padded on the right, which a causal `encode` never sees. The framework applies dropout to
    events and states, and adds each item's bias to its score.
    """

    # True promises that `encode` draws nothing at random, so factual and counterfactual histories can share
    # one pass. Otherwise each gets its own, from the same random state.
    deterministic = False
    # True starts items that come together in the log from like vectors, in place of `first_vectors`.
    starts_from_neighbours = False

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.dislike = nn.Parameter(torch.zeros(2, config.dim))

    def first_vectors(self, drawn: Tensor) -> Tensor:
        """The items' vectors [items, D] before training, from random ones of about length 1."""
        return drawn

    def embed(self, vectors: Tensor, signs: Tensor) -> Tensor:
        """Item vectors [B, L, D] and signs [B, L] (1 liked, -1 disliked) to events [B, L, D].

        Each event depends on its own item and sign alone.
        """
        scale, shift = self.dislike
        return torch.addcmul(vectors, torch.addcmul(shift, vectors, scale), (1 - signs).unsqueeze(-1) / 2)

    @abstractmethod
    def encode(self, events: Tensor) -> Tensor:
        """Events [B, L, D] to states [B, L, D]. The state at a position reads no later event."""

    def score(self, states: Tensor, candidates: Tensor) -> Tensor:
        """States [..., N, D] against item vectors [..., M, D], to [..., N, M]."""
        return states @ candidates.transpose(-1, -2)

    def regulariser(self, states: Tensor) -> Tensor | None:
        """A weighted loss [N] of the backbone's own, for the states [N, D] that have a target."""
        return None

    @classmethod
    def scores_by_dot_product(cls) -> bool:
        return cls.score is Backbone.score
