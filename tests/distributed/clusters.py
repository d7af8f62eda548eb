"""Real Ray nodes for tests. Each is a process that blocks, and is ended by its process id."""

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

LCCF = [sys.executable, "-m", "lightning_ccf"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=480):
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


def is_named(process, title):
    with suppress(psutil.Error):
        return any(word.startswith(title) for word in process.cmdline())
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


def node_environment(home):
    """As quiet as the embedded Ray, with this interpreter first on the path."""
    from lightning_ccf.runtime.ray.embedded import daemon_environment

    return {
        **os.environ,
        **daemon_environment(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PYTHONUNBUFFERED": "1",
        "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
        "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
        "OMP_NUM_THREADS": "1",
        # The nodes declare more CPUs than the machine has, so idle threads must not spin.
        "OMP_WAIT_POLICY": "PASSIVE",
    }


class Cluster:
    """`address` is for `scaling.address`, and `jobs_address` for `lccf submit`. The head is `nodes[0]`."""

    def __init__(self, head_options=()):
        self._head_options = head_options
        # Short, because Ray's socket paths must be.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        self.environment = {**node_environment(self.folder), "RAY_TMPDIR": str(self.folder)}
        self._port, self._jobs_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.jobs_address = f"http://127.0.0.1:{self._jobs_port}"
        self.nodes = []

    def add_node(self, cpus=2, role="b"):
        """On a busy machine, a node may miss Ray's fixed time to start. It gets further tries."""
        for _ in range(2):
            with suppress(AssertionError):
                return self._start_node(cpus, role)
            self.nodes.pop().kill()
        return self._start_node(cpus, role)

    def _start_node(self, cpus, role):
        if self.nodes:
            command = [
                sys.executable,
                Path(__file__).with_name("joining_node.py"),
                self.address,
                str(cpus),
                role,
            ]
            command.append(self.folder / str(len(self.nodes)))
        else:
            command = ["ray", "start", "--block", "--head", f"--port={self._port}", f"--num-cpus={cpus}"]
            command += ["--num-gpus=0", f"--labels=role={role}", *self._head_options]
            command += [f"--dashboard-port={self._jobs_port}", f"--dashboard-agent-listen-port={free_port()}"]
            command += ["--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]
            command += [f"--ray-client-server-port={free_port()}", "--include-dashboard=true"]
        node = Node(command, self.environment, self.folder / f"node{len(self.nodes)}.log")
        self.nodes.append(node)
        return node.wait_until_up()

    def remove(self, *nodes):
        """End these nodes and wait until the head knows, so that the next test finds the usual cluster."""
        import ray

        from lightning_ccf.runtime.ray.session import connection

        for node in nodes:
            node.kill()
        running = sum(node.process.poll() is None for node in self.nodes)
        with connection(self.address):
            wait_until(
                lambda: sum(node["Alive"] for node in ray.nodes()) == running, "the nodes to be missed"
            )

    def close(self):
        for node in reversed(self.nodes):
            node.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
