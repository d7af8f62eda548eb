"""All that you need to write a backbone, loss, rule, constraint or event field of your own."""

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.recommender.backbones.base import Backbone
from lightning_ccf.recommender.ccf.constraint import Constraint, Counterfactuals
from lightning_ccf.recommender.ccf.rules import Edit, Rule, delete, replace
from lightning_ccf.recommender.network.batching.batch import ITEMS, SequenceBatch
from lightning_ccf.recommender.network.fields.base import EventField
from lightning_ccf.recommender.network.losses.base import Loss

__all__ = [
    "ITEMS",
    "Array",
    "Arrays",
    "Backbone",
    "Constraint",
    "Counterfactuals",
    "Edit",
    "EventField",
    "Loss",
    "Rule",
    "SequenceBatch",
    "delete",
    "replace",
]
