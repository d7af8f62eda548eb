"""Two hosts, each with its own network, name and disk, that run the compose file's commands."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.distributed.clusters import Node, kill_tree, node_environment, wait_until

ADDRESSES = {"head": "10.77.0.1", "worker": "10.77.0.2"}
S3_PORT = 9000
SECRET = "only-in-the-environment"
COMPOSE = Path(__file__).parents[2] / "docker" / "compose.yaml"


def can_make_hosts():
    try:
        return (
            subprocess.run(
                ["unshare", "--net", "--mount", "--uts", "ip", "link"], capture_output=True
            ).returncode
            == 0
        )
    except FileNotFoundError:
        return False


def compose_command(service):
    """The service's command, with one CPU for its node, so that two ranks need both hosts."""
    command = yaml.safe_load(COMPOSE.read_text())["services"][service]["command"]
    return shlex.split(re.sub(r"\$\{LCCF_\w+_CPUS:-\d+\}", "1", command))


class Hosts:
    """One cable joins them, and neither has a route to anywhere else. `disk` differs on each."""

    def __init__(self, folder):
        self.folder, self.disk = folder, folder / "d"
        self.disk.mkdir()
        self._holders, self._servers = {}, []
        self.environment = {
            **{name: value for name, value in node_environment(folder).items() if "IFNAME" not in name},
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_TMPDIR": str(self.disk),
            "TMPDIR": str(self.disk),
            "AWS_ENDPOINT_URL": f"http://{ADDRESSES['head']}:{S3_PORT}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": f"id-{SECRET}",
            "AWS_SECRET_ACCESS_KEY": f"key-{SECRET}",
        }

    def start(self):
        names = self.folder / "hosts"
        names.write_text(
            "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items())
        )
        for name in ADDRESSES:
            steps = f"hostname {name} && mount --bind {names} /etc/hosts && mount -t tmpfs none {self.disk}"
            command = [
                "unshare",
                "--net",
                "--mount",
                "--uts",
                "sh",
                "-c",
                f"{steps} && echo && exec sleep 3600",
            ]
            self._holders[name] = subprocess.Popen(command, stdout=subprocess.PIPE)
            assert self._holders[name].stdout.readline(), f"cannot set up {name}"
        peer = self._holders["worker"].pid
        self.check("head", "sh", "-c", f"ip link add eth0 type veth peer name eth0 netns {peer}")
        for name, ip in ADDRESSES.items():
            self.check(
                name, "sh", "-c", f"ip addr add {ip}/24 dev eth0 && ip link set eth0 up && ip link set lo up"
            )
        s3 = self._serve("head", sys.executable, "-m", "moto.server", "-H", ADDRESSES["head"], "-p", S3_PORT)
        self._serve("head", *compose_command("head")).wait_until_up()
        self._serve("worker", *compose_command("worker")).wait_until_up()
        wait_until(lambda: "Running on" in s3.log.read_text(), "the S3 server")

    def _inside(self, host, *command):
        entering = ["nsenter", f"--target={self._holders[host].pid}", "--net", "--mount", "--uts"]
        return [*entering, *map(str, command)]

    def _serve(self, host, *command):
        log = self.folder / f"server{len(self._servers)}.log"
        self._servers.append(Node(self._inside(host, *command), self.environment, log))
        return self._servers[-1]

    def run(self, host, *command):
        inside = self._inside(host, *command)
        return subprocess.run(inside, env=self.environment, capture_output=True, text=True, timeout=550)

    def check(self, host, *command):
        done = self.run(host, *command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def close(self):
        for server in reversed(self._servers):
            server.kill()
        for holder in self._holders.values():
            kill_tree(holder.pid)
            holder.wait()
