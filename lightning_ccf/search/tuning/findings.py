"""What a search leaves: trials.parquet, the finding in words, and the report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from lightning_ccf.core.storage import Location
from lightning_ccf.data.writing import write_table
from lightning_ccf.recommender.report.verdict import IDLE_NETWORK, serves_network
from lightning_ccf.search.tuning.choosing import front
from lightning_ccf.search.tuning.page import search_page
from lightning_ccf.search.tuning.search import Search
from lightning_ccf.search.tuning.trials import describe

_COSTS = ("epochs", "resumed_from_step", "started", "seconds", "training_seconds", "process", "error")
# A forecaster pays for its calibration in these.
_PRICES = {"pinball": "the pinball loss", "crps": "the CRPS"}


def write_findings(search: Search, metrics: Mapping[str, Any], folder: Location) -> pd.DataFrame:
    table, summary = trials_table(search), _summary(search, metrics)
    write_table(pa.Table.from_pandas(table, preserve_index=False), folder / "trials.parquet")
    (folder / "report.html").write_bytes(search_page(search, table, summary).encode())
    shown = ["trial", "kind", "status", *search.watched, *(key for key in search.space.keys if key in table)]
    table.attrs = {"summary": summary, "best": search.best_first()[0].settings, "metrics": dict(metrics)}
    table.attrs["main_columns"] = shown
    return table


def trials_table(search: Search) -> pd.DataFrame:
    """A searched key is empty where it has no effect. All metrics are on validation rows."""
    trials, limit = search.best_first(), search.space.limit
    rows = [{"trial": t.number, "kind": t.kind, "status": t.status, "best": t is trials[0]} for t in trials]
    table = pd.DataFrame(rows)
    if limit:
        table["front"] = table["trial"].isin([trial.number for trial in front(trials, search.goal, limit)])
    values = [search.searched_values(trial.number) for trial in trials]
    for key in dict.fromkeys([*search.space.keys, *search.space.control]):
        column = pd.Series(pd.array([own.get(key) for own in values]))
        if column.notna().any():
            table[key] = column.astype("string") if column.dtype == object else column
    scores = pd.DataFrame([trial.metrics for trial in trials], index=table.index, dtype=float)
    costs = pd.DataFrame([{name: getattr(trial, name) for name in _COSTS} for trial in trials])
    costs = costs.assign(started=pd.to_datetime(costs["started"], unit="s", utc=True)).astype(
        {"error": "string"}
    )
    return pd.concat([table, scores, costs], axis=1).sort_values("trial", ignore_index=True)


def _summary(search: Search, metrics: Mapping[str, Any]) -> list[str]:
    trials, limit = search.best_first(), search.space.limit
    best = trials[0]

    def scores(values: Mapping[str, float]) -> str:
        return " and ".join(f"{name} {values[name]:.4f}" for name in search.watched)

    which = {"control": "the control", "given": "the config as given", "drawn": "a drawn one"}[best.kind]
    lines = [
        f"The best of {len(trials)} trials is trial {best.number}, {which}, with {scores(best.metrics)} on "
        f"validation rows{': ' + describe(best.settings) if best.settings else ''}."
    ]
    if limit and best.metrics[limit.metric] > limit.at_most:
        lines.append(
            f"No trial kept {limit.metric} within {limit.at_most:g}, so this is only the nearest. "
            "Raise tune.limit or tune.trials, or widen the space."
        )
    elif limit:
        lines.append(
            f"It has the best {search.goal.metric} among those with {limit.metric} up to {limit.at_most:g}."
        )
    for control in (trial for trial in trials if trial.kind == "control" and trial is not best):
        lines.append(f"The control has {scores(control.metrics)}.")
        changes = [
            f"{words} by {best.metrics[name] / control.metrics[name] - 1:+.0%}"
            for name, words in _PRICES.items()
            if control.metrics.get(name) and name in best.metrics
        ]
        if changes:
            lines.append(
                f"Against the control, the best trial changes {' and '.join(changes)}. Lower is better."
            )
    if all(name in metrics["test"] for name in search.watched):
        lines.append(
            f"On the test rows, which the search never read, the best trial has {scores(metrics['test'])}. "
            "Its validation figure flatters it, since it was chosen by that figure."
        )
    if not serves_network(metrics):
        lines.append(f"The best trial serves no network. {IDLE_NETWORK}")
    if failed := [trial for trial in trials if trial.status == "failed"]:
        lines.append(f"{len(failed)} failed; the column `error` of trials.parquet says why.")
    return lines
