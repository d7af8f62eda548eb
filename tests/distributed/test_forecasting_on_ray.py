import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from tests.forecasters import TINY, fitted, mixed_table

pytestmark = pytest.mark.cluster


def test_ray_data_gives_the_forecasts_and_the_audit_of_one_process(ray_cluster, tmp_path):
    run, rows, on_ray = tmp_path / "run", tmp_path / "rows", [f"scaling.address={ray_cluster.address}"]
    fitted(mixed_table(), run, {"data.hidden": "sex"})
    rows.mkdir()
    for seed in (1, 2, 3):
        mixed_table(500, seed).to_parquet(rows / f"{seed}.parquet")
    lightning_ccf.forecast(run, on_ray, input=rows, out=tmp_path / "forecasts")
    assert len(list((tmp_path / "forecasts").glob("*.parquet"))) == 3
    here = lightning_ccf.forecast(run, input=rows)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "forecasts"), here, rtol=1e-12)
    audits = [lightning_ccf.audit(run, settings, input=rows, out=tmp_path) for settings in (on_ray, [])]
    pd.testing.assert_frame_equal(*audits)


def test_two_workers_update_a_monotone_forecaster_of_exposed_losses_in_time(ray_cluster, tmp_path):
    table = mixed_table(1200).assign(years=[0.5, 1, 2] * 400, day=np.arange(1200) // 4)
    table["y"] = table["years"] * table["y"].clip(lower=0)
    settings = {"data.exposure": "years", "data.time": "day", "forecaster.monotone": "size:up"}
    lightning_ccf.train("forecaster", TINY | settings, data=table[:1000], out=tmp_path / "run")
    on_ray = {"scaling.address": ray_cluster.address, "scaling.workers": 2}
    metrics = lightning_ccf.update(tmp_path / "run", on_ray, data=table[900:], out=tmp_path / "next").attrs
    assert (metrics["workers"], metrics["test_rows"]) == (2, 200)
    means = lightning_ccf.load(tmp_path / "next").forecast(table).mean
    assert means.sum() == pytest.approx(table["y"].sum())
