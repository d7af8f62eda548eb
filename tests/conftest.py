import json
import logging
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from lightning_ccf.cli.main import main
from lightning_ccf.core.progress import forget_topics

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _fresh_notices():
    forget_topics()
    yield
    logging.getLogger("lightning_ccf").setLevel(logging.INFO)  # an example in the manual raises it


@pytest.fixture
def lccf(capsys):
    """Runs the command line in this process: `lccf("train", "recommender", "--out", path)`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session", autouse=True)
def _savefig():
    """Plots are built but not rendered, which takes several times as long as a tiny run trains."""
    from matplotlib.figure import Figure

    with pytest.MonkeyPatch.context() as patch:
        savefig = Figure.savefig
        patch.setattr(Figure, "savefig", lambda *arguments, **options: None)
        yield savefig


@pytest.fixture
def rendered_plots(_savefig, monkeypatch):
    """For a test that looks at plots."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", _savefig)


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("LCCF_DATA_DIR"):
        pytest.skip("needs the real data sets: set LCCF_DATA_DIR")
    return Path(os.environ["LCCF_DATA_DIR"])


def pytest_collection_modifyitems(items):
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu:
        import torch

        for item in needing_gpu:
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """The settings for a small simulated log, with its randomized test, groups, features and truth."""
    import lightning_ccf

    return lightning_ccf.simulate(4000, users=160, items=120, out=tmp_path_factory.mktemp("simulated"))


@pytest.fixture(scope="session")
def prepared_log(simulated, tmp_path_factory):
    """That log under the time split, with its user groups."""
    import lightning_ccf

    settings = {key: simulated[key] for key in ("data.path", "data.positive_from", "data.user_groups")}
    return lightning_ccf.prepare("recommender", settings, out=tmp_path_factory.mktemp("prepared"))


@pytest.fixture(scope="session")
def recommender_run(prepared_log, tmp_path_factory, _savefig):
    """A finished run with a discrete constraint. Tests that change it work on a copy."""
    from tests.recommenders import train_tiny

    run = tmp_path_factory.mktemp("recommender")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", _savefig)
        train_tiny(prepared_log, run, {"constraint.name": "discrete", "logging.tensorboard": True})
    return run


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """Works in a fresh copy of a release's archive, and gives what that release answered."""

    def unpack(file):
        with tarfile.open(file) as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)
        return json.loads((tmp_path / "expected.json").read_text())

    return unpack


@pytest.fixture
def released(unpacked):
    """What 0.1.0 stored and answered."""
    from tests.released.samples import ARCHIVE

    return unpacked(ARCHIVE)
