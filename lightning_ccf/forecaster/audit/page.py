"""An audit's findings as the sections of a page."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from lightning_ccf.forecaster.audit.verdict import (
    Findings,
    certificate_in_words,
    direction,
    gate_in_words,
    summary,
)
from lightning_ccf.forecaster.config import WORST_SHARE
from lightning_ccf.forecaster.metrics.uniformity import chance_error
from lightning_ccf.report.blocks import BarPlot, Block, LinePlot, Section, Series, Table, Text
from lightning_ccf.report.page import render_page

_WORST = f"worst_group@{WORST_SHARE}"
MEASURES = {
    "average_error": "Calibration error of all rows",
    _WORST: f"Calibration error of the worst {WORST_SHARE:.0%}",
    "nll": "Negative log likelihood (NLL)",
    "nll_jittered": "NLL, targets jittered within their rounding",
    "crps": "CRPS",
    "interval_width": "Width of the 90% interval",
    "coverage": "Share of targets in that interval",
    "deviation": "Forecast standard deviation",
    "mae": "Absolute error of the median",
}
_SEARCHES = {"quadrant": "Median splits of two features", "adversary": "Learned adversary"}
_PLOTTED_GROUPS, _LISTED_GROUPS = 12, 200
_GROUP_COLUMNS = ("Rows", "Share", "Error", "By chance", "Finding")


def audit_page(findings: Findings) -> str:
    lines = summary(findings)
    if gate := findings.get("gate"):
        lines.insert(0, gate_in_words(gate))
    return render_page(f"Calibration audit: {findings['target']}", lines, audit_sections(findings))


def audit_sections(findings: Findings) -> list[Section]:
    sections = [
        Section("Calibration and its price", _price(findings)),
        Section("All rows", _all_rows(findings)),
        Section("Named groups", _named([g for g in findings["groups"] if g["kind"] == "named"])),
        Section("Groups that nobody named", _searched(findings)),
        Section("Certificate", _certificate(findings["certificate"])),
    ]
    notes = [Text(f"{note.rstrip('.')}.", "note") for note in findings["notes"]]
    return sections + ([Section("How the data was read", notes)] if notes else [])


def _price(findings: Findings) -> list[Block]:
    label = "These forecasts" if findings["a"] in (None, 1) else f"These forecasts (a = {findings['a']:g})"
    columns = {label: findings["metrics"]}
    if base := findings["baselines"].get("unrandomized"):
        columns["Not randomized (a = 1)"] = base["metrics"]
    rows = [(words, *(metrics[key] for metrics in columns.values())) for key, words in MEASURES.items()]
    caption = "Randomizing lowers the worst group's error by widening the forecasts. It adds no knowledge."
    blocks: list[Block] = [Table(("Measure", *columns), rows, caption)]
    if findings["discrete"]:
        blocks.append(Text("The target is discrete: the PIT is randomized, and NLL is of a mass.", "note"))
    if points := findings["trade_off"]:
        keys = ("a", _WORST, "interval_width", "nll", "crps")
        heads = ("a", f"Worst {WORST_SHARE:.0%}", "Interval width", "NLL", "CRPS")
        caption = "The dial at other settings, on a sample of rows (for a run, its validation rows)"
        blocks.append(Table(heads, [[point[key] for key in keys] for point in points], caption, folded=True))
    return blocks


def _all_rows(findings: Findings) -> list[Block]:
    counts, rows = findings["pit_histogram"], findings["rows"]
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
            "Flat is calibrated. A U means forecasts that are too narrow, a hump too wide, a slope biased.",
            reference=0.1,
        ),
    ]


def _cells(group: Mapping[str, Any]) -> list[object]:
    finding = f"ALARM: {direction(group)}" if group["alarm"] else "within chance"
    return [group["rows"], f"{group['share']:.1%}", group["error"], group["chance_error"], finding]


def _named(groups: Sequence[Mapping[str, Any]]) -> list[Block]:
    if not groups:
        return [Text("No groups were named. Add --groups COLUMN,COLUMN to `lccf audit`.", "note")]
    ranked = sorted(groups, key=lambda group: -group["error"] / group["chance_error"])
    shown = ranked[:_PLOTTED_GROUPS]
    bars = {"error": [g["error"] for g in shown], "by chance alone": [g["chance_error"] for g in shown]}
    caption = (
        "A small group errs by chance, so each stands beside a perfect forecaster's mean error at its size."
    )
    left_out = f"The {_LISTED_GROUPS} clearest of {len(ranked):,}; the JSON file has all." * (
        len(ranked) > _LISTED_GROUPS
    )
    return [
        BarPlot(
            "Error by group",
            "",
            "Calibration error",
            [g["name"][:40] for g in shown],
            bars,
            caption,
            horizontal=True,
        ),
        Table(
            ("Group", *_GROUP_COLUMNS), [[g["name"], *_cells(g)] for g in ranked[:_LISTED_GROUPS]], left_out
        ),
    ]


def _searched(findings: Findings) -> list[Block]:
    found = [
        [_SEARCHES[g["kind"]], g["name"], *_cells(g)] for g in findings["groups"] if g["kind"] in _SEARCHES
    ]
    caption = (
        "The worst group that each search found from the features. The median splits' alarm allows for the "
        "number tried. The adversary chose its group on half of the rows and is scored on the other half."
    )
    blocks: list[Block] = [Table(("Search", "Group", *_GROUP_COLUMNS), found, caption)] if found else []
    if not any(group["kind"] == "adversary" for group in findings["groups"]):
        blocks.append(
            Text("The learned adversary had too few rows, or no features, to work with.", "warning")
        )
    if left_out := findings["columns_not_searched"]:
        blocks.append(Text(f"The last {left_out:,} columns and categories were not searched.", "warning"))
    shares = [point["share"] for point in findings["worst_group_curve"]]
    series = [Series("these forecasts", shares, [point["error"] for point in findings["worst_group_curve"]])]
    series += [
        Series("not randomized", shares, base["worst_group_curve"]) for base in findings["baselines"].values()
    ]
    series.append(
        Series("chance", shares, [chance_error(share * findings["rows"]) for share in shares], "reference")
    )
    caption = (
        "These groups are picked with the labels, so even a perfect forecaster that does not randomize "
        "has an error of 0.4 at a share of 0.2. The curve raises no alarm."
    )
    return [*blocks, LinePlot("Worst-group curve", "Share of the rows", "Calibration error", series, caption)]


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
