"""Real Ray nodes for tests. Each is a `ray start --block` that is ended by its process id."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

RAY = str(Path(sys.executable).with_name("ray"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Node:
    def __init__(self, command, environment, log):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, cwd="/")

    def wait_until_up(self):
        def is_up():
            assert self.process.poll() is None, self.log.read_text()
            return "Ray runtime started" in self.log.read_text()

        wait_until(is_up, "a Ray node")
        return self

    def kill(self):
        if self.process.poll() is None:
            kill_tree(self.process.pid)
            self.process.wait()


class Cluster:
    """`address` is for `scaling.address`, and `jobs_address` for `lccf submit`. The head is `nodes[0]`."""

    def __init__(self, host="127.0.0.1", **environment):
        from lightning_ccf.runtime.ray_embedded import daemon_environment

        # Short, because Ray's socket paths must be.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        self.environment = {
            **os.environ,
            **daemon_environment(self.folder),
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": "1",
            **environment,
        }
        self.host, self._port, self._jobs_port = host, free_port(), free_port()
        self.address = f"{host}:{self._port}"
        self.jobs_address = f"http://{host}:{self._jobs_port}"
        self.nodes = []

    def add_node(self, cpus=2, wrapper=(), host=None, **environment):
        role = [f"--address={self.address}"]
        if not self.nodes:
            role = ["--head", f"--port={self._port}", f"--temp-dir={self.folder}"]
            role += [f"--dashboard-host={self.host}", f"--dashboard-port={self._jobs_port}"]
        command = [*wrapper, RAY, "start", "--block", *role, f"--node-ip-address={host or self.host}"]
        command += [f"--num-cpus={cpus}", "--object-store-memory=200000000"]
        command += [
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--dashboard-agent-listen-port={free_port()}",
        ]
        node = Node(command, {**self.environment, **environment}, self.folder / f"node{len(self.nodes)}.log")
        self.nodes.append(node)
        return node.wait_until_up()

    def close(self):
        for node in reversed(self.nodes):
            node.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
