import json

import pandas as pd
import pytest
import yaml

import lightning_ccf
from lightning_ccf import InputError
from lightning_ccf.search.comparison.arms import checked_space
from lightning_ccf.tasks import load_config

SMALL = {"backbone.name": "pooled", "backbone.dim": 8, "logging.tensorboard": False}
SMALL |= {
    "train.catch_up_epochs": 0,
    "ranker.signals": False,
    "backbone.dropout": 0.2,
    "train.weight_decay": 0,
}
STANDARD = SMALL | {"train.max_epochs": 1, "compare.trials": 2, "compare.seeds": 2}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return lightning_ccf.simulate(4000, users=150, items=50, out=tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="module")
def compared(simulated, tmp_path_factory):
    out = tmp_path_factory.mktemp("comparison")
    return out, lightning_ccf.compare("recommender", simulated | STANDARD, out=out)


def runs_of(out, arm):
    return [json.loads(file.read_text()) for file in sorted(out.glob(f"runs/{arm}/*/metrics.json"))]


def test_the_standard_arms_get_equal_budgets_and_the_control_is_chosen_on_validation(compared):
    out, table = compared
    arms = table.attrs["arms"]
    assert list(arms) == [
        "base",
        "longer",
        "ips",
        "augmentation",
        "dropout",
        "discrete",
        "continuous",
    ]
    assert {given["epochs"] for arm, given in arms.items() if arm != "base"} == {2 * arms["base"]["epochs"]}
    assert {len(list(out.glob(f"trials/{arm}/*"))) for arm in arms} == {2}
    validation = {
        arm: sum(run["validation"]["auc"] for run in runs_of(out, arm)) for arm in ("base", "longer")
    }
    assert table.attrs["control"] == max(validation, key=validation.get)
    for arm in ("discrete", "continuous"):
        assert yaml.safe_load((out / f"arms/{arm}.yaml").read_text())["constraint"]["name"] == arm
        assert arms[arm]["chosen"].items() >= arms["base"]["chosen"].items()
    assert table.attrs["main_metrics"] == [
        "auc",
        "ndcg@10",
        "stability@10",
        "regret@10",
        "do_error",
        "accident_loss@10",
    ]
    pd.testing.assert_frame_equal(pd.read_parquet(out / "comparison.parquet"), table)
    assert "data:image/svg+xml" in (out / "report.html").read_text()


def test_the_table_agrees_with_each_runs_own_metrics(compared):
    out, table = compared
    for row in table.itertuples():
        runs = runs_of(out, "base" if row.arm == "popularity" else row.arm)
        own = [run["baselines"]["popularity"] if row.arm == "popularity" else run["test"] for run in runs]
        assert row.value == pytest.approx(sum(metrics[row.metric] for metrics in own) / 2, abs=2e-4)


def test_the_same_command_again_trains_nothing(compared, simulated, lccf):
    words = [f"{key}={value}" for key, value in (simulated | STANDARD).items()]
    again = lccf("compare", "recommender", *words, "--out", compared[0])
    assert (again.status, "Trained" in again.err, "Trial " in again.err) == (0, False, False)
    assert "\n".join(compared[1].attrs["summary"]) in again.out


def test_other_seeds_show_no_gain_and_a_planted_gain_is_found(simulated, tmp_path):
    """The control learns too slowly to get anywhere in its epochs; the planted arm does not."""
    arms = {
        "model": {"control": True},
        "itself": {"settings": {"seed": 100}},
        "planted": {"settings": {"train.learning_rate": 0.05}},
    }
    settings = {"constraint.name": "none", "train.learning_rate": 0.001, "train.max_epochs": 4}
    table = lightning_ccf.compare(
        "recommender", simulated | SMALL | settings | {"compare.arms": arms}, out=tmp_path
    )
    rows = table[table["metric"] == "auc"].set_index("arm")
    assert rows.loc[["itself", "planted"], "verdict"].tolist() == ["no detectable gain", "gain"]
    assert rows.loc["itself", "difference"] != 0
    assert "itself: no detectable gain" in table.attrs["summary"][1]
    assert "2 arms were tested" in table.attrs["summary"][3]


def test_a_data_frame_without_ratings_is_compared_by_ndcg_and_seeds_can_be_added(simulated, tmp_path):
    log = pd.read_parquet(simulated["data.path"]).drop(columns="rating")
    settings = SMALL | {
        "train.max_epochs": 1,
        "compare.trials": 1,
        "compare.arms": "base,longer",
    }
    lightning_ccf.compare("recommender", settings | {"compare.seeds": 2}, out=tmp_path, data=log)
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("runs/*/*/metrics.json")}
    table = lightning_ccf.compare("recommender", settings | {"compare.seeds": 3}, out=tmp_path, data=log)
    assert table.attrs["main_metrics"][:2] == ["ndcg@10", "stability@10"]
    assert list(table.attrs["arms"]) == ["base", "longer"]
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert len(runs_of(tmp_path, "longer")) == len(list(tmp_path.glob("stages/base-*"))) == 3
    assert not list(tmp_path.glob("runs/longer/*/logs/base")), "a seed's base stage is trained once"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare.seeds": 1}, "compare.seeds"),
        ({"compare.arms": "base,discreet"}, "no standard arm"),
        ({"compare.arms": "discrete"}, "builds on base"),
        ({"compare.arms": {"a": {}}}, "no arm is a control"),
        ({"compare.arms": {"../a": {"control": True}}}, "cannot be named"),
        ({"compare.arms": {"a": {"control": True, "settings": {"data.split": "random"}}}}, "must share"),
        ({"compare.arms": {"a": {"control": True, "settings": {"loss.isp": True}}}}, "arm a: Unknown key"),
        ({"data.test_path": None, "data.test_share": 0}, "no like to find"),
        ({"logging.mlflow_uri": "postgresql://me:secret@localhost/runs"}, "must not hold a password"),
        ({"logging.mlflow_uri": "https://secret@localhost"}, "must not hold a password"),
    ],
)
def test_mistakes(simulated, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        lightning_ccf.compare("recommender", simulated | settings, out=tmp_path)


def test_a_forecaster_is_pointed_to_tune(tmp_path):
    with pytest.raises(InputError, match="lccf tune"):
        lightning_ccf.compare("forecaster", out=tmp_path)


def test_fixed_keys_are_not_searched():
    config = load_config("recommender", ["tune.fixed=constraint.rule"])
    keys = checked_space("discrete", config.compare.named_arms["discrete"], config).keys
    assert ("constraint.rule" in keys, "constraint.weight" in keys) == (False, True)
