"""Sharpness and calibration on real tables, as means over splits, beside NGBoost.

It compares the two ways to randomize, so the dial has no repair.

python -m benchmarks.calibration crime|uci-power|uci-concrete [--splits 10] [--only paic,dial,ngboost]

The UCI tables are Y. Gal's copies, as LCCF_DATA_DIR/NAME/data.txt.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import lightning_ccf
from benchmarks.forecaster_peers import run_ngboost

SHOWN = ["nll", "nll_jittered", "worst_group@0.2", "interval_width", "crps"]
_BOOSTED = {"learning_rate": 0.04, "depth": 3, "leaf": 10, "rows": 0.5}
NGBOOST = {
    # On Crime it may also take the logarithm that suits this target.
    "crime": [_BOOSTED | {"columns": 0.3}, _BOOSTED | {"columns": 0.3, "log_shift": 0.03}],
    "uci-concrete": [_BOOSTED | {"leaf": 1}, _BOOSTED, _BOOSTED | {"depth": 5}],
    "uci-power": [_BOOSTED, _BOOSTED | {"depth": 6}],
}


def table_settings(name: str) -> tuple[str, dict[str, Any]]:
    if name == "crime":
        return "crime", {}
    return "forecaster", {
        "data.path": Path(os.environ["LCCF_DATA_DIR"]) / name / "data.txt",
        "data.target": -1,
    }


def one_split(name: str, seed: int, only: list[str], folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    preset, settings = table_settings(name)
    settings |= {
        "seed": seed,
        "logging.tensorboard": False,
        "forecaster.repair": False,
        "forecaster.refit": False,
    }
    prepared = Path(lightning_ccf.prepare(preset, settings, out=folder / "prepared"))
    settings["data.path"] = prepared
    if "paic" in only and name == "crime":
        for alpha in (1, 0.1):
            paic = settings | {"forecaster.name": "paic", "forecaster.alpha": alpha}
            yield (
                f"paic, alpha {alpha}",
                lightning_ccf.train(preset, paic, out=folder / f"{alpha}").attrs["test"],
            )
    if "dial" in only:
        metrics = lightning_ccf.train(preset, settings, out=folder / "dial").attrs
        yield "dial, a 1", metrics["baselines"]["unrandomized"]
        yield "dial, a 0.5", metrics["test"]
        for label, change in (
            ("worst_group 0.2", "forecaster.worst_group=0.2"),
            ("a 0.05", "forecaster.a=0.05"),
        ):
            audit = lightning_ccf.audit(folder / "dial", [change]).attrs
            bound = next(g["error_bound"] for g in audit["certificate"]["groups"] if g["share"] == 0.2)
            yield f"dial, {label}", audit["metrics"] | {"a": audit["a"], "certified@0.2": bound}
    if "ngboost" in only:
        yield "NGBoost", run_ngboost(prepared, NGBOOST[name], seconds=600)["test"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=list(NGBOOST))
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--only", default="paic,dial,ngboost")
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for seed in range(options.splits):
        with tempfile.TemporaryDirectory() as folder:
            results = one_split(options.table, seed, options.only.split(","), Path(folder))
            rows += [{"forecaster": label, **scores} for label, scores in results]
    grouped = pd.DataFrame(rows).groupby("forecaster", sort=False)
    means = grouped.mean().filter([*SHOWN, "a", "certified@0.2"])
    means.insert(1, "nll_standard_error", grouped["nll"].sem())
    print(f"{options.table}: test rows, means over {options.splits} splits")
    print(means.to_string(float_format="{:.3f}".format, na_rep="-"))


if __name__ == "__main__":
    main()
