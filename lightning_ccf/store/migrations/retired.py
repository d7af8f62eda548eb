"""Networks that stored models still use, and that no new run can choose. Their code is beside this file."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.registry import Registry
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import STAGE_RESULT

RETIRED_BACKBONES = Registry(
    "backbone.name",
    {
        "mf-0.1.0": "lightning_ccf.store.migrations.backbones:FirstMF",
        "ncr-0.1.0": "lightning_ccf.store.migrations.backbones:FirstNCR",
    },
)
RETIRED_FORECASTERS = Registry(
    "forecaster.network", {"warped": "lightning_ccf.store.migrations.warped:WarpedNetwork"}
)
RETIRED_MODULES = Registry(
    "forecaster.network", {"warped": "lightning_ccf.store.migrations.warped_module:WarpedModule"}
)
# A key, its value for a retired network, and the value that a new run gets in its place.
SUCCESSORS = (
    ("backbone.name", "mf-0.1.0", "mf"),
    ("backbone.name", "ncr-0.1.0", "ncr"),
    ("forecaster.network", "warped", None),
)


def retired_choices(stored: Mapping[str, Any]) -> dict[str, str]:
    """For the dotted keys of a config of version 1 or 2, those that now name its retired network."""
    if stored.get("backbone.revision") == 1 and stored.get("backbone.name") in ("mf", "ncr"):
        return {"backbone.name": f"{stored['backbone.name']}-0.1.0"}
    if stored.get("forecaster.network") == "warped" and stored.get("forecaster.name") != "paic":
        return {"forecaster.network": "warped"}
    return {}


def tried_its_constraints(stages: Location) -> bool:
    """Whether version 2's `auto` ended its last trial, `strong`, so that catch-ups may have begun."""
    return (stages / "strong" / STAGE_RESULT).exists()
