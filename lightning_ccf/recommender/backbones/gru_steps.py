"""`nn.GRU`'s arithmetic with a hand-derived backward pass, for CPUs.

Torch records dozens of small operations for each position. Here a position costs five forward and three
backward, and everything that does not depend on the recurrence is done for all positions at once.
"""

from typing import Any

import torch
from torch import Tensor, nn


def gru_states(gru: nn.GRU, inputs: Tensor) -> Tensor:
    """`gru(inputs)[0]` by the quickest route that the device has."""
    if torch.onnx.is_in_onnx_export():
        return gru(inputs)[0]
    if inputs.device.type == "cuda" and not torch.compiler.is_compiling():
        # Autocast may give cuDNN float16, whose gradients underflow without loss scaling.
        with torch.autocast("cuda", enabled=False):
            return gru(inputs.float())[0]
    return run_gru(gru, inputs.float())


def run_gru(gru: nn.GRU, inputs: Tensor) -> Tensor:
    """The same as `gru(inputs)[0]`, for inputs [B, L, D]."""
    states = inputs.transpose(0, 1)
    for input_weight, state_weight, input_bias, state_bias in gru.all_weights:
        projected = nn.functional.linear(states, input_weight, input_bias)
        states = _Recurrence.apply(projected.to(state_weight.dtype), state_weight, state_bias)
    return states.transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    """r, z = sigmoid(x + Wh + b);  n = tanh(x + r * (Wh + b));  h' = n + z * (h - n).  Time comes first."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        run = _forward_operator if torch.compiler.is_compiling() else _forward
        gates, new, states = run(projected, weight, bias)
        ctx.save_for_backward(gates, new, states, weight)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        run = _backward_operator if torch.compiler.is_compiling() else _backward
        return run(upstream, *ctx.saved_tensors)


def _forward(projected: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    length, batch, dim = projected.shape[0], projected.shape[1], weight.shape[1]
    states = projected.new_empty(length + 1, batch, dim)
    states[0] = 0
    # Becomes r, z and the state's part of n.
    gates = (projected + bias).contiguous()
    gates[..., 2 * dim :] = bias[2 * dim :]
    new = projected[..., 2 * dim :].clone(memory_format=torch.contiguous_format)
    transposed = weight.t().contiguous()
    steps = zip(gates, gates[..., : 2 * dim], *gates.chunk(3, -1), new, states, states[1:], strict=False)
    for all_gates, both, reset, update, from_state, candidate, before, after in steps:
        all_gates.addmm_(before, transposed)
        both.sigmoid_()
        candidate.addcmul_(reset, from_state).tanh_()
        torch.lerp(candidate, before, update, out=after)
    return gates, new, states


def _backward(
    upstream: Tensor, gates: Tensor, new: Tensor, states: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    length, batch, dim = new.shape
    reset, update, from_state = gates.chunk(3, -1)
    before = states[:-1]
    # Each gate's gradient is the state's gradient times a factor that is known in advance.
    through_new = torch.ops.aten.tanh_backward(1 - update, new)
    by_gate = gates.new_empty(length, batch, 3, dim)
    torch.ops.aten.sigmoid_backward.grad_input(through_new * from_state, reset, grad_input=by_gate[:, :, 0])
    torch.ops.aten.sigmoid_backward.grad_input(before - new, update, grad_input=by_gate[:, :, 1])
    torch.mul(through_new, reset, out=by_gate[:, :, 2])
    by_state = upstream.clone(memory_format=torch.contiguous_format)
    flat = by_gate.view(length, batch, 3 * dim)
    earlier = [None, *by_state[:-1]]
    steps = list(zip(by_gate, flat, by_state, by_state.unsqueeze(2), update, earlier, strict=True))
    for factors, gate_gradient, gradient, spread, kept, previous in reversed(steps):
        factors.mul_(spread)
        if previous is not None:
            previous.addcmul_(gradient, kept).addmm_(gate_gradient, weight)
    rows = flat.view(-1, 3 * dim)
    by_weight, by_bias = rows.t() @ before.reshape(-1, dim), rows.sum(0)
    torch.mul(by_state, through_new, out=by_gate[:, :, 2])
    return flat, by_weight, by_bias


# `torch.compile` calls these as they are. It would unroll the loops, and so compile anew for every length.
_forward_operator = torch.library.custom_op("lightning_ccf::gru_forward", _forward, mutates_args=())
_backward_operator = torch.library.custom_op("lightning_ccf::gru_backward", _backward, mutates_args=())


@_forward_operator.register_fake
def _forward_shapes(projected: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    (length, batch, _), dim = projected.shape, weight.shape[1]
    return tuple(map(projected.new_empty, (projected.shape, (length, batch, dim), (length + 1, batch, dim))))


@_backward_operator.register_fake
def _backward_shapes(
    upstream: Tensor, gates: Tensor, new: Tensor, states: Tensor, weight: Tensor
) -> tuple[Tensor, ...]:
    return tuple(map(gates.new_empty, (gates.shape, weight.shape, weight.shape[:1])))
