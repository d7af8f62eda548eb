"""The backbones by name. A new one is a file beside this one and a line here."""

import os
from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.registry import Registry, import_object

BACKBONES = Registry(
    "backbone.name",
    {
        "gru4rec": "lightning_ccf.recommender.backbones.gru4rec:GRU4Rec",
        "mf": "lightning_ccf.recommender.backbones.mf:FoldInMF",
        "ncr": "lightning_ccf.recommender.backbones.ncr:NCR",
        "pooled": "lightning_ccf.recommender.backbones.pooled:Pooled",
        "sasrec": "lightning_ccf.recommender.backbones.sasrec:SASRec",
        "stamp": "lightning_ccf.recommender.backbones.stamp:STAMP",
    },
)
TRUST_VARIABLE = "LCCF_TRUST_CODE"


def is_custom(name: str) -> bool:
    return ":" in name


def require_consent(name: str, trust_code: bool) -> None:
    """For a name that came from a stored file: importing it would run code that the file chose."""
    if is_custom(name) and not trust_code and os.environ.get(TRUST_VARIABLE) != "1":
        raise InputError(
            f"This model uses the custom backbone {name!r}, and importing it runs that code. If you trust "
            f"it, pass --trust-code (trust_code=True in Python) or set {TRUST_VARIABLE}=1."
        )


def backbone_class(name: str) -> Any:
    if not is_custom(name):
        return BACKBONES.load(name)
    from lightning_ccf.recommender.backbones.base import Backbone

    try:
        found = import_object(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the backbone {name!r}: {error}. Install its package, or add its folder to "
            "PYTHONPATH, on every node."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Backbone)):
        raise InputError(f"{name} is not a backbone. Derive it from {Backbone.__module__}.Backbone.")
    return found
