"""A run's page: the audit of its test rows, and how training went."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.task import Curves
from lightning_ccf.forecaster.audit.page import audit_sections, shown_measures
from lightning_ccf.forecaster.audit.verdict import summary
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.report.blocks import Block, Section, Table
from lightning_ccf.report.curves import learning_curves, settings_table
from lightning_ccf.report.data_wait import data_wait_notes
from lightning_ccf.report.page import render_page


def run_page(config: ForecasterConfig, metrics: Mapping[str, Any], curves: Curves) -> str:
    findings = metrics["details"]["test"]
    rows = [
        (words, metrics["validation"][key], metrics["test"][key])
        for key, words in shown_measures(findings).items()
    ]
    training: list[Block] = [
        *learning_curves(curves, "validation/loss", "Validation loss", "Loss", "The lowest picks the epoch."),
        *data_wait_notes(metrics, config.scaling),
        Table(
            ("Measure", "Validation", "Test"),
            rows,
            "The randomized forecasts on both held-out splits"
            if findings["baselines"]
            else "Both held-out splits",
            folded=True,
        ),
        settings_table(config.plain()),
    ]
    title = f"Forecaster ({config.forecaster.name}): {findings['target']}"
    return render_page(title, summary(findings), [*audit_sections(findings), Section("Training", training)])
