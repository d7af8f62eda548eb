"""The report's account of `constraint.name=auto`: what it tried, and what that did to the served lists."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.task import Curves
from lightning_ccf.recommender.ccf import auto
from lightning_ccf.report.blocks import Section, Table, Text

_PARTS = {"The do-expectation": auto.DO_GAIN, "The constraint": auto.CONSTRAINT_GAIN}
_METHOD = (
    "A part is kept if it lifts the validation score of the served lists by more than two standard errors. "
    "The do-expectation averages the network over the user's earlier histories, and is not tried on a log "
    "without times. The constraint goes on from the trained network for a few epochs, unless that network "
    "adds nothing to the lists."
)


def kept_parts(tried: Mapping[str, float]) -> list[str]:
    return [part.lower() for part, names in _PARTS.items() if auto.keeps(tried, names)]


def auto_sections(details: Mapping[str, Any], curves: Curves) -> list[Section]:
    """Nothing for a run in which `auto` tried nothing."""
    tried = details.get("auto") or {}
    rows = [
        (part, *auto.gain_of(tried, names), "yes" if auto.keeps(tried, names) else "no")
        for part, names in _PARTS.items()
        if f"validation/{names[0]}" in tried
    ]
    finding = f"It kept {' and '.join(kept_parts(tried)) or 'nothing'}."
    if auto.CANDIDATE in curves:
        share = curves[auto.CANDIDATE][-1]["seconds"] / curves["base"][-1]["seconds"]
        finding += f" Trying the constraint added {share:.0%} to the time of the network's training."
    table = Table(("Part", "Gain in the served lists", "Standard error", "Kept"), rows)
    return [Section("What auto tried", [Text(finding), table, Text(_METHOD, "note")] if rows else [])]
