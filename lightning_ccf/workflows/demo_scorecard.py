"""The demo's last part: an audit finds the group that a scorecard gets wrong, and `repair` corrects it."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.storage import Location

_LOANS = 12_000


def _loans() -> Any:
    """The scorecard knows each borrower's debt, and misses that the young self-employed default more."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    age, debt = random.integers(20, 70, _LOANS), random.beta(2, 5, _LOANS).round(3)
    work = random.choice(["employed", "self-employed", "retired"], _LOANS, p=[0.55, 0.35, 0.1])
    odds = 4 * debt - 3.4
    missed = 1.6 * ((age < 35) & (work == "self-employed"))
    outcome = np.where(random.logistic(size=_LOANS) < odds + missed, "default", "repaid")
    columns = {"age": age, "debt": debt, "work": work, "probability": 1 / (1 + np.exp(-odds))}
    return pd.DataFrame({"id": np.arange(_LOANS), **columns, "outcome": outcome})


def _line(label: str, findings: Mapping[str, Any]) -> str:
    from lightning_ccf.forecaster.audit.verdict import alarms

    raised, brier = alarms(findings), findings["metrics"]["brier"]
    found = "no group is off by more than chance"
    if raised:
        worst = raised[0]
        found = (
            f"where {worst['name']}, {worst['observed_rate']:.0%} default and "
            f"{worst['expected_rate']:.0%} are forecast to"
        )
    return f"{label}: {found} (alarms: {len(raised)}; Brier score {brier:.4f})."


def repair_a_scorecard(out: Location) -> str:
    from lightning_ccf import repair

    settings = {"data.target": "outcome", "data.positive": "default", "data.test_share": 0.4}
    findings = repair(settings, predictions=_loans(), out=str(out)).attrs
    return "\n".join(
        [
            f"A scorecard's chances of default, on {findings['rows']:,} loans that the repair did not see",
            _line("Before repair", findings["before_repair"]),
            _line("After repair", findings),
        ]
    )
