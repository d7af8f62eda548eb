"""Tensors and a JSON note in one safetensors file, with a checksum. Reading one runs no code."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from lightning_ccf.core.formats import CHECKPOINT, Format
from lightning_ccf.core.storage import Location

_TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def write_tensors(file: Location, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    """Streams the tensors' own memory; the library's writer would first copy a large model twice."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(note)
    header: dict[str, Any] = {"__metadata__": {"lccf": f"{_checksum(plain, text)} {text}"}}
    # The widest types come first, which keeps every tensor aligned.
    names, end = sorted(plain, key=lambda name: -plain[name].element_size()), 0
    for name in names:
        tensor = plain[name]
        span = [end, end := end + tensor.nbytes]
        header[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": span}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with file.writer() as stream:
        stream.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in names:
            stream.write(_raw(plain[name]))


def read_tensors(file: Location, kind: Format = CHECKPOINT) -> tuple[dict[str, Tensor], Any]:
    """`kind` is the format that the file belongs to, for the message if it is damaged."""
    if not file.exists():
        raise kind.damaged(file, "the file is missing")
    content = file.read_bytes()
    try:
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        checksum, _, text = header["__metadata__"]["lccf"].partition(" ")
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise kind.damaged(file, "it is cut short or not a tensor file") from error
    if checksum != _checksum(tensors, text):
        raise kind.damaged(file, "its checksum does not match")
    return tensors, json.loads(text)


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(_raw(tensors[name]), checksum)
    return f"{checksum:08x}"


def _raw(tensor: Tensor) -> memoryview:
    return tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else memoryview(b"")
