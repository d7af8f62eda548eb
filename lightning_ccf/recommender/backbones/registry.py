"""The backbones by name. A new one is a file beside this one and a line here."""

from typing import Any

from lightning_ccf.core.registry import Registry

BACKBONES = Registry(
    "backbone.name",
    {
        "gru4rec": "lightning_ccf.recommender.backbones.gru4rec:GRU4Rec",
        "hstu": "lightning_ccf.recommender.backbones.hstu:HSTU",
        "hybrid": "lightning_ccf.recommender.backbones.hybrid:Hybrid",
        "mf": "lightning_ccf.recommender.backbones.mf:ResidualMF",
        "ncr": "lightning_ccf.recommender.backbones.ncr:LinearNCR",
        "pooled": "lightning_ccf.recommender.backbones.pooled:Pooled",
        "sasrec": "lightning_ccf.recommender.backbones.sasrec:SASRec",
        "stamp": "lightning_ccf.recommender.backbones.stamp:STAMP",
    },
    base="lightning_ccf.recommender.backbones.base:Backbone",
)
_FIRST_REVISIONS = Registry(
    "backbone.name",
    {
        "mf": "lightning_ccf.recommender.backbones.mf:FoldInMF",
        "ncr": "lightning_ccf.recommender.backbones.ncr:NCR",
    },
)


def backbone_class(name: str, revision: int = 2) -> Any:
    return (_FIRST_REVISIONS if revision == 1 and name in _FIRST_REVISIONS.names else BACKBONES).load(name)
