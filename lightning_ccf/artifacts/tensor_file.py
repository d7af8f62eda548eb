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


def write_tensors(file: Location, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(note)
    metadata = {"lccf": f"{_checksum(plain, text)} {text}"}
    file.write_bytes(safetensors.torch.save(plain, metadata))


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
        if tensors[name].numel():
            checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
