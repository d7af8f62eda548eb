import json
import tarfile

import pytest

from tests.released.samples import ARCHIVE


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Works in a fresh copy of what 0.1.0 stored, and gives what it answered."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())
