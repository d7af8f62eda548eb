"""A saved forecaster as one ONNX graph, repair included, and a JSON file that says how to feed it."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.distributions.forecast import COVERAGE
from lightning_ccf.forecaster.model import ForecastModel, Forecasts, NetworkSource
from lightning_ccf.forecaster.serving.columns import plain_outputs, serving_typer
from lightning_ccf.forecaster.serving.portable import PortableFunctions
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.store.onnx_file import as_onnx


def description(model: ForecastModel) -> dict[str, Any]:
    """The content of forecaster.json."""
    profile, columns = model.profile, serving_typer(model, (), False).columns
    dates = {name: date for name, date in columns.dates.items() if name in columns.numeric}
    return {
        "target": columns.target,
        "numbers": [*columns.numeric, *filter(None, [columns.exposure])],
        "dates": {name: list(date.parts) for name, date in dates.items()},
        "time_zones": {name: "UTC" if date.mixes_zones else date.zone for name, date in dates.items()},
        "codes": {name: list(profile.categories[name]) for name in columns.categorical},
        "match_case": columns.match_case,
        "outputs": ["median", "lower", "upper", *["probability"] * bool(profile.event_words), "mean"],
        "coverage": COVERAGE,
        "probability_that": profile.event_words or None,
    }


def forecaster_onnx(model: ForecastModel) -> bytes:
    described = description(model)
    inputs = {
        "numbers": torch.ones(3, len(described["numbers"]), dtype=torch.float64),
        "codes": torch.zeros(3, len(described["codes"]), dtype=torch.long),
    }
    return as_onnx(
        _Graph(model, described["numbers"], list(described["codes"])), inputs, described["outputs"], "rows"
    )


class _Graph(nn.Module):
    def __init__(self, model: ForecastModel, numeric: list[str], categorical: list[str]) -> None:
        super().__init__()
        if not isinstance(model.source, NetworkSource):
            raise InputError(
                "This run repairs another model's forecasts, and has no network to export. "
                "Apply it with `lccf forecast`, or with lightning_ccf.load."
            )
        self.model, self.network, self.names = model, model.source.network, (numeric, categorical)

    def forward(self, numbers: Tensor, codes: Tensor) -> tuple[Tensor, ...]:
        with PortableFunctions():
            cells = Cells.named(self.model.profile, numbers, codes, *self.names)
            return tuple(plain_outputs(Forecasts(self.model, cells)).values())
