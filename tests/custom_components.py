"""An event field, a rule, a loss and a constraint as a user would write them, and some broken ones."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from lightning_ccf.recommender.components import (
    ITEMS,
    Array,
    Arrays,
    Backbone,
    Constraint,
    Counterfactuals,
    EventField,
    Loss,
    Rule,
    replace,
)


class Scaled(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.direction = nn.Parameter(torch.zeros(dim))

    def forward(self, vectors, values):
        return values.unsqueeze(-1) * self.direction


class Price(EventField):
    name = column = "price"

    @classmethod
    def fit(cls, events):
        return float(np.mean(events.context["price"].cast("float64")))

    def values(self, events):
        return events.context["price"].cast("float64").to_numpy() / self.state - 1

    def module(self, dim):
        return Scaled(dim)

    def after_replacement(self, values):
        return np.zeros_like(values)


class ReplaceWithNext(Rule):
    def edit(self, items, real, keys):
        marks = self.marks(real, keys)
        return replace(items, real, marks, (items[marks] + self.options.get("step", 1)) % self.catalogue_size)


@dataclass
class Drawn(Arrays):
    items: Array = field(metadata=ITEMS)


class Hinge(Loss):
    def draw(self, batch, draws):
        return Drawn(draws.negatives(self.catalogue.trained, stream=7))

    def total(self, model, states, rows, batch):
        own, other = (
            model.score_pairs(states, rows[part.items]) for part in (batch.targets, batch.negatives)
        )
        return (self.config.options.get("margin", 1.0) - own + other).relu() @ batch.targets.weights


class Fade(Constraint):
    def draw(self, batch, draws, edits):
        return Counterfactuals(negatives=self.margin_negatives(draws))

    def events(self, step, factual):
        return factual / 2

    def target_states(self, states, batch):
        own = states.flatten(0, 1)[batch.targets.positions].unsqueeze(0)
        return own, torch.ones_like(own[..., 0])


class LooksAhead(Backbone):
    def encode(self, events):
        return events + events.mean(1, keepdim=True)


class Averaged(Hinge):
    def total(self, model, states, rows, batch):
        return super().total(model, states, rows, batch) / batch.targets.weights.sum()


class ChangesNothing(Rule):
    def edit(self, items, real, keys):
        marks = self.marks(real, keys)
        return replace(items, real, marks, items[marks])


class NextRating(EventField):
    name = "next"

    def values(self, events):
        return np.roll(events.ratings, -1)

    def module(self, dim):
        return Scaled(dim)


class Waits(Fade):
    def events(self, step, factual):
        return factual / (2 + factual.abs().max().item())
