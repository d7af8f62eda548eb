"""First weights from an earlier model: old ids keep their vectors, and new ones keep their fresh ones."""

import torch

from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.nn.model import RecommenderModel
from lightning_ccf.recommender.saved import warm_start_of


@torch.no_grad()
def inherit_weights(model: RecommenderModel, catalogue: Catalogue, config: RecommenderConfig) -> None:
    earlier = warm_start_of(config)
    old = earlier.model(config.backbone)
    model.backbone.load_state_dict(old.backbone.state_dict())
    for described, module in zip(model.fields.set.described, model.fields, strict=True):
        # A field whose levels have changed with the data starts anew.
        if described in old.fields.set.described:
            module.load_state_dict(old.fields[old.fields.set.described.index(described)].state_dict())
    # Features may have changed, so their part goes into each item's own row and is learned anew.
    model.set_rows(torch.from_numpy(catalogue.indices(earlier.catalogue.ids)), old.item_rows())
