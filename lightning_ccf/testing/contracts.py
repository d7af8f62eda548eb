"""What each kind of component must do."""

from typing import Any

import numpy as np
import torch

from lightning_ccf.core.seeds import mix
from lightning_ccf.core.storage import Location
from lightning_ccf.core.tensors import to_device
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.ccf.config import RULES
from lightning_ccf.recommender.network.batching.ragged import owners, places
from lightning_ccf.recommender.network.fields.registry import FIELDS
from lightning_ccf.testing.steps import Settings, module_and_batches, scratch, small_log

_SMALL = {
    "backbone.dim": 8,
    "backbone.dropout": 0.2,
    "backbone.fields": [],
    "backbone.max_history": 10,
    "constraint.name": "none",
    "train.batch_size": 64,
    "train.learning_rate": 0.02,
}
_ANY_GAP = {"constraint.epsilon": 0, "constraint.n": 2, "constraint.gap": "score"}


def check_backbone(name: str, settings: Settings | None = None) -> None:
    """A state reads its user's events up to its own position, and every weight learns."""
    settings = {"backbone.name": name, **(settings or {})}
    backbone = _made(settings)[0].model.backbone.eval()
    generator = torch.Generator().manual_seed(1)
    vectors = torch.randn(3, 6, backbone.config.dim, generator=generator) / 3
    signs = torch.randn(3, 6, generator=generator).sign()
    whole = backbone.encode(backbone.embed(vectors, signs))
    assert whole.shape == vectors.shape, f"encode gave {tuple(whole.shape)}, not [B, L, D]"
    for length in range(1, 6):
        prefix = backbone.encode(backbone.embed(vectors[:, :length], signs[:, :length]))
        assert torch.allclose(prefix, whole[:, :length], atol=1e-5), "a state reads a later event"
    vectors[0, 2] = 0.5
    moved = (backbone.encode(backbone.embed(vectors, signs)) - whole).abs().amax(-1) > 1e-6
    assert moved[0, 2:4].all(), "a state ignores its own event or the one before it"
    assert not moved[1:].any(), "a state reads another user's events"
    _check_learning(settings)
    tiny_noise = {"constraint.name": "continuous", "constraint.radius": 1e-9, "backbone.dropout": 0.5}
    module, batches = _made(settings | _ANY_GAP | tiny_noise)
    module.training_step(batches[0])
    assert module.term_means()["gap"] < 1e-5, "it draws at random, and so `deterministic` must be False"


def check_loss(name: str, settings: Settings | None = None) -> None:
    """The loss falls in training, and is a sum that weighs each target by `batch.targets.weights`."""
    settings = {"loss.name": name, **(settings or {})}
    _check_learning(settings)
    module, (batch, *_) = _made(settings)
    weights, totals = batch.targets.weights, []
    even = torch.arange(len(weights)) % 2
    for part in (1, even, 1 - even):
        batch.targets.weights = weights * part
        torch.manual_seed(0)
        totals.append(module.terms(batch)["ranking_loss"].total)
    assert torch.isclose(totals[0], totals[1] + totals[2], rtol=1e-4), (
        "it is no weighted sum over the targets"
    )
    if not module.loss.reads_every_item:
        _check_device(settings)


def check_rule(name: str, settings: Settings | None = None) -> None:
    """An edit is another history, made of earlier events, and depends on its chunk's key alone."""
    settings = {"constraint.name": "discrete", "constraint.rule": name, **(settings or {})}
    config, size = _made(settings)[0].constraint.config, 12
    rule = RULES.load(name)(config.edit_rate, size, lambda: np.roll(np.arange(size), 1), config.options)
    random = np.random.default_rng(0)
    items, lengths, keys = random.integers(0, size, (40, 8)), random.integers(1, 9, 40), mix(np.arange(40))
    edit, alone = rule(items, lengths, keys), rule(items[5:], lengths[5:], keys[5:])
    for whole, part in zip(edit.arrays(), alone.arrays(), strict=True):
        assert np.array_equal(whole[5:], part), "an edit depends on more than its own chunk and key"
    assert edit.reached.any(), "no history is edited"
    for row, position in zip(*np.nonzero(edit.reached), strict=True):
        end = edit.ends[row, position]
        kept = slice(end if rule.single_events else 0, end + 1)
        edited = edit.items[row, kept].tolist()
        assert position < lengths[row], "padding counts as reached"
        assert edited, "an edited history is empty"
        assert edited != items[row, : position + 1].tolist(), "an unchanged history counts as reached"
        assert edit.sources[row, kept].max() <= position, "an edited history holds a later event"
        assert 0 <= min(edited) <= max(edited) < size, "an edit brings in an item outside the catalogue"
    check_constraint("discrete", settings)


def check_constraint(name: str, settings: Settings | None = None) -> None:
    """The penalty pulls on the item table, and a step never waits for its device."""
    settings = _ANY_GAP | {"constraint.name": name, **(settings or {})}
    module, (batch, *_) = _made(settings)
    (pull,) = torch.autograd.grad(module.terms(batch)["penalty"].total, module.model.table)
    assert torch.isfinite(pull).all(), "the penalty's gradient is not finite"
    assert pull.abs().sum() > 0, "the penalty has no gradient"
    _check_device(settings | {"loss.name": "sampled_softmax", "constraint.adaptive": True})


def check_field(name: str, settings: Settings | None = None) -> None:
    """A value reads no later event, and the field's module learns.

    For a field that reads a `column`, set `data.path` to a log prepared with that column in `data.context`.
    """
    settings = {"backbone.fields": [name], **(settings or {})}
    users = PreparedLog.open(Location.of(settings.get("data.path") or small_log())).sequences(0)
    fields = FIELDS.load(name).found_in(users)
    assert fields, "the log does not have this field"
    early = places(owners(users)) < 3
    for field in fields:
        values = np.asarray(field.values(users), field.dtype)
        assert values.shape == users.items.shape, "there is not one value for each event"
        assert np.isfinite(values).all(), "a value is not finite"
        known_then = np.asarray(field.values(users.only(early)), field.dtype)
        assert np.array_equal(values[early], known_then), "a value reads a later event"
    _check_learning(settings)


def _made(settings: Settings) -> tuple[Any, list[Any]]:
    return module_and_batches(_SMALL | {"data.path": small_log(), **settings}, scratch().name)


def _check_learning(settings: Settings) -> None:
    module, (batch, *_) = _made(settings)
    optimizer, losses = module.configure_optimizers(), []
    for _ in range(6):
        optimizer.zero_grad()
        losses.append(module.training_step(batch))
        losses[-1].backward()
        unused = [
            key for key, value in module.named_parameters() if value.requires_grad and value.grad is None
        ]
        assert not unused, f"a step leaves out {unused[0]}, which fails under DDP"
        optimizer.step()
    assert losses[-1] < losses[0], "the loss does not fall"


def _check_device(settings: Settings) -> None:
    """On `meta`, a tensor made on the CPU fails, and so does reading a value, which would stall a GPU."""
    module, (batch, *_) = _made({**settings, "train.sparse_items": True})
    try:
        module.to("meta").training_step(to_device(batch, "meta")).backward()
        module.on_after_backward()
    except RuntimeError as error:
        raise AssertionError(f"a step leaves its device, or waits for it: {error}") from error
