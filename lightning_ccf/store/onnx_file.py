"""A torch module as the bytes of an ONNX file."""

import importlib.util
import logging
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_ccf.core.errors import InputError


def as_onnx(
    module: nn.Module,
    inputs: dict[str, Tensor],
    outputs: Sequence[str],
    batch: str,
    arguments: tuple | None = None,
) -> bytes:
    """The first axis of every input is free, and is called `batch`.

    `arguments` are the inputs as `module` takes them.
    """
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript")):
        raise InputError(
            "An ONNX file needs the extra: pip install 'lightning-ccf[onnx]'. Or pass --no-onnx."
        )
    shapes, rows = torch.export.ShapesCollection(), torch.export.Dim(batch)
    for tensor in inputs.values():
        shapes[tensor] = {0: rows}
    arguments = arguments or tuple(inputs.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        # The exporter warns of its own internals.
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            arguments,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=shapes.dynamic_shapes(module, arguments),
            verbose=False,
        )
    assert program is not None
    return bytes(program.model_proto.SerializeToString())
