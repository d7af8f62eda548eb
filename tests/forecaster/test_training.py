import copy

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from scipy import stats

import lightning_ccf
from benchmarks.simulated_tables import hidden_group
from lightning_ccf.core.tensors import to_device
from lightning_ccf.tasks import load_config, task_for
from tests.forecasters import TINY, fitted, mixed_table, task_on

PAIC = {"forecaster.name": "paic"}
STARS = mixed_table(300).assign(y=lambda table: table["y"].round().clip(1, 5))


def module_and_batch(table, folder, settings):
    task, prepared = task_on(table, folder, settings)
    [stage] = task.stages(prepared)
    torch.manual_seed(0)
    return stage.module({}), to_device(next(stage.feed({}).validation_batches(0, 1)), "cpu") | {"seed": 0}


def features_and_noise(rows=2500):
    random = np.random.default_rng(0)
    return pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"]), random.normal(size=rows)


def test_the_paic_loss_is_the_papers(tmp_path):
    task, prepared = task_on(mixed_table(300), tmp_path, PAIC)
    module, batch = module_and_batch(mixed_table(300), tmp_path, PAIC | {"forecaster.alpha": 0.3})
    scale = task.stages(prepared)[0].prepared.profile.target.values.scale
    with torch.no_grad():
        gaussian = module.eval().model(batch["numbers"], batch["codes"], batch["r"])
        forecast, y = stats.norm(gaussian.location * scale, gaussian.scale * scale), batch["y"] * scale
        expected = 0.7 * np.abs(forecast.cdf(y) - batch["r"].numpy()).mean() - 0.3 * forecast.logpdf(y).mean()
        assert float(module.training_step(batch)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "settings", "batch_size", "patience"),
    [
        (300, {}, 256, 10),
        (64_000, {}, 1000, 5),
        (10**7, {}, 2048, 3),
        (10**7, {"scaling.workers": 4}, 8192, 3),
        (10**7, {"train.batch_size": 7, "train.patience": 9}, 7, 9),
    ],
)
def test_steps_and_patience_follow_the_table(rows, settings, batch_size, patience, tmp_path, monkeypatch):
    _, prepared = task_on(mixed_table(300), tmp_path, {})
    [stage] = task_for(load_config("forecaster", settings)).stages(prepared)
    monkeypatch.setattr(type(stage), "_rows", rows)
    train = stage.module({}).train_config
    assert (train.batch_size, train.patience) == (batch_size, patience)


def test_only_gains_that_add_up_to_something_renew_the_patience(tmp_path):
    module, _ = module_and_batch(mixed_table(300), tmp_path, {})
    curve = [{"validation/loss": loss} for loss in (0.5, 0.4, 0.3997, 0.3994, 0.3993, 0.3992)]
    assert [module.last_progress(curve[:count], count) for count in range(1, 7)] == [1, 2, 2, 4, 4, 4]


def test_paic_has_its_authors_settings_unless_they_are_set():
    config = load_config("forecaster", PAIC | {"forecaster.width": 7})
    assert (config.forecaster.width, config.forecaster.depth, config.forecaster.dropout) == (7, 3, 0.5)
    assert (config.train.batch_size, config.train.learning_rate) == (128, 1e-4)


@pytest.mark.parametrize(
    "table", [mixed_table(300), STARS, mixed_table(300)[["town", "y"]]], ids=["mixed", "stars", "text"]
)
@pytest.mark.parametrize("settings", [{}, PAIC], ids=["dial", "paic"])
def test_a_step_runs_in_bf16_and_on_the_meta_device(tmp_path, table, settings):
    module, batch = module_and_batch(table, tmp_path, settings)
    expected = module.eval().training_step(batch)
    with torch.autocast("cpu", torch.bfloat16):
        loss = module.training_step(batch)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(expected.item(), rel=0.02)
    # DDP refuses a parameter that gets no gradient.
    assert all(p.grad.isfinite().all() for p in module.parameters() if p.requires_grad)
    module.term_totals = None
    module.zero_grad()
    module.train().to("meta").training_step(to_device(batch, "meta")).backward()
    module.on_before_optimizer_step(None)
    assert all(p.grad.is_meta for p in module.parameters() if p.requires_grad)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, PAIC], ids=["dial", "paic"])
