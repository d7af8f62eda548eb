"""An audit's findings as the sections of a page."""

from itertools import accumulate

from lightning_ccf.forecaster.audit.accuracy_section import accuracy_section, amount
from lightning_ccf.forecaster.audit.group_sections import (
    decisions,
    named_groups,
    periods,
    repair_section,
    searched_groups,
)
from lightning_ccf.forecaster.audit.randomizing_section import randomizing_section
from lightning_ccf.forecaster.audit.scores import WORST_GROUP
from lightning_ccf.forecaster.audit.verdict import Findings, plain_metrics
from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.report.blocks import BarPlot, Block, LinePlot, Section, Series, Table, Text
from lightning_ccf.report.page import render_page

_EVENT_MEASURES = {
    "observed_rate": "Observed rate",
    "expected_rate": "Mean plain probability",
    "auc": "AUC of that probability",
    "brier": "Its Brier score",
}
MEASURES = {
    **_EVENT_MEASURES,
    "average_error": "Calibration error of all rows",
    WORST_GROUP: f"Calibration error of the worst {WORST_SHARE:.0%}",
    "nll": "Negative log likelihood (NLL)",
    "nll_jittered": "NLL, targets jittered within their rounding",
    "crps": "CRPS",
    "pinball": "Pinball loss at the levels 0.05, 0.5 and 0.95",
    "interval_width": "Width of the 90% interval",
    "coverage": "Share of targets in that interval",
    "deviation": "Forecast standard deviation",
    "mae": "Absolute error of the median",
    "deviance": "Deviance of the mean",
}
_PLOTTED_FEATURES = 12


def audit_page(findings: Findings, lines: list[str]) -> str:
    return render_page(f"Calibration audit: {findings['target']}", lines, audit_sections(findings))


def audit_sections(findings: Findings) -> list[Section]:
    sections: dict[str, list[Block]] = {
        "Accuracy and challengers": accuracy_section(findings),
        "Coverage and bias by group": named_groups(findings),
        "Approvals and errors by group": decisions(findings),
        "Month by month": periods(findings),
        "Groups that nobody named": searched_groups(findings),
        "Repair": repair_section(findings),
        "Which features matter": _importance(findings),
        "All rows": [_measures(findings), *_all_rows(findings)] if findings["certificate"] else [],
        "Randomizing": randomizing_section(findings),
        "How the data was read": [Text(f"{note.rstrip('.')}.", "note") for note in findings["notes"]],
    }
    return [Section(title, blocks) for title, blocks in sections.items() if blocks]


def shown_measures(findings: Findings) -> dict[str, str]:
    """An interval says nothing about a target of yes or no, and a few quantiles give no density."""
    keys = [*_EVENT_MEASURES, "nll", "average_error", WORST_GROUP] if findings["yes_or_no"] else [*MEASURES]
    if findings["given_levels"]:
        keys = [key for key in keys if key not in ("nll", "nll_jittered", "crps", "deviation")]
    return {key: MEASURES[key] for key in keys if key in findings["metrics"]}


def _measures(findings: Findings) -> Table:
    columns = {"Plain" if findings["has_plain"] else "These forecasts": plain_metrics(findings)}
    if findings["baselines"]:
        columns["Randomized" + (f" (a = {findings['a']:g})" if findings["a"] else "")] = findings["metrics"]
    rows = [
        (words, *(own[key] for own in columns.values())) for key, words in shown_measures(findings).items()
    ]
    caption = "The target is discrete, so NLL is of a chance and not of a density." * findings["discrete"]
    return Table(("Measure", *columns), rows, caption)


def _all_rows(findings: Findings) -> list[Block]:
    counts = findings["baselines"].get("unrandomized", findings)["pit_histogram"]
    rows = sum(counts)
    levels = [index / len(counts) for index in range(len(counts) + 1)]
    observed = [total / rows for total in accumulate(counts, initial=0)]
    reliability = [Series("observed", levels, observed), Series("perfect", [0, 1], [0, 1], "reference")]
    tenth = len(counts) // 10
    shares = [sum(counts[start : start + tenth]) / rows for start in range(0, len(counts), tenth)]
    return [
        LinePlot(
            "Reliability diagram",
            "Level of the forecast quantile",
            "Share of targets below it",
            reliability,
            "The calibration error is the area between the curve and the diagonal.",
        ),
        BarPlot(
            "PIT histogram",
            "CDF at the target, up to",
            "Share of rows",
            [f"{index / 10:.1f}" for index in range(1, 11)],
            {"rows": shares},
            "The PIT is the forecast chance of a value up to the true one. Flat is calibrated."
            " A U means forecasts that are too narrow, a hump too wide, a slope biased.",
            reference=0.1,
        ),
    ]


def _importance(findings: Findings) -> list[Block]:
    if not (ranked := findings["importance"]):
        return []
    what = "the forecast chance" if findings["event"] else f"the median of {findings['target']}"
    caption = (
        f"How far {what} moves, on average, when one column's values are shuffled among the rows. This "
        "shows what the model leans on, not what causes the target. Columns that carry the same facts "
        "share the credit."
    )
    if unshuffled := findings["features_not_shuffled"]:
        caption += f" The {unshuffled:,} columns that go least with the forecast were not shuffled."
    shown = ranked[:_PLOTTED_FEATURES]
    bars = {"change": [entry["change"] for entry in shown]}
    rows = [(entry["feature"], amount(entry["change"]), entry["nll_rise"]) for entry in ranked]
    return [
        BarPlot(
            "Importance",
            "",
            "Mean change",
            [entry["feature"] for entry in shown],
            bars,
            caption,
            horizontal=True,
        ),
        Table(("Feature", "Mean change", "Rise in NLL"), rows, "The figures", folded=True),
    ]
