"""The audit page's sections on groups: the named ones, and those that a search found."""

from collections.abc import Sequence

from lightning_ccf.forecaster.audit.verdict import Findings, Group, amount, diagnosis, quoted, repair_in_words
from lightning_ccf.forecaster.metrics.uniformity import chance_error
from lightning_ccf.report.blocks import BarPlot, Block, LinePlot, Series, Table, Text

_SEARCHES = {"quadrant": "Median splits", "adversary": "Learned adversary"}
_PLOTTED_GROUPS, _LISTED_GROUPS = 12, 200
_ERRORS = (
    "The error is 0 for perfect calibration and at most 0.5. A small group errs by chance, so each stands "
    "beside a perfect forecaster's mean error at its size. All figures are of the plain forecasts."
)
_AMOUNTS = " Actual over expected compares the sums of the amounts, with the very largest capped."
_TIES = " A target that ties with a quantile counts on the side that favours the forecast."


def _cells(findings: Findings, group: Group) -> dict[str, object]:
    also = f" (also: {quoted(group['also'], 3)})" if group["also"] else ""
    cells: dict[str, object] = {"Group": group["name"] + also, "Rows": group["rows"]}
    if findings["event"]:
        cells |= {
            "Observed rate": f"{group['observed_rate']:.1%}",
            "Forecast rate": f"{group['expected_rate']:.1%}",
        }
    if findings["given_levels"]:
        shares = zip(findings["counted_levels"], group["shares_above"], strict=True)
        cells |= {f"Up to q{level:g}": f"{1 - above:.1%}" for level, above in shares}
    elif not findings["yes_or_no"]:
        cells |= {
            "Mean target": amount(group["mean_target"]),
            "Mean forecast": amount(group["mean_forecast"]),
            "Actual over expected": f"{group['amount_ratio']:.2f}",
            "In the 90% interval": f"{group['coverage']:.1%}",
        }
    finding = f"ALARM: {diagnosis(group, findings)[0]}" if group["alarm"] else "within chance"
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
    caption = _ERRORS + explained + left_out * (len(ranked) > _LISTED_GROUPS)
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
        plots.append(plot("Coverage by group", "Share of targets in the 90% interval", {"": "coverage"}, 0.9))
    return [*plots, table]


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


def worst_group_curve(findings: Findings) -> LinePlot:
    shares = [point["share"] for point in findings["worst_group_curve"]]
    served = "randomized" if findings["baselines"] else "these forecasts"
    series = [Series(served, shares, [point["error"] for point in findings["worst_group_curve"]])]
    series += [Series("plain", shares, base["worst_group_curve"]) for base in findings["baselines"].values()]
    series.append(
        Series("chance", shares, [chance_error(share * findings["rows"]) for share in shares], "reference")
    )
    caption = (
        "These groups are picked with the labels, so even a perfect forecaster that does not randomize "
        "has an error of 0.4 at a share of 0.2. The curve raises no alarm."
    )
    return LinePlot("Worst-group curve", "Share of the rows", "Calibration error", series, caption)
