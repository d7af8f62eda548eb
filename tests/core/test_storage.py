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
