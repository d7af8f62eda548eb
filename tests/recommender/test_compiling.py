"""What a GPU needs of a step, as far as a CPU can show it. tests/runtime/test_one_gpu.py has the rest."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from lightning_ccf.recommender.backbones.registry import BACKBONES
from lightning_ccf.recommender.network import compiling
from tests.recommenders import module_and_batches

SPARSE = {"loss.name": "sampled_softmax", "loss.negatives": 16, "train.sparse_items": True}
SMALL_STEPS = SPARSE | {"train.batch_size": 24, "constraint.name": "continuous"}


@pytest.fixture
def compile_with(monkeypatch):
    """A graph break is then an error. The counter's backend traces both passes."""

    def patch(backend):
        counter = CompileCounterWithBackend(backend)
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
        return counter

    yield patch
    compiling.compiled.cache_clear()
    torch.compiler.reset()


def losses_of(module, batches):
    optimizer, losses = module.configure_optimizers(), []
    for batch in batches:
        optimizer.zero_grad()
        losses.append(module.training_step(batch))
        losses[-1].backward()
        module.on_after_backward()
        optimizer.step()
    return torch.stack(losses).detach()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("backbone", "backend"),
    [("hybrid", "eager"), slow("hybrid", "inductor"), *(slow(name, "aot_eager") for name in BACKBONES.names)],
)
def test_a_compiled_step_has_no_break_and_compiles_no_more_after_warming_up(
    backbone, backend, compile_with, prepared_log, tmp_path
):
    settings, counter = SMALL_STEPS | {"backbone.name": backbone}, compile_with(backend)
    expected = losses_of(*module_and_batches(prepared_log, tmp_path, settings))
    module, batches = module_and_batches(prepared_log, tmp_path, settings | {"train.compile": True})
    torch.testing.assert_close(losses_of(module, batches), expected, rtol=1e-3, atol=1e-4)
    graphs = counter.frame_count
    assert 2 <= graphs <= 9
    _, others = module_and_batches(prepared_log, tmp_path, settings | {"train.batch_size": 37, "seed": 1})
    assert {batch.events.items.shape for batch in others} - {batch.events.items.shape for batch in batches}
    losses_of(module, others)
    assert counter.frame_count == graphs


def test_sizes_are_rounded_up_to_a_few_and_by_little():
    sizes = [compiling.fixed_size(size) for size in range(2, 4097)]
    assert all(size <= fixed < 1.25 * size for size, fixed in enumerate(sizes, 2))
    assert len(set(sizes)) == 43


@pytest.mark.parametrize("loss", ["softmax", "sampled_softmax"])
def test_a_bf16_softmax_gives_nearly_the_float32_gradient(loss, prepared_log, tmp_path):
    gradients = []
    for in_bf16 in (False, True):
        settings = {"loss.name": loss, "backbone.name": "pooled"}
        module, (batch, *_) = module_and_batches(prepared_log, tmp_path, settings)
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            value = module.training_step(batch)
        value.backward()
        assert value.dtype == torch.float32
        gradients.append(module.model.table.grad)
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.03 * gradients[0].norm()
