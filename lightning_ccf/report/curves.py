"""Plots of what the stages logged in each epoch, and the table of a run's settings."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.task import Curves
from lightning_ccf.report.blocks import LinePlot, Series, Table


def learning_curves(curves: Curves, key: str, title: str, y_label: str, caption: str = "") -> list[LinePlot]:
    """One plot of `key`, with the stages end to end; or none, if no stage logged it."""
    series, epochs_before = [], 0
    for stage, rows in curves.items():
        logged = [row for row in rows if key in row]
        if logged:
            epochs = [epochs_before + int(row["epoch"]) for row in logged]
            series.append(Series(stage, epochs, [row[key] for row in logged]))
        epochs_before += len(rows)
    return [LinePlot(title, "Epoch", y_label, series, caption)] if series else []


def settings_table(settings: Mapping[str, Any]) -> Table:
    rows = [(key, str(value)) for key, value in flatten(settings).items() if value is not None]
    return Table(("Key", "Value"), rows, "The resolved config", folded=True)
