import resource

import pytest
import torch

from lightning_ccf.core.errors import UnusableFileError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.damage import is_sound
from lightning_ccf.store.tensor_file import InBlocks, read_tensors, write_tensors

TABLE = torch.arange(6000.0).view(2000, 3)


def test_tied_strided_empty_and_streamed_tensors_are_read_back(tmp_path):
    file = Location.of(tmp_path / "new" / "weights.safetensors")
    tensors = {
        "table": TABLE,
        "tied": TABLE,
        "strided": TABLE.T,
        "empty": TABLE[:0].clone(),
        "flag": torch.tensor(True),
        "half": TABLE.bfloat16().requires_grad_(),
    }
    streamed = InBlocks(TABLE.shape, TABLE.dtype, iter(TABLE.split(7)))
    write_tensors(file, tensors | {"streamed": streamed}, {"epoch": 3})
    found, note = read_tensors(file)
    torch.testing.assert_close(found, tensors | {"streamed": TABLE}, rtol=0, atol=0)
    assert note == {"epoch": 3}
    assert is_sound(file)


def test_a_tensor_file_has_the_rights_of_any_other_file(tmp_path):
    write_tensors(Location.of(tmp_path / "weights"), {"table": TABLE})
    (tmp_path / "other").touch()
    assert (tmp_path / "weights").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_failed_write_names_its_cause_and_keeps_the_old_file(tmp_path):
    file, limits = Location.of(tmp_path / "weights"), resource.getrlimit(resource.RLIMIT_FSIZE)
    write_tensors(file, {}, "old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (TABLE.nbytes // 2, limits[1]))
    try:
        with pytest.raises(UnusableFileError, match="weights: File too large"):
            write_tensors(file, {"table": TABLE}, "new")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_tensors(file) == ({}, "old")
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]
