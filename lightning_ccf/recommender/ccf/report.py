"""The report's account of `constraint.name=auto`: what it kept, what that bought, and what it cost."""

from collections.abc import Mapping

from lightning_ccf.core.task import Curves
from lightning_ccf.recommender.ccf import auto
from lightning_ccf.report.blocks import Block, Section, Table, Text

_COLUMNS = (
    "Constraint",
    "Accuracy less the base's",
    "Standard error",
    "Lost to accidents",
    "The base's loss",
)
_FIGURES = (auto.GAIN, auto.GAIN_ERROR, auto.ACCIDENT_LOSS, auto.BASE_ACCIDENT_LOSS)
_METHOD = (
    "Each constraint went on from the unconstrained base network for a few epochs. The strongest one whose "
    "validation accuracy is within one standard error of the base's is kept. An accident replaces an event "
    "by a chance item. The losses are in NDCG@10, with a fifth of the events replaced. All figures are the "
    "network's own, on the validation rows that made the choice."
)


def auto_sections(curves: Curves) -> list[Section]:
    """Nothing for a run without `auto`."""
    last = {name: curves[name][-1] for name in auto.CANDIDATES if name in curves}
    if not last:
        return []
    rows = [[name, *(row[f"validation/{key}"] for key in _FIGURES)] for name, row in last.items()]
    blocks: list[Block] = [Text(_finding(curves, last)), Table(list(_COLUMNS), rows), Text(_METHOD, "note")]
    return [Section("What the causal constraint bought and cost", blocks)]


def _finding(curves: Curves, last: Mapping[str, Mapping[str, float]]) -> str:
    added = sum(row["seconds"] for row in last.values()) / curves["base"][-1]["seconds"]
    time = f"Trying the constraints added {added:.0%} to the time of the base network's training."
    if (kept := auto.strongest_within_noise(last)) is None:
        return f"No causal constraint was kept, since none matched the base network's accuracy. {time}"
    gain, error, loss, base_loss = (last[kept][f"validation/{key}"] for key in _FIGURES)
    words = f"The {kept} causal constraint was kept."
    words += f" It changed validation accuracy by {gain:+.4f} (standard error {error:.4f})."
    if loss or base_loss:
        words += f" Accidental events cost it {loss:.4f} of NDCG@10, against {base_loss:.4f} without it."
        words += " So it was kept on its accuracy alone, and bought no steadiness." * (loss >= base_loss)
    return f"{words} {time}"
