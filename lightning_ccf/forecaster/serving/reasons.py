"""Why a row's mean differs from a typical row's: each feature's Shapley share of the distance."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.cells import Cells, in_pieces
from lightning_ccf.forecaster.table.dates import calendar_part, date_text
from lightning_ccf.forecaster.table.profile import Profile

# Features are switched from the typical row to the real one in so many orders, each with its reverse.
_MOST_ORDERS, _SWITCHES = 4, 64
_CELLS_AT_ONCE = 2**18
_STATED = 12


def typical_value(profile: Profile, name: str) -> float:
    """A number's median, the last day of a trend, or the code of the commonest category."""
    if name in profile.categories:
        return 2 * bool(profile.categories[name])
    if name in profile.columns.date_parts:
        date, part = profile.columns.date_parts[name]
        return float(calendar_part(pa.array([typical_value(profile, date)]), part)[0].as_py())
    return profile.times[1] if name == profile.trend_column else profile.numeric[name].median


def reference_in_words(model: ForecastModel) -> str:
    profile, columns, values = model.profile, model.profile.columns, []
    for name in columns.as_read(columns.features):
        if name in profile.categories:
            values += [f"{name}={value}" for value in profile.categories[name][:1]]
        else:
            number = typical_value(profile, name)
            values.append(f"{name}={date_text(number) if name in columns.dates else format(number, '.6g')}")
    more = f", and {len(values) - _STATED:,} more medians and commonest categories" * (len(values) > _STATED)
    exposure = f", at each row's own {columns.exposure}" * bool(columns.exposure)
    return f"`reference` is the mean of a typical row{exposure}: {', '.join(values[:_STATED])}{more}."


def reason_columns(model: ForecastModel, cells: Cells, count: int) -> dict[str, NDArray[Any]]:
    """`reference`, the `count` strongest features with their shares, and `share_others` for the rest."""
    names, reference, shares = _shares(model, cells)
    strongest = np.argsort(-np.abs(shares), axis=1, kind="stable")
    ranked, columns = np.take_along_axis(shares, strongest, 1), {"reference": reference}
    for place in range(min(count, len(names))):
        columns[f"reason_{place + 1}"] = np.array(names, object)[strongest[:, place]]
        columns[f"share_{place + 1}"] = ranked[:, place]
    return columns | {"share_others": ranked[:, count:].sum(1)}


def _shares(model: ForecastModel, cells: Cells) -> tuple[list[str], NDArray[np.float64], NDArray[np.float64]]:
    """The features, each row's reference, and the shares `[rows, features]`. A date moves with its parts.

    An order and its reverse give the exact shares if features interact only in pairs.
    """
    profile, columns = model.profile, model.profile.columns
    every = [*cells.numeric, *cells.categorical]
    names = columns.as_read([name for name in every if name != columns.exposure])
    places = {name: place for place, name in enumerate(names)}
    # The exposure has no place among the features, and so keeps its real value throughout.
    owners = torch.tensor([places.get(columns.as_read([name])[0], len(names)) for name in every])
    typical = cells.numbers.new_tensor(
        [0 if n == columns.exposure else typical_value(profile, n) for n in every]
    )
    random = np.random.default_rng(0)
    orders = [
        random.permutation(len(names)) for _ in range(min(max(_SWITCHES // len(names), 1), _MOST_ORDERS))
    ]
    turns = torch.tensor(np.stack([*orders, *(len(names) - 1 - own for own in orders)]))
    switched = torch.cat([turns, torch.full_like(turns[:, :1], -1)], 1)[:, None, owners]
    is_real, distinct = (
        (switched < torch.arange(len(names) + 1)[:, None]).flatten(0, 1).unique(dim=0, return_inverse=True)
    )

    def means(real: Tensor) -> Tensor:
        mixed = torch.where(is_real, real[:, None], typical).flatten(0, 1)
        numbers, codes = mixed.split([len(cells.numeric), len(cells.categorical)], 1)
        return model.mean(cells.holding(numbers, codes.long())).view(len(real), -1)

    real = torch.cat([cells.numbers, cells.codes.double()], 1)
    paths = in_pieces(means, max(_CELLS_AT_ONCE // is_real.numel(), 1), real)[:, distinct].unflatten(
        1, (len(turns), -1)
    )
    shares = paths.diff(dim=2).gather(2, turns.expand(len(real), -1, -1)).mean(1)
    return names, paths[:, 0, 0].numpy().copy(), shares.numpy()
