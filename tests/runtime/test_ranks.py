"""Several gloo ranks against one."""

import pytest
import torch

from lightning_ccf.core.ranks import Share
from lightning_ccf.recommender.ccf.config import CONSTRAINTS
from lightning_ccf.recommender.evaluation import batch as eval_batch
from lightning_ccf.runtime.lightning.fit import DDP_OPTIONS
from tests.gloo import on_ranks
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
    {"constraint.name": "discrete", "constraint.adaptive": True, "train.shard_items": True},
    {"loss.name": "pairwise", "evaluation.candidates": "sampled", "train.shard_items": True},
]


class Step(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, batch):
        return self.module.training_step(batch)


def one_step_and_a_validation(prepared, folder):
    share, results = Share.of_this_rank(), []
    if share.ranks > 1:
        # Two blocks of users, so that with three ranks one has none.
        eval_batch.USERS_PER_BLOCK = 64
    for number, case in enumerate(CASES):
        module, (batch,) = module_and_batches(prepared, folder, WHOLE_EPOCH | case, share.rank, share.ranks)
        feed = last_stage(prepared, case | {"constraint.name": "none"}).feed({})
        asked = Share() if module.validates_together else share
        for users in feed.validation_batches(asked.rank, asked.ranks):
            module.update_validation(users)
        users = module.metrics["ndcg@10"].sums[1].item()
        scores = module.finish_validation()
        step = Step(module)
        if share.ranks > 1:
            step = torch.nn.parallel.DistributedDataParallel(step, **DDP_OPTIONS)
            # The first case is left to agree within its step.
            if number:
                module.agree_on([batch])
        step(batch).backward()
        module.on_after_backward()
        module.settle_terms()
        gradients = {name: value.grad for name, value in module.named_parameters() if value.grad is not None}
        gradients["weight"] = module.weight
        if module.row_adam is not None:
            gradients["rows"] = module.row_adam.mean
        results.append(
            {"gradients": gradients, "terms": module.term_means(), "scores": scores, "users": users}
        )
    return results


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_give_one_ranks_gradient_and_scores(ranks, prepared_log, tmp_path):
    shares = on_ranks(ranks, one_step_and_a_validation, prepared_log, tmp_path)
    for case, alone in enumerate(one_step_and_a_validation(prepared_log, tmp_path)):
        assert sum(share[case]["users"] for share in shares) == alone["users"]
        for rank, share in enumerate(shares):
            expected = dict(alone["gradients"])
            if CASES[case].get("train.shard_items"):
                expected["rows"] = expected["rows"][rank::ranks]
            torch.testing.assert_close(share[case]["gradients"], expected, atol=1e-6, rtol=1e-3)
            assert share[case]["terms"] == pytest.approx(alone["terms"], rel=1e-4)
            assert share[case]["scores"] == pytest.approx(alone["scores"])


@pytest.mark.parametrize("name", CONSTRAINTS.names)
def test_the_rows_that_ranks_agree_on_are_those_of_the_step(name, prepared_log, tmp_path):
    settings = {"constraint.name": name, "constraint.n": 2, "loss.ips": True, "backbone.name": "ncr"}
    module, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
    minimised = {
        key: float(term.rows) for key, term in module.terms(batch).items() if term.weight is not None
    }
    assert len(minimised) == 3
    assert module.rows_ahead(batch) == pytest.approx(minimised)
