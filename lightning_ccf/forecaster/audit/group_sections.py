"""The audit page's sections on groups: the named ones, their decisions, the months, and those of a search."""

from collections.abc import Sequence

from lightning_ccf.forecaster.audit.accuracy_section import amount
from lightning_ccf.forecaster.audit.verdict import (
    Findings,
    Group,
    decision_in_words,
    diagnosis,
    quoted,
    repair_in_words,
)
from lightning_ccf.report.blocks import BarPlot, Block, Table, Text

_SEARCHES = {"quadrant": "Median splits", "adversary": "Learned adversary"}
_PLOTTED_GROUPS, _LISTED_GROUPS, _LEAST_COMPARED = 12, 200, 30
_ERRORS = (
    "The error is 0 for perfect calibration and at most 0.5. A small group errs by chance, so each stands "
    "beside a perfect forecaster's mean error at its size. All figures are of the plain forecasts."
)
_AMOUNTS = " The test of the amounts caps the very largest, so one huge target raises no alarm."
_STATED_ALONE = {
    "means": "Means alone say nothing of the spread, so only each group's sum is tested.",
    "interval": "Only the share of targets in the interval is tested. One on an end counts in its favour.",
}
_RATES = {
    "approved": "Approved",
    "bad_among_approved": "Bad among the approved",
    "good_refused": "Good rows refused",
    "bad_approved": "Bad rows approved",
}
_TIES = " A target that ties with a quantile counts on the side that favours the forecast."


def _cells(findings: Findings, group: Group) -> dict[str, object]:
    also = f" (also: {quoted(group['also'], 3)})" if group["also"] else ""
    cells: dict[str, object] = {"Group": group["name"] + also, "Rows": group["rows"]}
    if findings["event"]:
        cells |= {
            "Observed rate": f"{group['observed_rate']:.1%}",
            "Forecast rate": f"{group['expected_rate']:.1%}",
        }
    finding = f"ALARM: {diagnosis(group, findings)[0]}" if group["alarm"] else "within chance"
    sums = {"Mean target": amount(group["mean_target"]), "Mean forecast": amount(group["mean_forecast"])}
    is_ratio = group["mean_target"] >= 0 and group["mean_forecast"] > 0
    sums["Actual over expected"] = f"{group['mean_target'] / group['mean_forecast']:.2f}" if is_ratio else ""
    if findings["states"] == "means":
        return cells | sums | {"Finding": finding}
    if findings["states"] == "interval":
        return cells | {"In the interval": f"{group['coverage']:.1%}", "Finding": finding}
    if findings["given_levels"]:
        shares = zip(findings["counted_levels"], group["shares_above"], strict=True)
        cells |= {f"Up to q{level:g}": f"{1 - above:.1%}" for level, above in shares}
    elif not findings["yes_or_no"]:
        cells |= {
            **sums,
            "In the 90% interval": f"{group['coverage']:.1%}",
        }
    return cells | {
        "Error": f"{group['plain_error']:.3f}",
        "By chance": f"{group['plain_chance_error']:.3f}",
        "Finding": finding,
    }


def _table(rows: Sequence[dict[str, object]], caption: str, folded: bool = False) -> Table:
    return Table(list(rows[0]), [list(row.values()) for row in rows], caption, folded)


def _clearest_first(groups: Sequence[Group]) -> list[Group]:
    """Alarms come first. Beyond that, a few groups keep their columns' order."""
    many = len(groups) > _PLOTTED_GROUPS
    return sorted(groups, key=lambda g: (not g["alarm"], -many * g["plain_error"] / g["plain_chance_error"]))