def test_it_trains_on_a_gpu_and_a_step_never_waits_for_it(tmp_path, settings):
    module, batch = module_and_batch(mixed_table(), tmp_path, settings)
    module, batch = module.cuda(), to_device(batch, "cuda")
    try:
        for _ in range(2):
            with torch.autocast("cuda", torch.bfloat16):
                loss = module.training_step(batch)
            loss.backward()
            module.on_before_optimizer_step(None)
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    nll = [
        lightning_ccf.train(
            "forecaster",
            TINY | settings | {"scaling.use_gpu": gpu},
            data=mixed_table(),
            out=tmp_path / f"{gpu}",
        ).loc["nll", "test"]
        for gpu in (False, True)
    ]
    assert nll[1] == pytest.approx(nll[0], abs=0.1)


def test_validating_with_a_trainer_of_ones_own_changes_no_weight(tmp_path):
    _, prepared = task_on(mixed_table(300), tmp_path)
    module, data = lightning_ccf.modules("forecaster", TINY | {"data.path": str(prepared)})
    trainer = pl.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    for _ in range(2):
        before = copy.deepcopy(module.state_dict())
        assert trainer.validate(module, datamodule=data) == trainer.validate(module, datamodule=data)
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
        trainer.fit(module, datamodule=data)


def test_a_stage_is_shared_by_settings_that_apply_after_training(tmp_path):
    _, prepared = task_on(mixed_table(), tmp_path)

    def settings(changes):
        return task_for(load_config("forecaster", changes)).stages(prepared)[0].settings

    assert settings({}) == settings({"forecaster.a": 0.2, "forecaster.recalibration": "global"})
    assert settings({}) != settings({"forecaster.width": 5})
    assert settings(PAIC) != settings(PAIC | {"forecaster.alpha": 0.5})


def test_both_randomized_forecasters_halve_a_hidden_groups_error(tmp_path):
    table, shared = (
        hidden_group(8000),
        {"data.hidden": "group", "data.test_share": 0.5, "train.max_epochs": 15},
    )
    likelihood = fitted(table, tmp_path / "plain", shared | {"forecaster.a": 1}).groups
    assert likelihood["all rows"]["error"] < 0.015
    assert likelihood["group: few"]["error"] > 0.25
    paic = PAIC | {"forecaster.alpha": 0.04, "forecaster.width": 48, "train.learning_rate": 0.003}
    for name, settings in (("dial", {"forecaster.a": 0.3}), ("paic", paic | {"train.max_epochs": 25})):
        groups = fitted(table, tmp_path / name, shared | settings).groups
        assert groups["group: few"]["error"] < likelihood["group: few"]["error"] / 2


def test_a_target_in_other_units_gives_the_same_calibration(tmp_path):
    table = mixed_table().round(1)
    one, other = (fitted(table.assign(y=table["y"] * k), tmp_path / f"{k}").test.metrics for k in (1, 1000))
    for key in ("average_error", "worst_group@0.2", "coverage"):
        assert other[key] == pytest.approx(one[key], abs=1e-3)
    assert other["nll"] - one["nll"] == pytest.approx(np.log(1000), abs=1e-3)
    assert other["interval_width"] / one["interval_width"] == pytest.approx(1000, rel=1e-3)


