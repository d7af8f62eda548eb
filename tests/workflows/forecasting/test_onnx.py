"""An exported graph gives what Python gives, to the digits that the manual states."""

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from benchmarks.forecaster_export import agreement, graph_inputs
from lightning_ccf.core.storage import Location
from tests.forecasters import fitted, mixed_table

YEARS = np.random.default_rng(0).uniform(0, 2, 3000).round(1)
EXPORTED = {
    "losses": (lambda t: t.assign(y=(t["y"] + 2 * (t["age"] > 50) * (t["sex"] == "f")).clip(lower=0)), {}),
    "yes or no": (lambda t: t.assign(y=t["y"] > 1), {}),
    "stars": (
        lambda t: t.assign(y=t["y"].round().clip(1, 5)),
        {"forecaster.recalibration": "group", "forecaster.group": "age"},
    ),
    "paic": (lambda t: t[["size", "sex", "y"]], {"forecaster.name": "paic"}),
    "counts": (lambda t: t.assign(years=YEARS, y=(YEARS * t["y"].abs()).round()), {"data.exposure": "years"}),
    "monotone losses in time": (
        lambda t: t.assign(
            years=YEARS,
            y=YEARS * t["y"].clip(lower=0),
            date=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(3000) // 2, "D"),
        ),
        {"data.exposure": "years", "data.time": "date", "forecaster.monotone": "size:up"},
    ),
}
QUICK = ("yes or no", "monotone losses in time")


@pytest.mark.parametrize(
    "kind", [k if k in QUICK else pytest.param(k, marks=pytest.mark.exhaustive) for k in EXPORTED]
)
def test_an_exported_forecaster_gives_the_plain_columns(tmp_path, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    change, settings = EXPORTED[kind]
    table, hidden = change(mixed_table(3000)), {"data.hidden": "sex", "forecaster.repair_groups": "sex"}
    fitted(table, tmp_path / "run", settings | hidden | {"data.validation_share": 0.5})
    described, graph = lightning_ccf.export(tmp_path / "run", out=tmp_path / "out")
    described, rows = Location.of(described).read_json(), table[-300:]
    answers = np.transpose(onnxruntime.InferenceSession(graph).run(None, graph_inputs(described, rows)))
    expected = lightning_ccf.forecast(tmp_path / "run", input=rows)[described["outputs"]]
    assert "mean" in expected and agreement(answers, expected.to_numpy()) < 1e-5
