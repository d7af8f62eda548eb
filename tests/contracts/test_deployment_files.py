"""docker/ and ray_jobs/, without a container engine. tests/distributed runs the compose file's commands."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

import lightning_ccf
from lightning_ccf.deploy.pods import PodOptions
from lightning_ccf.deploy.rayjob import rayjob
from lightning_ccf.deploy.remote_command import remote_command

ROOT = Path(__file__).parents[2]
DOCKER, KUBERAY = ROOT / "docker", ROOT / "ray_jobs" / "kuberay"
KUBERNETES = "1.33"


def instructions(kind):
    return re.findall(
        rf"^{kind} (.*)$", (DOCKER / "Dockerfile").read_text().replace("\\\n", ""), re.MULTILINE
    )


def manifests():
    options = PodOptions(2, 1, 4, "account", ["pool=gpu"], ["pool=cpu"], ["spot=true:NoExecute", "old"])
    emitted = rayjob(["train", "forecaster", "scaling.use_gpu=true", "--out", "/shared/run"], None, options)
    texts = [emitted, *(file.read_text() for file in sorted(KUBERAY.iterdir()))]
    return [document for text in texts for document in yaml.safe_load_all(text)]


def linter(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the path")


def test_hadolint_passes():
    done = subprocess.run([linter("hadolint"), DOCKER / "Dockerfile"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_compose_accepts_its_files_but_not_without_a_token(files):
    command = [linter("docker-compose"), *(f"--file={DOCKER / file}" for file in files), "config", "--quiet"]
    for token, status in (("token", 0), ("", 1)):
        environment = {**os.environ, "RAY_AUTH_TOKEN": token, "LCCF_SHARED": "/shared"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert min(done.returncode, 1) == status, done.stderr


def test_the_image_is_not_root_and_ports_are_on_loopback():
    assert instructions("USER") == ["1000"]
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"].values()
    assert [port for service in services for port in service.get("ports", [])] == ["127.0.0.1:8265:8265"]
    assert {service["environment"]["RAY_AUTH_MODE"] for service in services} == {"token"}


def test_the_image_has_every_extra_that_a_command_may_need():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (installed,) = re.findall(r'"\.\[(.*)\]"', "\n".join(instructions("RUN")))
    assert set(installed.split(",")) == extras.keys() - {"dev"}


def test_every_image_tag_is_this_release():
    files = [*DOCKER.iterdir(), *KUBERAY.iterdir()]
    tags = {tag for file in files for tag in re.findall(r"lightning-ccf:([\d.]+)-", file.read_text())}
    assert tags == {lightning_ccf.__version__}


def test_the_manifests_fit_kubernetes_schemas():
    """KubeRay's own kinds have no schema here, so their pod templates are checked as pods."""
    plain = []
    for document in manifests():
        cluster = document["spec"].get("rayClusterSpec", document["spec"]) if "spec" in document else {}
        if document["apiVersion"] == "v1":
            plain.append(document)
        elif "headGroupSpec" in cluster:
            assert cluster["authOptions"] == {"mode": "token"}
            assert f"\nray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
            for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
                plain.append(
                    {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
                )
        if submitter := document.get("spec", {}).get("submitterPodTemplate"):
            assert submitter["spec"]["serviceAccountName"] == "account"
            plain.append({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **submitter})
    assert len(plain) == 8
    for document in plain:
        kubernetes_validate.validate(document, KUBERNETES, strict=True)


def test_the_example_rayjobs_command_is_valid():
    program, *command = shlex.split(
        yaml.safe_load((KUBERAY / "rayjob.yaml").read_text())["spec"]["entrypoint"]
    )
    assert (program, remote_command(command).scaling.use_gpu) == ("lccf", True)


@pytest.mark.cluster
@pytest.mark.exhaustive
def test_the_images_install_commands_work_on_the_files_that_it_copies(tmp_path):
    """Offline, so the dependencies are this environment's, which pip checks against the pins."""
    context, python = tmp_path / "context", tmp_path / "python"
    context.mkdir()
    let_in = (DOCKER / "Dockerfile.dockerignore").read_text().split()
    for name in (name for line in instructions("COPY") for name in line.split()[:-1]):
        assert f"!{name}" in let_in
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python], check=True)
    (packages,) = python.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    environment = {
        **os.environ,
        "PATH": f"{python / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "TORCH_INDEX": "file:///unused",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one inverted: 0 builds without isolation.
    }
    installs = [
        line.replace("pip ", "python -m pip ") for line in instructions("RUN") if "pip install" in line
    ]
    torch, package = installs
    installs = [f"DEVICE=cpu; {torch}", f"DEVICE=cuda; {torch}", package]
    for command in installs:
        done = subprocess.run(
            command, shell=True, cwd=context, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert len(list(packages.glob("lightning_ccf-*/licenses/*"))) == 2
    assert (packages / "lightning_ccf" / "configs" / "forecaster.yaml").exists()
    start = [python / "bin" / "lccf", *yaml.safe_load(instructions("CMD")[0])[1:]]
    assert "submit" in subprocess.check_output(start, cwd=python, text=True)
