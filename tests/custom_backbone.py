"""A backbone as a user would write one, with dropout of its own."""

from torch import nn

from lightning_ccf.recommender.backbones.base import Backbone


class Convolved(Backbone):
    def __init__(self, config):
        super().__init__(config)
        self.reach = config.options.get("reach", 3)
        self.convolve = nn.Conv1d(config.dim, config.dim, self.reach)
        self.dropout = nn.Dropout(0.3)

    def encode(self, events):
        padded = nn.functional.pad(events.transpose(1, 2), (self.reach - 1, 0))
        return self.dropout(self.convolve(padded).transpose(1, 2))


class Masked(Backbone):
    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(config.max_history))

    def encode(self, events):
        return self.mask[: events.shape[1], : events.shape[1]].softmax(1) @ events


class OwnEmbedding(Backbone):
    deterministic = True

    def embed(self, vectors, signs):
        return vectors * signs.unsqueeze(-1)

    def encode(self, events):
        return events.cumsum(1)


class ByDistance(OwnEmbedding):
    """Its score is no dot product."""

    def score(self, states, candidates):
        return -(states.unsqueeze(-2) - candidates.unsqueeze(-3)).square().sum(-1)
