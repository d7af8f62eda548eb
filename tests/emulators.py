"""Google Cloud Storage and Azure on loopback. Each has the bucket `shop`, and sets a process's variables."""

import base64
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import pytest

from lightning_ccf.core.storage import Location
from tests.distributed.clusters import wait_until

# With one thread the emulator would stall, since Arrow keeps a download open while it asks for another.
_GOOGLE = """
import http.server, runpy
http.server.HTTPServer = http.server.ThreadingHTTPServer
runpy.run_module("gcp_storage_emulator", run_name="__main__")
"""
ACCOUNT, KEY = "retail", base64.b64encode(b"a key of the tests").decode()


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def _serving(command, environment):
    """The command and the variables' values name the server's port as {port}."""
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value.format(port=port))
        with subprocess.Popen([part.format(port=port) for part in command], **quiet) as server:
            try:
                wait_until(lambda: _answers(port), "the emulator", 120)
                yield
            finally:
                server.kill()


@contextmanager
def google():
    options = ["--host", "127.0.0.1", "--port", "{port}", "--in-memory", "--default-bucket", "shop"]
    environment = {"STORAGE_EMULATOR_HOST": "http://127.0.0.1:{port}"}
    with _serving([sys.executable, "-c", _GOOGLE, "start", *options], environment):
        yield Location.of("gs://shop")


@contextmanager
def azure():
    if not shutil.which("azurite-blob"):
        pytest.skip("needs Azurite: npm install --global azurite")
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", "{port}", "--inMemoryPersistence"]
    endpoint = f"BlobEndpoint=http://127.0.0.1:{{port}}/{ACCOUNT}"
    environment = {
        "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}",
        "AZURE_STORAGE_CONNECTION_STRING": f"AccountName={ACCOUNT};AccountKey={KEY};{endpoint}",
    }
    with _serving([*command, "--disableTelemetry", "--skipApiVersionCheck", "--silent"], environment):
        container = Location.of(f"abfss://shop@{ACCOUNT}.dfs.core.windows.net")
        container.filesystem.create_dir("shop")
        yield container
