"""Neural Collaborative Reasoning (Chen et al. 2021): is `NOT e_1 OR ... OR NOT e_n OR e_v` true?"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.backbones.config import BackboneConfig

SCORE_SCALE = 10.0
_LOGIC_WEIGHT = 0.1
_RIGHT_SHARE = 0.5


class NCR(Backbone):
    """Expressions are unit vectors. The score is the truth that a candidate adds in the last OR.

    Before it is normalised, that is linear in the candidate, so the state is the vector to multiply it by.
    The network can therefore learn from a softmax, and be indexed and exported.
    """

    deterministic = True
    true: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__(config)
        del self.dislike
        dim = config.dim
        self.negation = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim))
        self.left = nn.Linear(dim, dim)
        self.right = nn.Linear(dim, dim, bias=False)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                # The default shrinks unit vectors until the biases drown them.
                nn.init.orthogonal_(layer.weight)
                if layer.bias is not None:
                    nn.init.normal_(layer.bias, std=0.2 * dim**-0.5)
        self.register_buffer("true", normalize(torch.randn(dim), dim=0))

    def logical_not(self, expression: Tensor) -> Tensor:
        return normalize(self.negation(expression), dim=-1)

    def logical_or(self, left: Tensor, right: Tensor) -> Tensor:
        return self._join(left, self.right(right))

    def _join(self, left: Tensor, projected_right: Tensor) -> Tensor:
        # A product of the two sides: with a perceptron on their sum, training never leaves popularity.
        return normalize(torch.addcmul(left, projected_right, self._gate(left), value=_RIGHT_SHARE), dim=-1)

    def _gate(self, left: Tensor) -> Tensor:
        return (self.left(left) * self.config.dim**0.5 + 1).tanh()

    def embed(self, vectors: Tensor, signs: Tensor) -> Tensor:
        return torch.where(signs.unsqueeze(-1) > 0, vectors, self.logical_not(vectors))

    def negated_histories(self, events: Tensor) -> Tensor:
        """For each prefix, the OR of its negated events."""
        negated = self.logical_not(events)
        states = [negated[:, 0]]
        for projected in self.right(negated).unbind(1)[1:]:
            states.append(self._join(states[-1], projected))
        return torch.stack(states, 1)

    def encode(self, events: Tensor) -> Tensor:
        gates = self._gate(self.negated_histories(events))
        return (gates * self.true * (_RIGHT_SHARE * SCORE_SCALE)) @ self.right.weight

    def regulariser(self, states: Tensor) -> Tensor:
        # The laws are to hold for any expression, and the states supply varied ones.
        return self.breach_of_laws(normalize(states.detach(), dim=-1))

    def breach_of_laws(self, states: Tensor) -> Tensor:
        x, true = states, self.true.expand_as(states)
        not_x, false = self.logical_not(x), self.logical_not(self.true).expand_as(states)
        equal_by_law = [
            (self.logical_not(not_x), x),
            (self.logical_or(x, false), x),
            (self.logical_or(x, true), true),
            (self.logical_or(x, x), x),
            (self.logical_or(x, not_x), true),
            (not_x, -x),
            (false, -true),
        ]
        left, right = (torch.stack(side) for side in zip(*equal_by_law, strict=True))
        return _LOGIC_WEIGHT * (1 - cosine_similarity(left, right, dim=-1)).mean(0)
