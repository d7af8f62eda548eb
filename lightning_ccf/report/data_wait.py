"""How long training waited for its batches, and what would shorten that."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.config import ScalingConfig
from lightning_ccf.report.blocks import Text

_NOTABLE_SHARE = 0.1


def data_wait_notes(metrics: Mapping[str, Any], scaling: ScalingConfig) -> list[Text]:
    waits = metrics.get("data_wait")
    if not waits:
        return []
    times = ", ".join(f"{w['seconds']:.1f} s in stage {name} ({w['share']:.0%})" for name, w in waits.items())
    finding = f"Workers waited for their batches for {times}."
    if max(wait["share"] for wait in waits.values()) < _NOTABLE_SHARE:
        return [Text(f"{finding} More CPUs for data would not make training much faster.", "note")]
    return [Text(f"{finding} {_what_to_add(scaling)}", "note")]


def _what_to_add(scaling: ScalingConfig) -> str:
    if scaling.places_batches:
        return "To shorten that, add data nodes, and raise scaling.data_tasks to use their CPUs."
    return (
        "To shorten that, have batches made beside training on further CPUs: run on Ray (scaling.engine=ray) "
        "with spare CPUs on each worker's node and a higher scaling.data_tasks, or add CPU nodes and name "
        "them in scaling.data_nodes."
    )
