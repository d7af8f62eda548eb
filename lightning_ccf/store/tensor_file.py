"""Writes and reads safetensors files that hold tensors, a JSON note and a checksum, and never code."""

import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.fs as pafs
import safetensors
import torch
from torch import Tensor

from lightning_ccf.core.storage import Location
from lightning_ccf.core.tensors import large_zeros
from lightning_ccf.store.formats import CHECKPOINT, Format

# A sparse matrix is stored as its shape, and as the places and values of its other cells than zeros.
_SHAPE, _PLACES, _VALUES = "#shape", "#places", "#values"
_SPARSE_FROM_CELLS, _SPARSE_SHARE = 2**16, 0.2


@dataclass(frozen=True)
class InBlocks:
    """A tensor that is never held whole. `blocks` gives its rows in order."""

    shape: torch.Size
    dtype: torch.dtype
    blocks: Iterator[Tensor]


def write_tensors(
    file: Location, tensors: Mapping[str, Tensor | InBlocks], note: Any = None, compact: bool = False
) -> None:
    """Replaces the file all at once. The library writes from the tensors' own memory.

    A `compact` file leaves out the zeros of matrices that hold little else, such as items' categories.
    """
    text = json.dumps(note)
    with _replacing(file) as path:
        whole = {name: _whole(tensor, path.parent) for name, tensor in tensors.items()}
        whole = dict(part for each in whole.items() for part in _compacted(*each)) if compact else whole
        # Unlike `safetensors.torch.save_file`, this call accepts tied weights.
        safetensors.serialize_file(
            {name: _described(tensor) for name, tensor in whole.items()},
            path,
            {"lccf": f"{_checksum(whole, text)} {text}"},
        )


def read_tensors(
    file: Location, kind: Format = CHECKPOINT, mapped: bool = False
) -> tuple[dict[str, Tensor], Any]:
    """Returns the file's tensors and note. `kind` is its format, for the message if it is damaged.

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
    tensors = tensors if mapped else {name: value.clone() for name, value in tensors.items()}
    for name in [each.removesuffix(_SHAPE) for each in tensors if each.endswith(_SHAPE)]:
        shape, places, values = (tensors.pop(name + part) for part in (_SHAPE, _PLACES, _VALUES))
        tensors[name] = large_zeros(*shape.tolist())
        tensors[name].view(-1)[places] = values
    return tensors, json.loads(text)


def _compacted(name: str, tensor: Tensor) -> list[tuple[str, Tensor]]:
    if tensor.dim() != 2 or tensor.dtype != torch.float32 or tensor.numel() < _SPARSE_FROM_CELLS:
        return [(name, tensor)]
    cells = tensor.view(-1)
    # By their bits, so that a negative zero stays one.
    is_set = cells.view(torch.int32).numpy() != 0
    if np.count_nonzero(is_set) > _SPARSE_SHARE * len(cells):
        return [(name, tensor)]
    places = torch.from_numpy(np.flatnonzero(is_set))
    return [
        (name + _SHAPE, torch.tensor(tensor.shape)),
        (name + _PLACES, places),
        (name + _VALUES, cells[places]),
    ]


@contextmanager
def _on_disk(file: Location) -> Iterator[str]:
    """Yields a local path to the file's content. Tensors mapped from a download outlive its removal."""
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


@contextmanager
def _replacing(file: Location) -> Iterator[Path]:
    """Yields a local path in a scratch folder, whose content replaces the file if the block succeeds."""
    with file.explained("write"):
        if near := file.parent.path if file.is_local else None:
            os.makedirs(near, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", near) as folder:
            (path := Path(folder, "content")).touch()
            usual_mode = path.stat().st_mode
            try:
                yield path
            except safetensors.SafetensorError as error:
                # The library gives the system's error, such as a full disk, only as text.
                if number := re.search(r"os error (\d+)", str(error)):
                    raise OSError(int(number[1]), str(error)) from error
                raise
            path.chmod(usual_mode)  # the library lets only the owner read
            if file.is_local:
                path.replace(file.path)
            else:
                pafs.copy_files(str(path), file.path, pafs.LocalFileSystem(), file.filesystem)


def _whole(tensor: Tensor | InBlocks, scratch: Path) -> Tensor:
    """The library cannot write a tensor in pieces, so blocks are joined on the disk and mapped from there."""
    if isinstance(tensor, Tensor):
        return tensor.detach().cpu().contiguous()
    with tempfile.NamedTemporaryFile(dir=scratch) as joined:
        joined.writelines(map(_raw, tensor.blocks))
        joined.flush()
        return torch.from_file(joined.name, True, tensor.shape.numel(), dtype=tensor.dtype).view(tensor.shape)


def _described(tensor: Tensor) -> safetensors.TensorSpec:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return safetensors.TensorSpec(
        dtype=dtype, shape=tensor.shape, data_ptr=tensor.data_ptr(), data_len=tensor.nbytes
    )


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(_raw(tensors[name]), checksum)
    return f"{checksum:08x}"


def _raw(tensor: Tensor) -> bytes | memoryview:
    return tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b""
