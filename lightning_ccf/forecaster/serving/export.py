"""A saved forecaster as one ONNX graph, repair included, and a JSON file that says how to feed it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.special import ndtri

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.distributions.recalibration import SCORES
from lightning_ccf.forecaster.distributions.support import Grid
from lightning_ccf.forecaster.model import ForecastModel, NetworkSource
from lightning_ccf.forecaster.network.ensemble import MixtureNetwork
from lightning_ccf.forecaster.repair.trees import walk
from lightning_ccf.forecaster.serving.columns import serving_typer
from lightning_ccf.forecaster.serving.portable import PortableFunctions, normal_cdf, through_knots
from lightning_ccf.forecaster.table.groups import Grouping, SearchedColumns
from lightning_ccf.store.onnx_file import as_onnx

# A quantile is found by looking at this many points, this many times, each time between two of the last.
_POINTS, _ROUNDS = 64, 3


def description(model: ForecastModel) -> dict[str, Any]:
    """The content of forecaster.json."""
    profile, columns = model.profile, serving_typer(model, (), False).columns
    dates = {name: date for name, date in columns.dates.items() if name in columns.numeric}
    return {
        "target": columns.target,
        "numbers": list(columns.numeric),
        "dates": {name: list(date.parts) for name, date in dates.items()},
        "time_zones": {name: "UTC" if date.mixes_zones else date.zone for name, date in dates.items()},
        "codes": {name: list(profile.categories[name]) for name in columns.categorical},
        "match_case": columns.match_case,
        "outputs": ["median", "lower", "upper", *["probability"] * bool(profile.event_words)],
        "coverage": COVERAGE,
        "probability_that": profile.event_words or None,
    }


def forecaster_onnx(model: ForecastModel) -> bytes:
    described = description(model)
    inputs = {
        "numbers": torch.ones(3, len(described["numbers"]), dtype=torch.float64),
        "codes": torch.zeros(3, len(described["codes"]), dtype=torch.long),
    }
    return as_onnx(_PlainForecast(model), inputs, described["outputs"], "rows")


class _PlainForecast(nn.Module):
    """It works in float32 and in the network's units, since runtimes lack many functions in float64."""

    def __init__(self, model: ForecastModel) -> None:
        super().__init__()
        if not isinstance(model.source, NetworkSource):
            raise InputError(
                "This run repairs another model's forecasts, and has no network to export. "
                "Apply it with `lccf forecast`, or with lightning_ccf.load."
            )
        self.model, self.profile, self.network = model, model.profile, model.source.network.float()
        self.columns = serving_typer(model, (), False).columns
        self.scores = ndtri(torch.tensor([[0.5], [(1 - COVERAGE) / 2], [(1 + COVERAGE) / 2]]))
        units, target = self.network.units, model.profile.target
        least, most = target.values.quantiles[0], target.values.quantiles[-1]
        if isinstance(self.network, MixtureNetwork) and self.network.squeeze:
            far = units.median + units.scale * self.network.squeeze.inverse(self.network.far[0].double())
            least, most = min(least, float(far.min())), max(most, float(far.max()))
        low, high = model.support.plain().reach
        # An end without a limit is searched far beyond the targets that the model saw.
        self.ends = [max(low, least - 100 * (most - least)), min(high, most + 100 * (most - least))]
        self.event_edge = None
        if target.event_above is not None:
            edge = model.support.edge(torch.tensor(target.event_above, dtype=torch.float64), inclusive=True)
            self.event_edge = units.standardise(float(edge))

    def forward(self, numbers: Tensor, codes: Tensor) -> tuple[Tensor, ...]:
        with PortableFunctions():
            cells = dict(
                zip(
                    (*self.columns.numeric, *self.columns.categorical),
                    (*numbers.unbind(1), *codes.unbind(1)),
                    strict=True,
                )
            )
            zeros = torch.zeros(numbers.shape[0])
            score = self._score_function(cells, zeros)
            outputs = self._quantiles(score, zeros).unbind()
            return (
                outputs
                if self.event_edge is None
                else (*outputs, normal_cdf(-score(zeros + self.event_edge)).double())
            )

    def _scaled(self, cells: dict[str, Tensor], name: str) -> Tensor:
        return self.profile.numeric[name].standardise(cells[name]).float().clamp(-1e6, 1e6)

    def _score_function(self, cells: dict[str, Tensor], zeros: Tensor) -> Callable[[Tensor], Tensor]:
        """From standardised targets `[..., rows]` to their scores under the plain forecasts."""
        model, features = self.model, self.profile.columns
        numbers = torch.stack([zeros, *(self._scaled(cells, n) for n in features.numeric_features)], 1)[:, 1:]
        codes = torch.stack([zeros.long(), *(cells[n] for n in features.categorical_features)], 1)[:, 1:]
        base = self.network(numbers, codes, zeros + 0.5)
        shift, log_scale = self._correction(cells, zeros, lambda y: base.forward(y)[0]).unbind(1)
        knots = [] if model.repair is None or model.repair.knots is None else [model.repair.knots]
        if model.knots is not None:
            knots.append(
                model.knots[self._groups(cells, model.group_column)] if model.group_column else model.knots
            )

        def score(y: Tensor) -> Tensor:
            z = (base.forward(y)[0] - shift) / log_scale.exp()
            for own in knots:
                z = through_knots(z, own.float(), torch.tensor(SCORES.tolist()))
            return z / (model.central_spread or 1.0)

        return score

    def _correction(
        self, cells: dict[str, Tensor], zeros: Tensor, base: Callable[[Tensor], Tensor]
    ) -> Tensor:
        total = torch.stack([zeros, zeros], 1)
        if (repair := self.model.repair) is None:
            return total
        groups = {name: self._groups(cells, name) for each in repair.plan.groups for name in each.columns}
        for each in repair.plan.groups:
            members = zeros + 1
            for name, code in zip(each.columns, each.codes, strict=True):
                members = members * (groups[name] == code)
            total = total + members[:, None] * torch.tensor([each.shift, each.log_scale])
        if not len(repair.forest):
            return total
        features = [
            self._scaled(cells, name) if at is None else (cells[name] == at + 2).float()
            for name, at in SearchedColumns(self.profile, repair.plan.barred).entries
        ]
        features.append(base(zeros + self.network.units.standardise(repair.plan.reference)).clamp(-40, 40))
        return total + walk(repair.forest, torch.stack(features, 1).double(), repair.plan.depth).float()

    def _groups(self, cells: dict[str, Tensor], name: str) -> Tensor:
        """As `Grouping.codes`."""
        values = cells[name]
        if name in self.profile.categories:
            return values
        if levels := self.profile.numeric[name].levels:
            codes = ((values[:, None] == values.new_tensor(levels)) * torch.arange(2, len(levels) + 2)).sum(1)
        else:
            codes = (values[:, None] > values.new_tensor(Grouping(self.profile, name).edges)).sum(1) + 2
        return torch.where(values.isnan(), 1, codes)

    def _quantiles(self, score: Callable[[Tensor], Tensor], zeros: Tensor) -> Tensor:
        """`[3, rows]` in the target's units. The search is even in `asinh`, which suits long tails."""
        units, support = self.network.units, self.model.support
        first, last = (math.asinh(units.standardise(end)) for end in self.ends)
        low, width = zeros + torch.full_like(self.scores, first), last - first
        for _ in range(_ROUNDS):
            width /= _POINTS
            points = low + width * torch.arange(1.0, _POINTS)[:, None, None]
            low = low + width * (score(points.sinh()) < self.scores).sum(0)
        y = units.median + units.scale * (low + width / 2).sinh().double()
        if isinstance(support, Grid):
            return (
                support.origin + support.step * ((y - support.origin) / support.step).float().round().double()
            )
        for point in (*self.ends, *support.atoms):
            near = (low + width / 2 - math.asinh(units.standardise(point))).abs() <= 2 * width
            y = torch.where(near | ((y - point).abs() <= support.half), point, y)
        return y
