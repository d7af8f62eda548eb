"""An environment of its own for each peer library, so that none becomes a dependency of ours."""

import json
import subprocess
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

PEERS = Path(__file__).resolve().parent.parent / ".peers"


def peer_python(name: str, requirements: Sequence[str], without_dependencies: Sequence[str] = ()) -> Path:
    """The interpreter of `.peers/NAME`, which is made from PyPI on first use and when the lists change."""
    folder = PEERS / name
    python = folder / "bin" / "python"
    receipt = folder / "installed.json"
    wanted = json.dumps([list(requirements), list(without_dependencies)])
    if receipt.exists() and receipt.read_text() == wanted:
        return python
    print(f"Installing {name} into {folder}", file=sys.stderr, flush=True)
    venv.create(folder, clear=True, with_pip=True, symlinks=True)
    install = [str(python), "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    subprocess.run([*install, *requirements], check=True)
    if without_dependencies:
        subprocess.run([*install, "--no-deps", *without_dependencies], check=True)
    receipt.write_text(wanted)
    return python
