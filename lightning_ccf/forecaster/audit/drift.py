"""Monitoring before the targets are known: have the features, or the forecasts, moved since training?"""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.forecaster.audit.accuracy_section import Findings, amount
from lightning_ccf.forecaster.audit.verdict import quoted
from lightning_ccf.forecaster.model import ForecastModel, Forecasts, in_batches
from lightning_ccf.forecaster.serving.columns import plain_outputs
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.groups import Grouping, naming_people
from lightning_ccf.report.blocks import BarPlot, Block, Section, Table, Text
from lightning_ccf.report.page import render_page

Floats = NDArray[np.float64]
# Credit scoring's rule of thumb: a population stability index under this is no change worth a look.
NOTABLE_PSI = 0.1
_MOST_CATEGORIES, _FORECAST_ROWS, _PLOTTED = 20, 20_000, 15
COLUMNS = [
    "kind",
    "name",
    "psi",
    "alarm",
    "moved_most",
    "share_before",
    "share_now",
    "mean_before",
    "mean_now",
]


def drift(model: ForecastModel, before: pa.Table, now: pa.Table, confidence: float) -> dict[str, Any]:
    """Each feature's and each forecast's drift from the rows `before` to the rows `now`."""
    profile, columns = model.profile, model.profile.columns
    cells = [Cells.of(profile, table) for table in (before, now)]
    # Later rows have later dates, and a month of them lies in one month.
    apart = {*columns.dates, *columns.date_parts, columns.time, *columns.carried, *naming_people(profile)}
    found = [
        _of_categories(name, Grouping(profile, name).labels, *(own[name].numpy() for own in cells))
        if name in profile.categories
        else _of_numbers("feature", name, *(own[name].numpy() for own in cells))
        for name in (*cells[1].numeric, *cells[1].categorical)
        if name not in apart
    ]
    earlier, later = (_forecasts(model, table) for table in (before, now))
    found += [_of_numbers("forecast", name, earlier[name], later[name]) for name in earlier]
    for entry in found:
        entry["alarm"] = entry.pop("chance") <= (1 - confidence) / len(found) and entry["psi"] >= NOTABLE_PSI
    return {
        "target": columns.target,
        "rows": len(now),
        "rows_before": len(before),
        "confidence": confidence,
        "drift": sorted(found, key=lambda entry: (not entry["alarm"], -entry["psi"])),
    }


def _forecasts(model: ForecastModel, table: pa.Table) -> dict[str, Floats]:
    chosen = table.take(np.random.default_rng(0).permutation(len(table))[:_FORECAST_ROWS])
    pieces = [plain_outputs(Forecasts.of(model, batch)) for batch in in_batches(chosen)]
    names = ["probability"] if model.profile.target.yes_or_no and "probability" in pieces[0] else pieces[0]
    return {name: torch.cat([piece[name] for piece in pieces]).numpy() for name in names}


def _of_categories(name: str, labels: list[str], *codes: NDArray[np.int64]) -> dict[str, Any]:
    """Code 0 is for new and rare values. The learned ones beyond the commonest share a last bin."""
    labels = [*labels[:_MOST_CATEGORIES], "(less common values)"]
    return _compared("feature", name, labels, [own.clip(max=len(labels) - 1) for own in codes])


def _of_numbers(kind: str, name: str, before: Floats, now: Floats) -> dict[str, Any]:
    """The bins are the tenths of the rows before, and one for gaps. A common value has a bin of its own."""
    known = [own[~np.isnan(own)] for own in (before, now)]
    tenths = np.quantile(known[0] if len(known[0]) else [0.0], np.arange(1, 10) / 10, method="lower")
    edges, repeats = np.unique(tenths, return_counts=True)
    edges = np.sort(np.r_[edges, np.nextafter(edges[repeats > 1], -np.inf)])
    ends = [amount(round(float(edge), 300) + 0.0) for edge in edges]
    between = [high if low == high else f"{low} to {high}" for low, high in pairwise(ends)]
    labels = [f"up to {ends[0]}", *between, f"over {ends[-1]}", "(missing)"]
    bins = [np.where(np.isnan(own), len(labels) - 1, np.searchsorted(edges, own)) for own in (before, now)]
    means = [float(own.mean()) if len(own) else None for own in known]
    return _compared(kind, name, labels, bins) | {"mean_before": means[0], "mean_now": means[1]}


