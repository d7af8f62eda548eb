"""`torch.compile` for the heavy parts of a step: the encoder, the softmax and the update of table rows.

Each is a function of tensors alone and compiles to one graph. The rest of a step is look-ups, and code of
the user's own, which stay as they are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_ccf.recommender.backbones.base import Backbone

# The values of `train.compile`.
Mode = bool | Literal["graphs"]
_SIZES_PER_DOUBLING = 4


@dataclass(frozen=True)
class StepOptions:
    """How a step is run. `products` is the type in which the softmax multiplies, if not its inputs' own."""

    compile: Mode = False
    products: torch.dtype | None = None


_OPTIONS: ContextVar[StepOptions | None] = ContextVar("step options", default=None)


def step_options() -> StepOptions:
    return _OPTIONS.get() or StepOptions()


@contextmanager
def stepping(mode: Mode, device: str) -> Iterator[None]:
    """Set the `step_options` of a step. A user's own loss then need not pass them on to the softmax."""
    # Without loss scaling, float16 would lose the softmax's small gradients.
    in_bfloat16 = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.bfloat16
    token = _OPTIONS.set(StepOptions(mode, torch.bfloat16 if in_bfloat16 else None))
    try:
        yield
    finally:
        _OPTIONS.reset(token)


@cache
def compiled(function: Callable[..., Any], mode: Mode) -> Callable[..., Any]:
    """Compile the function if `mode` asks for it. A size that varies costs one more compilation, in all."""
    if not mode:
        return function
    return torch.compile(function, mode="reduce-overhead" if mode == "graphs" else None)


def fixed_size(size: int) -> int:
    """Round a size up to one of 2, 3, ..., 8, 10, 12, 14, 16, 20, ... Each shape costs a CUDA graph."""
    unit = max(1, 2 ** (size - 1).bit_length() // (2 * _SIZES_PER_DOUBLING))
    return max(2, -(-size // unit) * unit)


def encoded(backbone: Backbone, events: Tensor) -> Tensor:
    """Run `backbone.encode(events)`. If compiled, the events are padded to one of a few fixed shapes."""
    if not (mode := step_options().compile):
        return backbone.encode(events)
    count, length, _ = events.shape
    width = min(fixed_size(length), backbone.config.max_history)
    # No state reads a later event or another chunk, so the padding changes none.
    padded = pad(events, (0, 0, 0, width - length, 0, fixed_size(count) - count))
    for axis in (0, 1):
        torch._dynamo.maybe_mark_dynamic(padded, axis)
    with torch._dynamo.config.patch(allow_rnn=True):
        return compiled(_encode, mode)(backbone, padded)[:count, :length]


def _encode(backbone: Backbone, events: Tensor) -> Tensor:
    return backbone.encode(events)
