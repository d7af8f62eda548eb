"""How the forecasts fare against their challengers, in sentences and as a section of the page."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_ccf.forecaster.audit.challengers import BOOSTING, CONSTANT, OURS
from lightning_ccf.report.blocks import Block, Table

Findings = Mapping[str, Any]
_NAMES = {OURS: "these forecasts", CONSTANT: "a constant forecast", BOOSTING: "boosted trees"}
_MEASURES = {
    "nll": "log loss",
    "brier": "Brier score",
    "auc": "AUC",
    "pinball": "pinball loss",
    "coverage": "share of targets in the interval",
    "interval_width": "width of the interval",
}


def amount(value: float) -> str:
    """A number in the target's units, as a reader would write it."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _measure(findings: Findings, key: str) -> str:
    return f"{findings['deviance']} of the mean" if key == "deviance" else _MEASURES[key]


def _outcome(lead: Sequence[float]) -> str:
    return "ahead" if lead[1] > 0 else "behind" if lead[2] < 0 else "within chance"


def challengers_in_words(findings: Findings) -> str:
    contest, sentences = findings["challengers"], []
    for name, leads in contest["leads"].items():
        outcomes = {key: _outcome(lead) for key, lead in leads.items() if key != "brier"}
        found = {*outcomes.values()}
        if "behind" in found:
            claim = "are partly worse than" if "ahead" in found else "are worse than"
        else:
            claim = "do not beat" if "ahead" not in found else "beat" if len(found) == 1 else "partly beat"
        figures = [
            f"the {_measure(findings, key)} is {amount(contest['scores'][OURS][key])} against "
            f"{amount(contest['scores'][name][key])}{' (within chance)' * (outcome == 'within chance')}"
            for key, outcome in outcomes.items()
        ]
        sentences.append(f"These forecasts {claim} {_NAMES[name]}: {', and '.join(figures)}.")
    return " ".join(sentences)


def accuracy_section(findings: Findings) -> list[Block]:
    contest = findings["challengers"]
    scores, learned = contest["scores"], contest["learned_rows"]
    rows = [(_measure(findings, key), *(own[key] for own in scores.values())) for key in scores[OURS]]
    source = f"{learned:,} of the run's rows" if learned else "one half of these rows to forecast the other"
    caption = (
        f"The plain forecasts on {contest['rows']:,} rows. The challengers learned from {source}. The trees "
        "are scikit-learn's, with no monotone constraint, and their interval is widened by split conformal "
        "prediction."
    )
    leads = [
        (
            _NAMES[name],
            _measure(findings, key),
            amount(lead[0]),
            " to ".join(map(amount, lead[1:])),
            _outcome(lead),
        )
        for name, own in contest["leads"].items()
        for key, lead in own.items()
    ]
    heads = ("Against", "Measure", "Lead", f"{findings['confidence']:.0%} interval", "These forecasts are")
    paired = "The lead is the challenger's loss less ours. Its interval leaves out the luck of training."
    blocks: list[Block] = [Table(("Measure", *(_NAMES[name].capitalize() for name in scores)), rows, caption)]
    return blocks + [Table(heads, leads, paired)] * bool(leads)
