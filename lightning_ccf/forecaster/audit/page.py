"""An audit's findings as the sections of a page."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from lightning_ccf.forecaster.audit.group_sections import (
    named_groups,
    repair_section,
    searched_groups,
    worst_group_curve,
)
from lightning_ccf.forecaster.audit.verdict import (
    Findings,
    amount,
    certificate_in_words,
    gate_in_words,
    plain_metrics,
    summary,
)
from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.report.blocks import BarPlot, Block, LinePlot, Section, Series, Table, Text
from lightning_ccf.report.page import render_page

_WORST = f"worst_group@{WORST_SHARE}"
_EVENT_MEASURES = {
    "observed_rate": "Observed rate",
    "expected_rate": "Mean plain probability",
    "auc": "AUC of that probability",
    "brier": "Its Brier score",
}
MEASURES = {
    **_EVENT_MEASURES,
    "average_error": "Calibration error of all rows",
    _WORST: f"Calibration error of the worst {WORST_SHARE:.0%}",
    "nll": "Negative log likelihood (NLL)",
    "nll_jittered": "NLL, targets jittered within their rounding",
    "crps": "CRPS",
    "pinball": "Pinball loss at the levels 0.05, 0.5 and 0.95",
    "interval_width": "Width of the 90% interval",
    "coverage": "Share of targets in that interval",
    "deviation": "Forecast standard deviation",
    "mae": "Absolute error of the median",
}
_PLOTTED_FEATURES = 12


def audit_page(findings: Findings) -> str:
    lines = summary(findings)
    if gate := findings.get("gate"):
        lines.insert(0, gate_in_words(gate))
    return render_page(f"Calibration audit: {findings['target']}", lines, audit_sections(findings))


def audit_sections(findings: Findings) -> list[Section]:
    sections: dict[str, list[Block]] = {
        "Coverage and bias by group": named_groups(findings),
        "Groups that nobody named": searched_groups(findings),
        "Repair": repair_section(findings),
        "Which features matter": _importance(findings),
        "All rows": [_measures(findings), *_all_rows(findings)],
        "The price of randomizing": [*_prices(findings), worst_group_curve(findings)],
        "Certificate": _certificate(findings["certificate"]),
        "How the data was read": [Text(f"{note.rstrip('.')}.", "note") for note in findings["notes"]],
    }
    return [Section(title, blocks) for title, blocks in sections.items() if blocks]


def shown_measures(findings: Findings) -> dict[str, str]:
    """An interval says nothing about a target of yes or no, and a few quantiles give no density."""
    keys = [*_EVENT_MEASURES, "nll", "average_error", _WORST] if findings["yes_or_no"] else [*MEASURES]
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


def _prices(findings: Findings) -> list[Block]:
    if not (points := findings["trade_off"]):
        return []
    decision = findings["decision"]
    bad = f"{findings['target']} is above {amount(decision['bad_above'])}"
    explanation = (
        "Randomizing adds no knowledge. It widens the forecasts and moves each by a draw, so that groups "
        "which no search can find are calibrated too. A smaller a randomizes more. The decision that is "
        "priced here approves a row if the chance that "
        f"{findings['event'] if findings['yes_or_no'] else bad} is at most "
        f"{decision['tolerated_chance']:.0%}."
    )
    heads = (
        "a",
        "Width of the 90% interval",
        f"Error of the worst {WORST_SHARE:.0%}",
        "Decisions that the draw changes",
        "Certified error",
        "Test rows needed to certify",
    )
    rows = [
        (
            f"{point['a']:g}" + "\xa0(in\xa0use)" * (point["a"] == findings["a"]),
            amount(point["interval_width"]),
            f"{point[_WORST]:.3f}",
            f"{point['decisions_changed']:.1%}",
            f"{point['certified']:.2f}" if point["certified"] < 0.5 else "tells nothing",
            point["rows_needed"],
        )
        for point in points
    ]
    caption = (
        "Worked out on a sample of rows (for a run, its validation rows). The certified error is the bound "
        f"to expect for any group of {WORST_SHARE:.0%}, from as many rows as were audited."
    )
    return [Text(explanation), Table(heads, rows, caption)]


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


def _certificate(certificate: Mapping[str, Any]) -> list[Block]:
    evidence = (
        f"In {certificate['violations']:,} of {certificate['rows']:,} independent rows, the PIT lies "
        f"{certificate['epsilon']:g} or more from r. So with {certificate['confidence']:.1%} confidence that "
        f"happens at a rate of at most {certificate['rate_bound']:.4f} (Clopper-Pearson; Hoeffding gives "
        f"{certificate['hoeffding_rate_bound']:.4f}). It holds for new rows drawn like these, and for groups "
        "that are chosen without seeing r."
    )
    rows: list[tuple[str, object]] = [
        (
            f"Error of any group of {g['share']:.0%} or more",
            g["error_bound"] if g["error_bound"] < 0.5 else "tells nothing",
        )
        for g in certificate["groups"]
    ]
    rows += [
        (
            f"Share of individuals with error above {i['error']:g}",
            i["share_beyond"] if i["share_beyond"] < 1 else "tells nothing",
        )
        for i in certificate["individuals"]
    ]
    return [Text(certificate_in_words(certificate)), Text(evidence), Table(("Claim", "At most"), rows)]
