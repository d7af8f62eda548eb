"""constraint.name=auto."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.ccf.auto import strongest_within_noise
from lightning_ccf.recommender.ccf.candidate_module import placements
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.tasks import load_config, task_for
from tests.gloo import fit_on_these_ranks, on_ranks
from tests.recommenders import TINY, same_weights, train_tiny, weights_of

AUTO = {"constraint.name": "auto", "train.max_epochs": 8, "train.patience": 8, "backbone.name": "pooled"}


@pytest.fixture(scope="module")
def plain(prepared_log, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    train_tiny(prepared_log, out, AUTO | {"constraint.name": "none"})
    return out


def last_row(run, stage):
    return json.loads((run / f"checkpoints/{stage}/result.json").read_text())["best"]


@pytest.mark.parametrize(
    ("mild", "strong", "kept"),
    [(-0.5, -0.9, "strong"), (-0.5, -1.1, "mild"), (-2, 1, "strong"), (-2, -2, None)],
)
def test_the_strongest_candidate_within_one_standard_error_is_kept(mild, strong, kept):
    def scores(error):
        gains = {"mild": mild, "strong": strong}
        return {k: {"validation/gain_over_base": v, "validation/gain_error": error} for k, v in gains.items()}

    assert strongest_within_noise(scores(1)) == kept
    assert strongest_within_noise(scores(0)) is None


def saved_again(run, prepared_log, gain):
    """As if validation had found this gain for both candidates."""
    for stage in ("mild", "strong"):
        file = run / f"checkpoints/{stage}/result.json"
        result = json.loads(file.read_text())
        result["best"]["validation/gain_over_base"] = result["curve"][-1]["validation/gain_over_base"] = gain
        file.write_text(json.dumps(result))
    shutil.rmtree(run / "model")
    (run / "metrics.json").unlink()
    train_tiny(prepared_log, run, AUTO)
    return (run / "report.html").read_text()


def test_the_choice_is_served_and_its_figures_are_paired_over_users(plain, prepared_log, tmp_path):
    stages = train_tiny(prepared_log, tmp_path, AUTO).attrs["stages"]
    assert {name: stage["epochs"] for name, stage in stages.items()} == {"base": 8, "mild": 1, "strong": 2}
    row = {key.removeprefix("validation/"): value for key, value in last_row(tmp_path, "strong").items()}

    assert "The strong causal constraint was kept" in saved_again(tmp_path, prepared_log, 1)
    assert lightning_ccf.load(tmp_path).saved.constraint.name == "discrete"
    own, base = (pd.read_parquet(run / "per_user/validation") for run in (tmp_path, plain))
    gains = own["ndcg@10"] - base["ndcg@10"]
    assert (row["gain_over_base"], row["gain_error"]) == pytest.approx((gains.mean(), gains.sem()))
    losses = row["accident_loss"], row["base_accident_loss"]
    assert losses == pytest.approx((own["accident_loss@10"].mean(), base["accident_loss@10"].mean()))

    assert "No causal constraint was kept" in saved_again(tmp_path, prepared_log, -1)
    assert same_weights(weights_of(tmp_path), weights_of(plain))


def test_both_of_delongs_samples_average_to_the_auc():
    random = np.random.default_rng(0)
    liked = random.random(200) < 0.3
    scores = random.normal(size=200) + liked
    assert [each.mean() for each in placements(scores, liked)] == pytest.approx(
        [roc_auc_score(liked, scores)] * 2
    )


def train_on_ranks(prepared, folder):
    for sharded in (False, True):
        sparse = {"loss.name": "sampled_softmax", "train.sparse_items": True, "train.shard_items": sharded}
        task = task_for(load_config("recommender", TINY | AUTO | sparse | {"train.max_epochs": 2}))
        fit_on_these_ranks(
            FitJob(task.config, task.stages(Location.of(prepared)), Location.of(folder / str(sharded)))
        )


@pytest.mark.exhaustive
def test_ranks_reach_the_same_figures_with_whole_and_with_sharded_tables(prepared_log, tmp_path):
    on_ranks(2, train_on_ranks, prepared_log, tmp_path, timeout=400)
    whole, sharded = (last_row(tmp_path / name, "strong") for name in ("False", "True"))
    for figure in ("gain_over_base", "gain_error", "accident_loss", "base_accident_loss"):
        assert sharded[f"validation/{figure}"] == pytest.approx(whole[f"validation/{figure}"], abs=1e-3)
    assert whole["validation/gain_error"] > 0
