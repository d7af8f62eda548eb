"""Peak memory and CPU time of training and auditing a forecaster on simulated tables. Linux only.

python -m benchmarks.forecaster_scale [--rows 1000000,10000000] [--engine local|ray]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scale_meter import measured
from benchmarks.simulated_tables import friedman

_FILE_ROWS = 500_000


def write_table(rows: int, folder: Path) -> None:
    folder.mkdir()
    for first in range(0, rows, _FILE_ROWS):
        table = friedman(min(_FILE_ROWS, rows - first), seed=first).astype(np.float32)
        table.insert(0, "id", first + np.arange(len(table)))
        table["region"] = np.random.default_rng(first).choice(["north", "south", "west"], len(table))
        table.to_parquet(folder / f"{first:012}.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", default="1000000,10000000")
    parser.add_argument("--engine", choices=["local", "ray"], default="local")
    options = parser.parse_args()
    for rows in map(int, options.rows.split(",")):
        with tempfile.TemporaryDirectory() as scratch:
            table, run = Path(scratch) / "table", Path(scratch) / "run"
            write_table(rows, table)
            training = [
                f"data.path={table}",
                "data.hidden=region",
                "train.max_epochs=1",
                "train.batch_size=2048",
            ]
            commands = {
                "train (prepare, one epoch, score, report)": ["train", "forecaster", *training, "--out", run],
                "audit all rows": ["audit", run, "--input", table, "--out", run],
            }
            for name, words in commands.items():
                usage = measured("-m", "lightning_ccf", *words, f"scaling.engine={options.engine}")
                print(
                    f"{rows:,} rows, {name}: {usage.peak_gib:.2f} GiB, {usage.cpu_seconds:.0f} CPU s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
