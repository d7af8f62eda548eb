"""NGBoost on the very rows of a prepared table, on one thread."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.peer_setups import ngboost_python
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.table.prepared import SPLITS, PreparedTable


def run_ngboost(prepared: Path, configs: Sequence[dict[str, float]], seconds: float) -> dict[str, Any]:
    """The config with the best validation NLL: its `seconds`, `validation_nll`, `curve` and `test` scores."""
    table = PreparedTable(Location.of(prepared))
    columns = table.profile.columns
    arrays: dict[str, Any] = {"step": table.profile.target.step or 0.0}
    for split in SPLITS:
        stored = table.rows(split)
        rows = pa.concat_tables(map(stored.table, stored.parts))
        arrays[f"{split}_x"] = np.column_stack([rows[name].to_numpy() for name in columns.features])
        arrays[f"{split}_y"] = rows[columns.target].to_numpy()
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(file := Path(scratch) / "splits.npz", **arrays)
        command = [
            ngboost_python(),
            Path(__file__).with_name("ngboost_peer.py"),
            file,
        ]
        done = subprocess.run(
            [*command, json.dumps(configs), str(seconds)],
            check=True,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
    return dict(json.loads(done.stdout))
