"""constraint.name=auto, and the do-expectation in one pass."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import lightning_ccf
from lightning_ccf.core.storage import Location
from lightning_ccf.recommender.ccf import auto
from lightning_ccf.recommender.ranking.training.network_gain import Judged
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.tasks import load_config, task_for
from tests.gloo import fit_on_these_ranks, on_ranks
from tests.recommenders import TINY, same_weights, train_tiny, weights_of

AUTO = {"constraint.name": "auto", "train.max_epochs": 4, "train.patience": 8}
EARLIER = {"evaluation.do_rule": "earlier", "evaluation.do_alpha": 0}


@pytest.fixture(scope="module")
def plain(prepared_log, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    train_tiny(prepared_log, out, AUTO | {"constraint.name": "none"})
    return out


def best_row(run, stage):
    row = json.loads((run / f"checkpoints/{stage}/result.json").read_text())["best"]
    return {key.removeprefix("validation/"): value for key, value in row.items()}


@pytest.mark.parametrize(
    ("gain", "error", "kept"), [(2.1, 1, True), (1.9, 1, False), (0, 0, False), (1, 0, False)]
)
def test_a_part_is_kept_only_for_a_gain_beyond_two_standard_errors(gain, error, kept):
    assert auto.keeps({"validation/do_gain": gain, "validation/do_gain_error": error}, auto.DO_GAIN) == kept


def saved_again(run, prepared_log, **gains):
    """As if validation had found these gains."""
    for stage in ("base", "candidate"):
        file = run / f"checkpoints/{stage}/result.json"
        result = json.loads(file.read_text())
        result["best"] |= {f"validation/{name}": gain for name, gain in gains.items()}
        file.write_text(json.dumps(result))
    shutil.rmtree(run / "model")
    (run / "metrics.json").unlink()
    train_tiny(prepared_log, run, AUTO)
    return pd.read_parquet(run / "per_user/validation")["ndcg@10"]


def test_the_choice_is_served_and_its_figures_are_paired_over_users(plain, prepared_log, tmp_path):
    stages = train_tiny(prepared_log, tmp_path, AUTO).attrs["stages"]
    assert {name: stage["epochs"] for name, stage in stages.items()} == {"base": 4, "candidate": 1}
    of_base, of_candidate = best_row(tmp_path, "base"), best_row(tmp_path, "candidate")
    assert not any(row["do_gain"] > 2 * row["do_gain_error"] for row in (of_base, of_candidate))

    nothing = saved_again(tmp_path, prepared_log, do_gain=-1, constraint_gain=-1)
    assert same_weights(weights_of(tmp_path), weights_of(plain))
    assert "It kept nothing" in (tmp_path / "report.html").read_text()

    gains = saved_again(tmp_path, prepared_log, do_gain=-1, constraint_gain=1) - nothing
    assert lightning_ccf.load(tmp_path).saved.constraint.name == "discrete"
    found = of_candidate["constraint_gain"], of_candidate["constraint_gain_error"]
    assert found == pytest.approx((gains.mean(), gains.sem(ddof=0)))

    gains = saved_again(tmp_path, prepared_log, do_gain=1, constraint_gain=-1) - nothing
    assert (of_base["do_gain"], of_base["do_gain_error"]) == pytest.approx((gains.mean(), gains.sem(ddof=0)))
    assert "It kept the do-expectation." in (tmp_path / "report.html").read_text()
    served, asked = (
        lightning_ccf.recommend(run, keys, users=["u1"]) for run, keys in ((tmp_path, {}), (plain, EARLIER))
    )
    pd.testing.assert_frame_equal(served, asked)
    switched_off = lightning_ccf.recommend(tmp_path, {"evaluation.do_alpha": 1}, users=["u1"])
    pd.testing.assert_frame_equal(switched_off, lightning_ccf.recommend(plain, users=["u1"]))


@pytest.mark.parametrize("alpha", [0, 0.4])
def test_one_pass_gives_the_mean_score_of_the_earlier_histories(plain, alpha):
    history, items = ["i3", "i1", "i7", "i2"], ["i4", "i5", "i6"]

    def scores(events, keys=()):
        lists = lightning_ccf.recommend(plain, keys, history=events, items=items)
        return lists.set_index("item")["score"][items]

    mean = sum(length * scores(history[:length]) for length in range(1, 5)) / 10
    found = scores(history, EARLIER | {"evaluation.do_alpha": alpha})
    assert found.to_numpy() == pytest.approx(
        (alpha * scores(history) + (1 - alpha) * mean).to_numpy(), abs=1e-5
    )


def test_the_exported_encoder_averages_as_the_served_one_does(plain):
    onnxruntime = pytest.importorskip("onnxruntime")
    from lightning_ccf.recommender.serving.export import encoder_onnx

    backbone = lightning_ccf.load(plain).scorer.model.backbone
    vectors, signs = torch.randn(2, 10, 8, generator=torch.Generator().manual_seed(0)), torch.ones(2, 10)
    inputs = {"vectors": vectors.numpy(), "signs": signs.numpy(), "lengths": np.array([3, 1])}
    (found,) = onnxruntime.InferenceSession(encoder_onnx(backbone, 1.0)).run(None, inputs)
    states = backbone.encode(backbone.embed(vectors, signs)).numpy()
    assert found == pytest.approx(np.stack([np.average(states[0, :3], 0, [1, 2, 3]), states[1, 0]]), abs=1e-5)


def test_less_than_an_epoch_takes_that_share_of_a_large_logs_chunks(prepared_log, tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_ccf.recommender.network.batching.source._CHUNKS_ALWAYS_KEPT", 1)
    stages = train_tiny(prepared_log, tmp_path, AUTO | {"train.batch_size": 8}).attrs["stages"]
    assert stages["candidate"]["steps"] == pytest.approx(0.08 * stages["base"]["steps"], abs=1)


def test_the_error_of_a_lead_in_auc_is_that_of_a_bootstrap():
    random = np.random.default_rng(0)
    liked = random.random(400) < 0.3
    first = np.round(random.normal(size=400) + liked, 1)
    second = first + random.normal(size=400)
    judged = [Judged.by_auc(np.arange(400), each, liked) for each in (first, second)]
    assert judged[0].score == pytest.approx(roc_auc_score(liked, first))
    draws = random.integers(400, size=(300, 400))
    leads = [
        roc_auc_score(liked[rows], first[rows]) - roc_auc_score(liked[rows], second[rows]) for rows in draws
    ]
    assert judged[0].lead_over(judged[1])[1] == pytest.approx(np.std(leads), rel=0.12)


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
    whole, sharded = (best_row(tmp_path / name, "candidate") for name in ("False", "True"))
    for figure in (*auto.CONSTRAINT_GAIN, *auto.DO_GAIN):
        assert sharded[figure] == pytest.approx(whole[figure], abs=1e-3)
    assert whole["constraint_gain_error"] > 0
