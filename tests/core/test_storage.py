import os
from pathlib import Path

import pyarrow.fs
import pytest

from lightning_ccf import InputError
from lightning_ccf.core.storage import Location


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    file = Location.of(tmp_path / "deep/file.gz")
    file.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), file.writer() as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in (tmp_path / "deep").iterdir()] == [("file.gz", b"old")]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("s3://key:secret@bucket/a", "AWS_ACCESS_KEY_ID"),
        ("abfss://shop:secret@account.dfs.core.windows.net/a", "credentials"),
        ("az://shop/a?sv=1&sig=secret@", "AZURE_STORAGE_SAS_TOKEN"),
        ("hdfs://b/a", "gs://"),
    ],
)
def test_addresses_that_cannot_be_used_are_refused_without_being_repeated(address, message):
    with pytest.raises(InputError, match=message) as mistake:
        Location.of(address)
    assert "secret@" not in str(mistake.value)


def test_a_name_that_nfs_remembers_as_missing_is_seen_once_another_node_has_written_it(tmp_path, monkeypatch):
    """As Linux's client does, this one forgets a folder's missing names when that folder is opened."""
    missing, real_open = set(), os.open

    class Remembering(pyarrow.fs.LocalFileSystem):
        def get_file_info(self, path):
            steps = [*reversed(Path(path).parents), Path(path)]
            missing.update([step for step in steps if not step.exists()][:1])
            return super().get_file_info(f"{path}-unseen" if missing & set(steps) else path)

    def opening(path, *arguments, **options):
        missing.difference_update([name for name in missing if name.parent == Path(path)])
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(pyarrow.fs, "LocalFileSystem", Remembering)
    monkeypatch.setattr(os, "open", opening)
    result = tmp_path / "checkpoints" / "base" / "result.json"
    assert not Location.of(result).exists()
    result.parent.mkdir(parents=True)
    result.write_text("{}")
    assert not Remembering().get_file_info(str(result)).is_file
    assert Location.of(result).exists()
