"""Several gloo ranks against one. The ranks are forked from one process that has done the imports."""

import multiprocessing
import os

import pytest
import torch
import torch.distributed as dist

from lightning_ccf.core.data_module import BatchDataModule
from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS
from tests.recommenders import last_stage, module_and_batches

WHOLE_EPOCH = {"train.batch_size": 10_000, "constraint.epsilon": 0}
CASES = [
    {"backbone.name": "tests.custom_backbone:OwnEmbedding"},
    {"constraint.name": "discrete", "constraint.rule": "delete_one", "loss.ips": True},
    {
        "constraint.name": "continuous",
        "loss.name": "sampled_softmax",
        "loss.negatives": 8,
        "train.sparse_items": True,
    },
]


class Step(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, batch):
        return self.module.training_step(batch)


def one_step_and_a_validation(prepared, folder, rank=0, ranks=1):
    results = []
    for case in CASES:
        module, (batch,) = module_and_batches(prepared, folder, WHOLE_EPOCH | case, rank, ranks)
        feed = last_stage(prepared).feed({})
        for users in feed.validation_batches(rank, ranks):
            module.update_validation(users)
        users = module.metrics["ndcg@10"].sums[1].item()
        scores = module.finish_validation()
        step = (
            torch.nn.parallel.DistributedDataParallel(Step(module), **DDP_OPTIONS)
            if ranks > 1
            else Step(module)
        )
        step(batch).backward()
        module.on_after_backward()
        gradients = {name: value.grad for name, value in module.named_parameters() if value.grad is not None}
        if module.row_adam is not None:
            gradients["rows"] = module.row_adam.mean
        results.append(
            {"gradients": gradients, "terms": module.term_means(), "scores": scores, "users": users}
        )
    return results


def run_rank(prepared, folder, rank, ranks):
    from lightning_ccf.recommender.evaluation import batch

    # Two blocks of users, so that with three ranks one has none.
    batch.USERS_PER_BLOCK = 64
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    torch.save(one_step_and_a_validation(prepared, folder, rank, ranks), folder / f"rank-{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_give_one_ranks_gradient_and_scores(ranks, prepared_log, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([BatchDataModule.__module__, "lightning_ccf.recommender.module"])
    processes = [
        context.Process(target=run_rank, args=(prepared_log, tmp_path, rank, ranks)) for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(180)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * ranks
    shares = [torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(ranks)]
    for case, alone in enumerate(one_step_and_a_validation(prepared_log, tmp_path)):
        assert sum(share[case]["users"] for share in shares) == alone["users"]
        for share in shares:
            torch.testing.assert_close(share[case]["gradients"], alone["gradients"], atol=1e-6, rtol=1e-3)
            assert share[case]["terms"] == pytest.approx(alone["terms"], rel=1e-4)
            assert share[case]["scores"] == pytest.approx(alone["scores"])
