"""How closely an exported forecaster agrees with Python on real tables, and how long one row takes.

python -m benchmarks.forecaster_export [TABLE ...] [--splits 5]
"""

import argparse
import json
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import lightning_ccf
from benchmarks.forecast_quality import read_table

TABLES = ("insurance", "uci-power", "losses")
_PARTS = {"month": "month", "day of month": "day", "weekday": "weekday", "hour": "hour"}


def graph_inputs(described: dict[str, Any], rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """The graph's inputs, from forecaster.json alone."""
    for name, parts in described["dates"].items():
        made = {f"{name} ({part})": getattr(rows[name].dt, _PARTS[part]) for part in parts}
        rows = rows.assign(**made, **{name: (rows[name] - pd.Timestamp(0)) / pd.Timedelta(days=1)})
    codes = [pd.Index(values).get_indexer(rows[name]) for name, values in described["codes"].items()]
    codes = np.array(codes, np.int64).reshape(-1, len(rows)).T
    return {"numbers": rows[described["numbers"]].to_numpy(float), "codes": np.where(codes < 0, 0, codes + 2)}


def agreement(answers: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, over the value or, if that is less, a tenth of its column's mean size."""
    sizes = np.maximum(np.abs(expected), np.abs(expected).mean(0) / 10 + 1e-300)
    return float((np.abs(answers - expected) / sizes).max())


def _milliseconds(call: Callable[[], object]) -> float:
    return float(np.median(timeit.repeat(call, number=1, repeat=200))) * 1000


def one_split(name: str, seed: int, folder: Path) -> dict[str, float]:
    import onnxruntime

    table = read_table(name).sample(frac=1, random_state=seed)
    rows, run = table[: len(table) // 5].drop(columns="y"), folder / "run"
    lightning_ccf.train(
        "forecaster", {"seed": seed, "logging.tensorboard": False}, data=table[len(rows) :], out=run
    )
    description, graph = lightning_ccf.export(run, out=folder / "out")
    described, options = json.loads(Path(description).read_text()), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, model = onnxruntime.InferenceSession(graph, options), lightning_ccf.load(run)
    answers = np.transpose(session.run(None, graph_inputs(described, rows)))
    one, frame, plain = graph_inputs(described, rows[:1]), rows[:1], rows[:1].to_dict("list")
    return {
        "largest difference": agreement(
            answers, lightning_ccf.forecast(run, input=rows)[described["outputs"]].to_numpy()
        ),
        "ONNX ms": _milliseconds(lambda: session.run(None, one)),
        "Python ms, a dict": _milliseconds(lambda: model.forecast(plain).mean),
        "Python ms, a DataFrame": _milliseconds(lambda: model.forecast(frame).mean),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.tables:
        results = []
        for seed in range(options.splits):
            with tempfile.TemporaryDirectory() as folder:
                results.append(one_split(name, seed, Path(folder)))
        print(f"\n{name}", pd.DataFrame(results).agg(["median", "max"]).T, sep="\n", flush=True)


if __name__ == "__main__":
    main()
