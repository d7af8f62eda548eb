"""The package as others get it: from a wheel or a git URL, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.nights import ask, serving

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's sources, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("lightning_ccf", "configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "CITATION.cff"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sources"]):
        subprocess.run([*git, *command], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, f"git+{source.as_uri()}"], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel, source):
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = {
        str(prefix / file.relative_to(source))
        for prefix, folder in ((Path(), "lightning_ccf"), (Path("lightning_ccf"), "configs"))
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    assert {name for name in names if ".dist-info" not in name} == sources
    assert {"py.typed", "LICENSE", "CITATION.cff"} <= {Path(name).name for name in names}


@pytest.mark.cluster
@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_the_demo_and_the_server_run_from_an_installed_package(origin, wheel, source, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    # The dependencies are borrowed. Their folder's own .pth files, which point at the checkout, are not read.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, package = environment / "bin/python", wheel if origin == "wheel" else f"git+{source.as_uri()}"
    subprocess.run(
        [python, *PIP[1:], "install", "--ignore-installed", *OFFLINE, package], cwd=tmp_path, check=True
    )
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "RAY_ADDRESS")}
    options = {"cwd": tmp_path, "env": clean, "text": True}
    where = subprocess.check_output([python, "-c", "import lightning_ccf as p; print(p.__file__)"], **options)
    assert Path(where).is_relative_to(environment)

    demo = [environment / "bin/lccf", "demo", "--out", "demo"]
    output, again = (subprocess.check_output(demo, timeout=540, **options) for _ in range(2))

    assert again == output
    metrics = json.loads((tmp_path / "demo/recommender/metrics.json").read_text())
    assert (metrics["workers"], list(metrics["stages"])[:4]) == (
        2,
        ["ranker", "ranker-with-validation", "ranker-with-test", "base"],
    )
    assert metrics["test"]["ndcg@10"] > max(each["ndcg@10"] for each in metrics["baselines"].values())
    plain, causal = (
        json.loads((tmp_path / f"demo/{run}/metrics.json").read_text()) for run in ("plain", "causal")
    )
    assert causal["test"]["regret@10"] < plain["test"]["regret@10"]
    assert "like_probability" in output
    assert (tmp_path / "demo/recommender/report.html").exists()
    assert (tmp_path / "demo/forecaster/audit.html").exists()
    with serving("demo/live", program=[environment / "bin/lccf"], cwd=tmp_path, env=clean) as port:
        answer = ask(port, "/recommend", {"users": "u0", "new_only": True})
    assert (answer.model, len(answer.body)) == ("000002", 10)
