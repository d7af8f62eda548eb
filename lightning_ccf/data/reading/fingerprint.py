"""A digest of the input's content, which tells whether prepared data still belongs to it."""

import hashlib
from collections.abc import Sequence

import numpy as np

from lightning_ccf.data.reading.files import InputFile

WHOLE_BYTES = 256 * 2**20
_WINDOW_BYTES = 2**16
_WINDOWS = 512


def fingerprint(files: Sequence[InputFile]) -> str:
    """Of every byte of a small input; of the sizes and evenly spaced windows of a large one."""
    digest = hashlib.sha256(repr([(file.stored_size, file.partitions) for file in files]).encode())
    total = sum(file.stored_size for file in files)
    for location in dict.fromkeys(file.location for file in files):
        with location.open() as raw:
            if total <= WHOLE_BYTES:
                while piece := raw.read(2**22):
                    digest.update(piece)
                continue
            windows = 2 + _WINDOWS * raw.size() // total
            for start in np.linspace(0, max(raw.size() - _WINDOW_BYTES, 0), windows):
                digest.update(raw.read_at(_WINDOW_BYTES, int(start)))
    return digest.hexdigest()[:32]