def _compared(kind: str, name: str, labels: list[str], bins: list[NDArray[np.int64]]) -> dict[str, Any]:
    """The population stability index, and how often two samples of one population differ this much."""
    from scipy.special import chdtrc

    counts = np.stack([np.bincount(own, minlength=len(labels)) for own in bins])
    used, rows = counts.any(0), counts.sum(1, keepdims=True)
    expected = rows * counts[:, used].sum(0) / rows.sum()
    # One row that is spread as all rows are keeps an empty bin from making the index infinite.
    before, now = (counts[:, used] + expected / rows) / (rows + 1)
    shares = counts / rows
    moved = int((shares[1] - shares[0]).argmax())
    excess = (np.abs(counts[:, used] - expected) - 0.5).clip(min=0)
    return {
        "kind": kind,
        "name": name,
        "psi": float(((now - before) * np.log(now / before)).sum()),
        "chance": float(chdtrc(max(used.sum() - 1, 1), (excess**2 / expected).sum())),
        "moved_most": labels[moved],
        "share_before": float(shares[0, moved]),
        "share_now": float(shares[1, moved]),
    }


def summary(findings: Findings) -> list[str]:
    lines = []
    for kind, subject in (("feature", "features"), ("forecast", "forecasts")):
        if moved := [entry for entry in findings["drift"] if entry["alarm"] and entry["kind"] == kind]:
            first = moved[0]
            lines.append(
                f"These {subject} have drifted since training: {quoted([e['name'] for e in moved], 6)}. In "
                f"the first, the share of rows in {first['moved_most']!r} went from "
                f"{first['share_before']:.1%} to {first['share_now']:.1%}."
            )
        else:
            lines.append(f"The {subject} have not drifted notably since training.")
    unknown = (
        f"These {findings['rows']:,} rows have no {findings['target']!r}, so nothing here says whether the "
        "forecasts are right."
    )
    return [*lines, unknown]


def gate(findings: Findings, limit: float) -> dict[str, Any]:
    """Goes by the index of each feature and forecast that has an alarm."""
    judged = [(entry["psi"], entry["name"]) for entry in findings["drift"] if entry["alarm"]]
    error, name = max(judged, default=(0.0, "drift"))
    failing = [name for psi, name in judged if psi > limit]
    return {
        "measure": "psi",
        "limit": limit,
        "group": name,
        "error": error,
        "passed": not failing,
        "failing": failing,
    }


def drift_page(findings: Findings, lines: list[str]) -> str:
    entries = findings["drift"]
    caption = (
        f"The population stability index (PSI) compares these rows with {findings['rows_before']:,} that the "
        f"model learned from. An alarm needs an index of {NOTABLE_PSI:g} or more, and a change that is "
        "beyond chance. Dates are left out."
    )
    heads = (
        "Kind",
        "Name",
        "PSI",
        "Alarm",
        "Grew most",
        "Its share before",
        "Now",
        "Mean before",
        "Mean now",
    )
    names, indices = ([entry[key] for entry in entries[:_PLOTTED]] for key in ("name", "psi"))
    blocks: list[Block] = [
        BarPlot("Drift", "", "PSI", names, {"PSI": indices}, reference=NOTABLE_PSI, horizontal=True),
        Table(heads, [[entry.get(key) for key in COLUMNS] for entry in entries], caption),
    ]
    notes = Section(
        "How the data was read", [Text(f"{note.rstrip('.')}.", "note") for note in findings["notes"]]
    )
    return render_page(
        f"Drift: {findings['target']}", lines, [Section("Features and forecasts", blocks), notes]
    )
