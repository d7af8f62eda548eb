"""Which features matter: how far the plain forecast moves when a column's values are shuffled among rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll, score_at
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.cells import Cells

_MOST_ROWS, _ROWS_IN_ALL = 1024, 30_000
# Each shuffle runs the model on all columns, so its cost grows with the square of their number.
_WIDE, _SHUFFLED_IF_WIDE, _ROWS_IF_WIDE = 128, 24, 128


def feature_importance(model: ForecastModel, held_out: pa.Table) -> list[dict[str, Any]]:
    """For each feature, the most important first: the mean absolute `change`, and the `nll_rise`.

    The change is of `probability` where the target has one, and otherwise of the median. A date is shuffled
    together with its parts. Of a wide table, only the columns that go most with the forecast are.
    """
    columns = model.profile.columns
    names = columns.as_read(columns.features)
    table = held_out.slice(0, _MOST_ROWS)
    table = table.filter(columns.weights(table) > 0)
    if not len(table):
        return []
    if len(names) > _WIDE:
        names, table = _likely_to_matter(model, table), table.slice(0, _ROWS_IF_WIDE)
    table = table.slice(0, _ROWS_IN_ALL // len(names))
    order, weight = np.random.default_rng(0).permutation(len(table)), columns.weights(table)
    point, nll = _answers(model, table)
    found = []
    for name in names:
        shuffled = table
        for moved in [name, *(made for made, (date, _) in columns.date_parts.items() if date == name)]:
            shuffled = shuffled.set_column(table.column_names.index(moved), moved, table[moved].take(order))
        new_point, new_nll = _answers(model, shuffled)
        change, rise = (
            float(np.average(v, weights=weight)) for v in ((new_point - point).abs(), new_nll - nll)
        )
        found.append({"feature": name, "change": change, "nll_rise": rise})
    return sorted(found, key=lambda entry: -entry["change"])


def _likely_to_matter(model: ForecastModel, table: pa.Table) -> list[str]:
    """The columns whose groups differ most in their forecasts, beyond what so many groups do by chance."""
    columns, point = model.profile.columns, _answers(model, table)[0].numpy()
    point, cells = point - point.mean(), Cells.of(model.profile, table)

    def explained(name: str) -> float:
        codes = np.unique(cells.groups(name).numpy(), return_inverse=True)[1]
        return float((np.bincount(codes, point) ** 2 / np.bincount(codes)).sum() - codes.max() * point.var())

    return columns.as_read(sorted(columns.features, key=explained, reverse=True))[:_SHUFFLED_IF_WIDE]


def _answers(model: ForecastModel, table: pa.Table) -> tuple[Tensor, Tensor]:
    base, y, border = model.family(table).plain(), model.targets(table), model.profile.target.event_above
    nll = pit_and_nll(base, y, model.support, torch.zeros_like(y))[1]
    if border is None:
        return model.support.plain().nearest(base.inverse(torch.zeros_like(y))), nll
    return ndtr(-score_at(base, torch.full_like(y, border), model.support)), nll
