"""The search's report."""

from collections.abc import Sequence

import pandas as pd

from lightning_ccf.report.blocks import BarPlot, Block, LinePlot, Section, Series, Table, Text
from lightning_ccf.report.curves import settings_table
from lightning_ccf.report.page import render_page
from lightning_ccf.search.tuning.search import Search

_MOST_CURVES = 6


def search_page(search: Search, table: pd.DataFrame, summary: Sequence[str]) -> str:
    scored = table[table["status"] != "failed"]
    keys = [key for key in search.space.keys if key in table]
    tried = scored[scored["kind"] != "control"]
    note = "Each trial changes several keys at once, so these show where to look, not what a key does alone."
    by_key = [plot for key in keys for plot in _by_key(search, tried, key)]
    failures = [
        Text(f"Trial {row.trial}: {row.error}", "warning")
        for row in table.dropna(subset="error").itertuples()
    ]
    sections = [
        Section("The search", [*_front(search, scored), _progress(search, scored), *_curves(search)]),
        Section("Trials", [_listing(search, table, keys), *failures]),
        Section("Each key", [Text(note, "note"), *by_key] if by_key else []),
        Section("Settings", [settings_table(search.config.plain())]),
    ]
    return render_page(f"Search for a {search.config.task}", summary, sections)


def _points(label: str, rows: pd.DataFrame, x: str, y: str) -> list[Series]:
    return [Series(label, rows[x].tolist(), rows[y].tolist(), "points")] if len(rows) else []


def _by_kind(scored: pd.DataFrame, x: str, y: str) -> list[Series]:
    others = scored[~scored["best"] & (scored["kind"] != "control")]
    return [
        *_points("best", scored[scored["best"]], x, y),
        *_points("control", scored[~scored["best"] & (scored["kind"] == "control")], x, y),
        *_points("finished", others[others["status"] == "finished"], x, y),
        *_points("stopped early", others[others["status"] == "stopped"], x, y),
    ]


def _progress(search: Search, scored: pd.DataFrame) -> LinePlot:
    metric = search.goal.metric
    better = "Higher" if search.goal.mode == "max" else "Lower"
    series = _by_kind(scored, "trial", metric)
    return LinePlot("Trials in order", "Trial", f"Validation {metric}", series, f"{better} is better.")


def _front(search: Search, scored: pd.DataFrame) -> list[LinePlot]:
    limit, metric = search.space.limit, search.goal.metric
    if limit is None:
        return []
    edge = scored[scored["front"]].sort_values(limit.metric)
    series = [
        Series("front", edge[limit.metric].tolist(), edge[metric].tolist()),
        *_by_kind(scored, limit.metric, metric),
        Series("limit", [limit.at_most] * 2, [scored[metric].min(), scored[metric].max()], "reference"),
    ]
    caption = "No trial beats one on the front in both measures. The best is chosen left of the limit."
    return [LinePlot("The trade-off", f"Validation {limit.metric}", f"Validation {metric}", series, caption)]


def _curves(search: Search) -> list[LinePlot]:
    series, metric = [], ""
    for trial in [trial for trial in search.best_first() if trial.status != "failed"][:_MOST_CURVES]:
        job = search.job(trial)
        *_, (last, _) = job.needed()
        curve, metric = job.results()[last.name]["curve"], last.goal.metric
        epochs, scores = ([row[key] for row in curve] for key in ("epoch", f"validation/{metric}"))
        series.append(Series(f"trial {trial.number}", epochs, scores))
    return [LinePlot("The best trials' last stage", "Epoch", f"Validation {metric}", series)]


def _by_key(search: Search, tried: pd.DataFrame, key: str) -> list[Block]:
    rows, dimension = tried.dropna(subset=key), search.space.keys[key]
    if rows[key].nunique() < 2:
        return []
    metric = search.goal.metric
    if not dimension.choices:
        series = _by_kind(rows, key, metric)
        return [
            LinePlot(key, key, f"Validation {metric}", series, log_x=dimension.log and rows[key].min() > 0)
        ]
    first = search.trials[0].metrics[metric]
    groups = rows.groupby(key)[metric]
    best = groups.agg(search.goal.mode) - first
    labels = [f"{value} ({count})" for value, count in groups.size().items()]
    return [
        BarPlot(
            key, "Value (trials)", f"Best {metric}, less trial 0's", labels, {key: best.tolist()}, reference=0
        )
    ]


def _listing(search: Search, table: pd.DataFrame, keys: Sequence[str]) -> Table:
    ordered = table.set_index("trial", drop=False).loc[[trial.number for trial in search.best_first()]]
    columns = ["trial", "kind", "status", "epochs", *search.watched]
    rows = [
        [
            *(row[name] for name in columns),
            ", ".join(f"{key.partition('.')[2]} {row[key]}" for key in keys if not pd.isna(row[key])),
        ]
        for row in ordered.to_dict("records")
    ]
    return Table([*columns, "settings"], rows, "Best first. Epochs of a stage that was shared count once.")
