"""Whole runs on gloo ranks, with the item table divided among them and checkpoints written by all."""

import shutil
from collections import Counter

import pytest
import torch
import torch.distributed as dist

from lightning_ccf import InputError
from lightning_ccf.core import ranks
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.runtime.lightning import checkpoints
from lightning_ccf.runtime.lightning.checkpoints import Checkpoint
from lightning_ccf.runtime.lightning.fit import fit_stages
from lightning_ccf.store.tensor_file import read_tensors
from lightning_ccf.tasks import load_config, task_for
from tests.gloo import fit_on_these_ranks, on_ranks
from tests.recommenders import TINY, same_weights

SETTINGS = {
    "loss.name": "sampled_softmax",
    "loss.negatives": 16,
    "train.sparse_items": True,
    "train.max_epochs": 3,
    "train.batch_size": 16,
}
SHARDED = {"train.shard_items": True}


def job_for(prepared, out, settings):
    task = task_for(load_config("recommender", TINY | {"data.path": prepared} | SETTINGS | settings))
    return FitJob(task.config, task.stages(Location.of(prepared))[:1], Location.of(out))


def best_of(folder):
    return read_tensors(Location.of(folder / "checkpoints/base/best.safetensors"))[0]


def as_if_cut_off(run, copy):
    """The newest checkpoint is that of the last epoch but one."""
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("best.safetensors", "result.json"))
    return copy


def train_each(prepared, runs):
    # Even these small tables are then divided for writing, and joined in several blocks.
    checkpoints._DIVIDED_FROM_BYTES, ranks._BLOCK_BYTES = 1000, 500
    for out, settings in runs:
        fit_on_these_ranks(job_for(prepared, out, settings))


@pytest.fixture(scope="module")
def runs(prepared_log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    on_ranks(2, train_each, prepared_log, [(folder / "sharded", SHARDED), (folder / "replicated", {})])
    return folder


def test_sharding_changes_no_weight(runs):
    torch.testing.assert_close(best_of(runs / "sharded"), best_of(runs / "replicated"), atol=1e-4, rtol=1e-3)


def test_sharding_changes_no_weight_where_other_targets_are_the_negatives(prepared_log, tmp_path):
    loss = {"loss.name": "in_batch_softmax"}
    on_ranks(
        2, train_each, prepared_log, [(tmp_path / "sharded", loss | SHARDED), (tmp_path / "whole", loss)]
    )
    torch.testing.assert_close(
        best_of(tmp_path / "sharded"), best_of(tmp_path / "whole"), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("run", ["sharded", "replicated"])
def test_each_rank_writes_its_share_and_two_checkpoints_are_kept(run, runs):
    folder = runs / run / "checkpoints/base"
    steps = sorted(file.stem for file in folder.glob("step-*"))
    parts = sorted(folder.glob("parts/*"))
    assert [file.stem for file in parts] == [f"{step}-{rank}-of-2" for step in steps for rank in (0, 1)]
    rows = [len(read_tensors(Location.of(file))[0]["module/row_adam.mean"]) for file in parts]
    items = len(best_of(runs / run)["table"])
    assert rows == [(items + 1) // 2, items // 2] * 2


def test_the_same_ranks_resume_exactly(runs, prepared_log, tmp_path):
    cut = [
        (as_if_cut_off(runs / name, tmp_path / name), own)
        for name, own in (("sharded", SHARDED), ("replicated", {}))
    ]
    on_ranks(2, train_each, prepared_log, cut)
    for folder, _ in cut:
        assert same_weights(best_of(folder), best_of(runs / folder.name))


def restored(prepared, folder):
    module = job_for(prepared, folder, SHARDED).stages[0].module({})
    best = Checkpoint.newest(Location.of(folder)).restore(module, module.configure_optimizers())
    return module.state_dict() | best.tensors


def test_a_checkpoint_loads_on_any_number_of_ranks(runs, prepared_log):
    folder = runs / "sharded/checkpoints/base"
    whole, thirds = restored(prepared_log, folder), on_ranks(3, restored, prepared_log, folder)
    halves = [read_tensors(Location.of(file))[0] for file in sorted(folder.glob("parts/*"))[-2:]]
    for key in halves[0]:
        name = key.partition("/")[2]
        if name in ("table", "model.table", "average.model.table") or name.startswith("row_adam"):
            assert all(torch.equal(whole[name][rank::2], halves[rank][key]) for rank in range(2))
            assert all(torch.equal(whole[name][rank::3], thirds[rank][name]) for rank in range(3))
    assert torch.equal(whole["model.backbone.dislike"], thirds[2]["model.backbone.dislike"])


def test_a_lost_part_is_named_and_the_earlier_checkpoint_serves(runs, prepared_log, tmp_path):
    folder = as_if_cut_off(runs / "sharded", tmp_path / "run") / "checkpoints/base"
    job, newest = job_for(prepared_log, tmp_path / "run", SHARDED), max(folder.glob("step-*"))
    max(folder.glob("parts/*")).unlink()
    with pytest.raises(
        InputError, match=rf"{newest.name} is damaged: its part .*1-of-2.* is missing. Remove"
    ):
        fit_stages(job, lambda at: None)
    newest.unlink()
    fit_stages(job, lambda at: None)
    assert len(job.results()["base"]["curve"]) == 3


def collectives_of_a_run(prepared, out):
    """The calls made between a step's start and its end, DDP's own apart."""
    from lightning_ccf.recommender.network.module import RecommenderModule

    calls, in_step = Counter(), []

    def counted(function):
        def call(*arguments, **options):
            calls[f"{function.__name__}{', overlapped' * options.get('async_op', False)}"] += len(in_step)
            return function(*arguments, **options)

        return call

    for name in ("all_reduce", "all_gather", "all_to_all_single", "broadcast", "barrier"):
        setattr(dist, name, counted(getattr(dist, name)))
    RecommenderModule.on_train_batch_start = lambda *_: in_step.append(calls.update(["steps"]))
    RecommenderModule.on_before_optimizer_step = lambda *_: in_step.clear()
    found = []
    for name, settings in (("replicated", {"constraint.name": "continuous"}), ("sharded", SHARDED)):
        fit_on_these_ranks(job_for(prepared, out / name, settings | {"train.max_epochs": 1}))
        found.append({name: count / calls["steps"] for name, count in calls.items() if count})
        calls.clear()
    return found


def test_a_step_waits_only_for_gradients_and_sharded_rows(prepared_log, tmp_path):
    (replicated, sharded), _ = on_ranks(2, collectives_of_a_run, prepared_log, tmp_path)
    assert replicated == {"steps": 1, "all_reduce, overlapped": 1}
    assert sharded == {"steps": 1, "all_to_all_single": 1, "all_to_all_single, overlapped": 1}