SHAPES = {
    "skew": lambda a, noise: (np.exp(a + noise), stats.lognorm(1, scale=np.exp(a))),
    "heavy tails": lambda a, noise: (a + stats.t(2).ppf(stats.norm.cdf(noise)), stats.t(2, a)),
    "changing spread": lambda a, noise: (np.exp(a) * noise, stats.norm(0, np.exp(a))),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_base_comes_near_the_true_likelihood(tmp_path, shape):
    table, noise = features_and_noise(6000)
    y, truth = SHAPES[shape](table["a"].to_numpy(), noise)
    settings = {"forecaster.a": 1, "forecaster.width": 32, "train.max_epochs": 15}
    forecast = fitted(table.assign(y=y)[:4000], tmp_path, settings).forecaster.forecast(table)
    assert (truth.logpdf(y) - forecast.log_prob(y))[4000:].mean() < 0.08


def test_gross_outliers_do_not_spoil_the_other_rows(tmp_path):
    table, noise = features_and_noise()
    y = np.where(np.arange(len(table)) % 250, table["a"] + noise, 1e6)
    test = fitted(table.assign(y=y), tmp_path, {"forecaster.a": 1, "train.max_epochs": 25}).test
    assert test.metrics["average_error"] < 0.04
    assert test.metrics["interval_width"] < 4.5


def test_counts_are_forecast_as_counts_and_stay_calibrated(tmp_path):
    table, _ = features_and_noise(5000)
    counts = np.random.default_rng(1).poisson(np.exp(table["a"]))
    result = fitted(table.assign(y=counts), tmp_path, {"train.max_epochs": 6})
    assert result.test.details["discrete"]
    assert result.test.metrics["average_error"] < 0.025
    assert (result.forecaster.forecast(table).sample(3) % 1 == 0).all()


def test_a_wanted_worst_group_error_is_met_on_test_rows(tmp_path):
    settings = {"forecaster.worst_group": 0.12, "data.test_share": 0.6}
    result = fitted(mixed_table(8000), tmp_path, settings)
    assert result.test.metrics["worst_group@0.2"] == pytest.approx(0.12, abs=0.02)
    assert 0.2 < result.forecaster.a < 0.4


def test_recalibration_by_group_mends_a_group_that_the_model_cannot_see(tmp_path):
    shared = {"data.hidden": "sex", "forecaster.a": 1, "data.validation_share": 0.4}
    overall = fitted(mixed_table(3000), tmp_path / "a", shared | {"forecaster.recalibration": "global"})
    by_sex = {"forecaster.recalibration": "group", "forecaster.group": "sex"}
    grouped = fitted(mixed_table(3000), tmp_path / "b", shared | by_sex)
    assert overall.groups["sex: f"]["error"] > 0.12
    assert grouped.groups["sex: f"]["error"] < 0.05
    with pytest.raises(lightning_ccf.InputError, match="'sex' is needed"):
        grouped.forecaster.forecast(mixed_table(5).drop(columns="sex"))


def test_the_dial_on_crime_is_sharp_and_certifiable(tmp_path, data_dir):
    metrics = lightning_ccf.train("crime", ["forecaster.a=0.05"], out=tmp_path).attrs
    base = metrics["baselines"]["unrandomized"]
    assert metrics["test_rows"] == pytest.approx(500, abs=50)
    assert base["nll"] < -1
    assert base["nll_jittered"] == pytest.approx(base["nll"], abs=0.03)
    bounds = {
        entry["share"]: entry["error_bound"] for entry in metrics["details"]["test"]["certificate"]["groups"]
    }
    assert bounds[0.2] < 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("target", [lambda y: y.abs(), lambda y: y.abs().round(), lambda y: y > 0])
def test_exposure_monotone_features_and_a_trend_train_on_a_gpu(tmp_path, target):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(range(1000), "D")
    table = mixed_table().assign(years=[0.5, 1] * 500, date=days, y=lambda t: target(t["y"]))
    settings = {"data.exposure": "years", "data.time": "date", "forecaster.monotone": "size:up"}
    module, batch = module_and_batch(table, tmp_path, settings)
    expected = module.eval().training_step(batch).item()
    module.term_totals = None
    with torch.autocast("cuda", torch.bfloat16):
        loss = module.cuda().training_step(to_device(batch, "cuda"))
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=0.05)
    assert all(p.grad.is_cuda for p in module.parameters() if p.requires_grad)
