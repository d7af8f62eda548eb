"""The weights that a stage starts from: fresh ones, or those of an earlier model with another catalogue."""

import numpy as np
import torch

from lightning_ccf.core.ranks import Share
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.network.batching.training_data import TrainingData
from lightning_ccf.recommender.network.first_vectors import neighbour_vectors
from lightning_ccf.recommender.network.losses.config import LOSSES
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.plan import Plan


def share_of_this_rank(plan: Plan) -> Share | None:
    """The rows of the item table that a model which trains here holds. None stands for all."""
    return Share.of_this_rank() if plan.shard_items else None


def blank_model(data: TrainingData, plan: Plan, share: Share | None) -> RecommenderModel:
    """A model of the right shape, with the items' attributes and an empty table."""
    log, items = data.log, len(data.catalogue)
    model = RecommenderModel(
        data.backbone, items, len(log.manifest["item_features"]), plan.sparse_items, plan.fields, share
    )
    if (features := log.item_features()) is not None:
        model.features.copy_(torch.from_numpy(data.indexed.spread(features)))
    if (codes := log.item_codes()) is not None:
        model.add_codes(torch.from_numpy(data.indexed.spread(codes)), log.manifest["item_codes"])
    return model


def fresh_model(data: TrainingData, plan: Plan, share: Share | None) -> RecommenderModel:
    model = blank_model(data, plan, share)
    model.initialise(data.catalogue.trained, _first_biases(data.catalogue, plan))
    return model


def new_model(data: TrainingData, plan: Plan, share: Share | None) -> RecommenderModel:
    """The model that a run starts from, where it has no earlier one."""
    model = fresh_model(data, plan, share)
    # Which items come together tells of exposure, and not of which are liked.
    if model.backbone.starts_from_neighbours and not LOSSES.load(plan.loss).learns_from_dislikes:
        items, vectors = neighbour_vectors(data.log, data.backbone.dim)
        biases = torch.from_numpy(_first_biases(data.catalogue, plan))[items, None]
        model.set_rows(items, torch.cat([vectors, biases], 1))
    return model


def grown_model(
    data: TrainingData,
    plan: Plan,
    old: RecommenderModel,
    catalogue: Catalogue,
    same_attributes: bool,
    share: Share | None,
) -> RecommenderModel:
    """Build a model in which the items of the `old` model's `catalogue` keep their rows. Others start fresh.

    Unless the attributes are the same, their part goes into each item's own row and is learned anew.
    """
    model = fresh_model(data, plan, share)
    with torch.no_grad():
        model.backbone.load_state_dict(old.backbone.state_dict())
        for described, module in zip(model.fields.set.described, model.fields, strict=True):
            # A field whose levels have changed with the data starts anew.
            if described in old.fields.set.described:
                module.load_state_dict(old.fields[old.fields.set.described.index(described)].state_dict())
        for name in ("feature_rows", "code_rows"):
            if same_attributes and hasattr(model, name):
                getattr(model, name).copy_(getattr(old, name))
        rows = old.table if same_attributes else old.item_rows()
        model.set_rows(torch.from_numpy(data.catalogue.indices(catalogue.ids)), rows)
    return model


def follow_popularity(model: RecommenderModel, new: Catalogue, old: Catalogue, plan: Plan) -> None:
    """Move the biases as the items' counts have moved, which a few epochs would be too short for."""
    places = new.indices(old.ids)
    moved = torch.zeros(len(new))
    moved[places] = torch.from_numpy(_first_biases(new, plan)[places] - _first_biases(old, plan))
    model.table.data[:, -1] += model.share.of(moved)


def _first_biases(catalogue: Catalogue, plan: Plan) -> np.ndarray:
    # A ranking loss would spend its first epochs learning just this.
    return catalogue.log_popularity * np.float32(not LOSSES.load(plan.loss).learns_from_dislikes)
