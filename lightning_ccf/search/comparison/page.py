"""The comparison's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from lightning_ccf.recommender.ccf.compare_config import POPULARITY
from lightning_ccf.recommender.report.exposure import traffic_blocks
from lightning_ccf.report.blocks import BarPlot, Section, Table, Text
from lightning_ccf.report.curves import settings_table
from lightning_ccf.report.page import render_page
from lightning_ccf.search.comparison.verdicts import CONTROL, lower_is_better
from lightning_ccf.search.tuning.trials import describe

_METHOD = (
    "Settings and the control were chosen on validation rows, and each model read the test rows once. "
    "An interval covers the draw of users (a paired bootstrap) and of seeds (Student's t). It does not cover "
    "the luck of the search, and the verdict holds for this data and this budget. One that includes zero "
    "leaves room for a gain as large as its upper end."
)
_SHOWN = {
    "arm": "Arm",
    "value": "Mean",
    "seed_deviation": "Deviation over seeds",
    "difference": "Difference",
    "low": "Low",
    "high": "High",
    "verdict": "Verdict",
}


def comparison_page(table: pd.DataFrame, settings: Mapping[str, Any]) -> str:
    found, main = table.attrs, table.attrs["main_metrics"]
    others = table.loc[~table["metric"].isin(main), ["metric", *_SHOWN]]
    arms = [
        [
            name,
            arm["trials"],
            arm["search_epochs"],
            arm["epochs"],
            arm["validation"],
            describe(arm["chosen"]) or None,
        ]
        for name, arm in found["arms"].items()
    ]
    columns = ["Arm", "Trials", "Epochs searched", "Epochs a run", f"Validation {main[0]}", "Chosen"]
    sections = [
        Section("Each arm less the control", [plot for metric in main for plot in _plot(table, metric)]),
        *(Section(metric, [_figures(table[table["metric"] == metric])]) for metric in main),
        Section("On explored traffic", traffic_blocks(found["traffic"], "The control")),
        Section("What each arm was given", [Table(columns, arms), Text(_METHOD, "note")]),
        Section(
            "More",
            [
                Table(
                    ["Metric", *_SHOWN.values()], others.to_numpy().tolist(), "The other metrics", folded=True
                ),
                settings_table(settings),
            ],
        ),
    ]
    return render_page("Arms against their control", found["summary"], sections)


def _figures(rows: pd.DataFrame) -> Table:
    return Table(list(_SHOWN.values()), rows[list(_SHOWN)].to_numpy().tolist())


def _plot(table: pd.DataFrame, metric: str) -> Sequence[BarPlot]:
    """Popularity is left out, since its distance would dwarf the others'."""
    rows = table[(table["metric"] == metric) & (table["verdict"] != CONTROL) & (table["arm"] != POPULARITY)]
    plot = BarPlot(
        metric,
        "Arm",
        f"Difference from {table.attrs['control']}",
        rows["arm"].tolist(),
        {metric: rows["difference"].tolist()},
        f"Lines are 95% intervals. {'Left' if lower_is_better(metric) else 'Right'} of zero is better.",
        intervals={metric: list(zip(rows["low"], rows["high"], strict=True))},
        reference=0,
        horizontal=True,
    )
    return [plot] if len(rows) else []
