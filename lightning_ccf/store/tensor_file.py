"""Tensors and a JSON note in one safetensors file, with a checksum. Reading one runs no code."""

import json
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import safetensors
import torch
from torch import Tensor

from lightning_ccf.core.storage import Location
from lightning_ccf.store.formats import CHECKPOINT, Format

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


@dataclass(frozen=True)
class InBlocks:
    """A tensor that is never held whole. `blocks()` gives its rows in order, and is called twice."""

    shape: torch.Size
    dtype: torch.dtype
    blocks: Callable[[], Iterator[Tensor]]


def write_tensors(file: Location, tensors: Mapping[str, Tensor | InBlocks], note: Any = None) -> None:
    with file.writer() as stream:
        for piece in file_content(tensors, note):
            stream.write(piece)


def file_content(tensors: Mapping[str, Tensor | InBlocks], note: Any = None) -> Iterator[bytes | memoryview]:
    """Streams the tensors' own memory; the library's writer would first copy a large model twice."""
    text = json.dumps(note)
    header: dict[str, Any] = {"__metadata__": {"lccf": f"{_checksum(tensors, text)} {text}"}}
    # The widest types come first, which keeps every tensor aligned.
    names, end = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize), 0
    for name in names:
        tensor = tensors[name]
        span = [end, end := end + tensor.shape.numel() * tensor.dtype.itemsize]
        header[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": span}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    yield len(encoded).to_bytes(8, "little") + encoded
    for name in names:
        yield from _raw(tensors[name])


def read_tensors(
    file: Location, kind: Format = CHECKPOINT, mapped: bool = False
) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the note. `kind` is the file's format, for the message if it is damaged.

    `mapped` tensors stay in the file, where the system pages them in and out, and processes share them.
    Changing one does not change the file.
    """
    if not file.exists():
        raise kind.damaged(file, "the file is missing")
    try:
        with _on_disk(file) as path, file.explained("read"), safetensors.safe_open(path, "pt") as content:
            tensors = {name: content.get_tensor(name) for name in content.keys()}  # noqa: SIM118
            checksum, _, text = content.metadata()["lccf"].partition(" ")
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise kind.damaged(file, "it is cut short or not a tensor file") from error
    if checksum != _checksum(tensors, text):
        raise kind.damaged(file, "its checksum does not match")
    return tensors if mapped else {name: value.clone() for name, value in tensors.items()}, json.loads(text)


@contextmanager
def _on_disk(file: Location) -> Iterator[str]:
    """A mapping outlives the removal of its file."""
    if file.is_local:
        # The library calls a file missing when it is only unreadable.
        file.open().close()
        yield file.path
        return
    with tempfile.NamedTemporaryFile(prefix="lccf-download-") as copy:
        with file.open() as stream, file.explained("read"):
            shutil.copyfileobj(stream, copy, 2**24)
        copy.flush()
        yield copy.name


def _checksum(tensors: Mapping[str, Tensor | InBlocks], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        for piece in _raw(tensors[name]):
            checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"


def _raw(tensor: Tensor | InBlocks) -> Iterator[memoryview]:
    for block in tensor.blocks() if isinstance(tensor, InBlocks) else [tensor]:
        if block.numel():
            yield block.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
