"""The backbones by name. A new one is a file beside this one and a line here."""

from typing import Any

from lightning_ccf.core.registry import Registry
from lightning_ccf.store.migrations.retired import RETIRED_BACKBONES

BACKBONES = Registry(
    "backbone.name",
    {
        "gated": "lightning_ccf.recommender.backbones.gated:Gated",
        "gru4rec": "lightning_ccf.recommender.backbones.gru4rec:GRU4Rec",
        "hstu": "lightning_ccf.recommender.backbones.hstu:HSTU",
        "hybrid": "lightning_ccf.recommender.backbones.hybrid:Hybrid",
        "mf": "lightning_ccf.recommender.backbones.mf:MF",
        "ncr": "lightning_ccf.recommender.backbones.ncr:NCR",
        "pooled": "lightning_ccf.recommender.backbones.pooled:Pooled",
        "sasrec": "lightning_ccf.recommender.backbones.sasrec:SASRec",
        "stamp": "lightning_ccf.recommender.backbones.stamp:STAMP",
    },
    base="lightning_ccf.recommender.backbones.base:Backbone",
)


def backbone_class(name: str) -> Any:
    return (RETIRED_BACKBONES if name in RETIRED_BACKBONES.names else BACKBONES).load(name)
