"""Which features matter: how far the plain forecast moves when a column's values are shuffled among rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtr

from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll, score_at
from lightning_ccf.forecaster.model import ForecastModel

_MOST_ROWS, _LEAST_ROWS, _ROWS_IN_ALL = 1024, 64, 30_000


def feature_importance(model: ForecastModel, held_out: pa.Table) -> list[dict[str, Any]]:
    """For each feature, the most important first: the mean absolute `change`, and the `nll_rise`.

    The change is of `probability` where the target has one, and otherwise of the median. A date is shuffled
    together with its parts.
    """
    columns = model.profile.columns
    names = columns.as_read(columns.features)
    table = held_out.slice(0, max(_LEAST_ROWS, min(_MOST_ROWS, _ROWS_IN_ALL // len(names))))
    table = table.filter(model.profile.learning_weights(table) > 0)
    if not len(table):
        return []
    order, weight = np.random.default_rng(0).permutation(len(table)), columns.weights(table)
    point, nll = _answers(model, table)
    found = []
    for name in names:
        moved = [made for made in columns.features if columns.as_read([made]) == [name]]
        shuffled = pa.table({n: table[n].take(order) if n in moved else table[n] for n in table.column_names})
        new_point, new_nll = _answers(model, shuffled)
        change, rise = (
            float(np.average(v, weights=weight)) for v in ((new_point - point).abs(), new_nll - nll)
        )
        found.append({"feature": name, "change": change, "nll_rise": rise})
    return sorted(found, key=lambda entry: -entry["change"])


def _answers(model: ForecastModel, table: pa.Table) -> tuple[Tensor, Tensor]:
    base, y, border = model.family(table).plain(), model.targets(table), model.profile.target.event_above
    nll = pit_and_nll(base, y, model.support, torch.zeros_like(y))[1]
    if border is None:
        return model.support.nearest(base.inverse(torch.zeros_like(y))), nll
    return ndtr(-score_at(base, torch.full_like(y, border), model.support)), nll
