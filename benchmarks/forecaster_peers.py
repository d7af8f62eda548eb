"""Other libraries on the very rows of a prepared table, on one thread."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.peer_setups import lightgbm_python, ngboost_python
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.table.prepared import SPLITS, PreparedTable

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def split_rows(prepared: Path) -> dict[str, pd.DataFrame]:
    """Each split's features, any other model's forecasts, and the target as `y`."""
    table = PreparedTable(Location.of(prepared))
    columns = table.profile.columns
    names = list(dict.fromkeys([*columns.features, *columns.carried, columns.target]))
    stored = {split: table.rows(split) for split in SPLITS}
    frames = {
        split: pa.concat_tables(map(rows.table, rows.parts)).select(names) for split, rows in stored.items()
    }
    return {split: frame.to_pandas().rename(columns={columns.target: "y"}) for split, frame in frames.items()}


def run_lightgbm(method: str, splits: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The test rows' forecasts by one of lightgbm_peer.py's methods, beside its CPU `seconds`."""
    with tempfile.TemporaryDirectory() as scratch:
        for split, rows in splits.items():
            rows.to_parquet(Path(scratch) / f"{split}.parquet")
        command = [lightgbm_python(), Path(__file__).with_name("lightgbm_peer.py"), method, scratch]
        subprocess.run(command, check=True, env=os.environ | _ONE_THREAD)
        return pd.read_parquet(Path(scratch) / "forecasts.parquet")


def run_ngboost(prepared: Path, configs: Sequence[dict[str, float]], seconds: float) -> dict[str, Any]:
    """The config with the best validation NLL: its `seconds`, `validation_nll`, `curve` and `test` scores."""
    arrays: dict[str, Any] = {"step": PreparedTable(Location.of(prepared)).profile.target.step or 0.0}
    for split, rows in split_rows(prepared).items():
        arrays |= {f"{split}_x": rows.drop(columns="y").to_numpy(), f"{split}_y": rows["y"].to_numpy()}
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
            env=os.environ | _ONE_THREAD,
        )
    return dict(json.loads(done.stdout))