def named_groups(findings: Findings) -> list[Block]:
    whole, *others = findings["groups"]
    ranked = _clearest_first([group for group in others if group["kind"] == "named"])
    left_out = f" These are the {_LISTED_GROUPS} clearest of {len(ranked):,}; the JSON file has all."
    explained = _TIES if findings["given_levels"] else _AMOUNTS * (not findings["yes_or_no"])
    caption = _STATED_ALONE.get(findings["states"], _ERRORS + explained) + left_out * (
        len(ranked) > _LISTED_GROUPS
    )
    table = _table([_cells(findings, group) for group in [whole, *ranked[:_LISTED_GROUPS]]], caption)
    if not ranked:
        return [table, Text("No groups were named. Add --groups COLUMN,COLUMN to `lccf audit`.", "note")]
    shown = ranked[:_PLOTTED_GROUPS]

    def plot(title: str, label: str, series: dict[str, str], reference: float | None = None) -> BarPlot:
        bars = {words: [group[key] for group in shown] for words, key in series.items()}
        return BarPlot(
            title, "", label, [g["name"] for g in shown], bars, reference=reference, horizontal=True
        )

    plots = []
    if findings["event"]:
        rates = {"observed": "observed_rate", "forecast": "expected_rate"}
        plots.append(plot("Rate by group", f"Share in which {findings['event']}"[:60], rates))
    if not (findings["yes_or_no"] or findings["given_levels"]):
        means = {"observed": "mean_target", "forecast": "mean_forecast"}
        plots.append(plot("Bias by group", f"Mean of {findings['target']}"[:60], means))
    if not findings["yes_or_no"] and findings["states"] == "distribution":
        plots.append(plot("Coverage by group", "Share of targets in the 90% interval", {"": "coverage"}, 0.9))
    return [*plots, table]


def decisions(findings: Findings) -> list[Block]:
    """For the hidden columns' groups; or without any, for all named groups."""
    whole, *others = findings["groups"]
    if "decisions" not in whole:
        return []
    named = [group for group in others if group["kind"] == "named"]
    named = [group for group in named if group["column"] in findings["protected"]] or named
    rows = []
    for group in [whole, *named[:_LISTED_GROUPS]]:
        rates = group["decisions"]
        peers = [g for g in named if g["column"] == group.get("column") and g["rows"] >= _LEAST_COMPARED]
        highest = max((g["decisions"]["approved"] for g in peers), default=0)
        shown = {words: None if rates[key] is None else f"{rates[key]:.1%}" for key, words in _RATES.items()}
        ratio = f"{rates['approved'] / highest:.2f}" if highest else None
        rows.append({"Group": group["name"], "Rows": group["rows"], **shown, "Approval ratio": ratio})
    caption = (
        "These are the plain forecasts' decisions. The ratio sets a group's approval rate against the "
        f"highest among its column's groups of {_LEAST_COMPARED} rows or more. Calibrated forecasts can "
        "still give groups unequal rates. evaluation.threshold and evaluation.tolerated_chance set the rule."
    )
    return [Text(decision_in_words(findings)), _table(rows, caption, folded=len(rows) > 2 * _PLOTTED_GROUPS)]


def periods(findings: Findings) -> list[Block]:
    if not (found := [group for group in findings["groups"] if group["kind"] == "period"]):
        return []
    series = {"observed": "mean_target", "forecast": "mean_forecast"}
    label = f"Mean of {findings['target']}"[:60]
    if findings["given_levels"]:
        series, label = {"": "coverage"}, "Share of targets in the interval"
    bars = {words: [group[key] for group in found] for words, key in series.items()}
    plot = BarPlot("Over time", "", label, [group["value"] for group in found], bars, horizontal=True)
    caption = "Rows of one period often share its luck, such as its weather, so one period's alarm may pass."
    return [plot, _table([_cells(findings, group) for group in found], caption)]


def searched_groups(findings: Findings) -> list[Block]:
    found = [
        {"Search": _SEARCHES[g["kind"]], **_cells(findings, g)}
        for g in findings["groups"]
        if g["kind"] in _SEARCHES
    ]
    caption = (
        "The worst group that each search found from the features. The median splits' alarm allows for the "
        "number tried. The adversary chose its group on half of the rows and is scored on the other half."
    )
    blocks: list[Block] = [_table(found, caption)] if found else []
    if len(found) < len(_SEARCHES):
        missing = "A search that is not listed found a group that has another name here, or had too few rows."
        blocks.append(Text(missing, "note"))
    if left_out := findings["columns_not_searched"]:
        blocks.append(Text(f"The last {left_out:,} columns and categories were not searched.", "warning"))
    return blocks


def repair_section(findings: Findings) -> list[Block]:
    blocks: list[Block] = [Text(line) for line in repair_in_words(findings)]
    if before := findings.get("before_repair"):
        rows = [_cells(before, group) for group in _clearest_first(before["groups"])[:_LISTED_GROUPS]]
        blocks.append(_table(rows, "The same rows before the repair", folded=len(rows) > _PLOTTED_GROUPS))
    return blocks
