"""CPU time to NGBoost's best validation NLL, on the same rows and one thread.

python -m benchmarks.forecaster_speed [--tables uci-power,10000,200000] [--ngboost-seconds 600]

Neither side is charged for imports. Ours counts reading and preparing the table, and NGBoost's counts only
its best config, up to its best tree. Its last trees gain little, so its time to within 0.02 is given too.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import lightning_ccf
import lightning_ccf.forecaster.network.module
import lightning_ccf.runtime.lightning.fit
from benchmarks.calibration import table_settings
from benchmarks.forecaster_peers import run_lightgbm, run_ngboost, split_rows
from benchmarks.markdown import row
from benchmarks.scale_meter import lccf
from benchmarks.simulated_tables import friedman
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import FitJob, Progress
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.tasks import load_config, task_for

_NEAR = 0.02
_BOOSTED = {"learning_rate": 0.1, "leaf": 20, "rows": 0.5}
_SMALL = [_BOOSTED | {"depth": depth, "learning_rate": rate} for depth in (3, 5) for rate in (0.04, 0.1)]
_LARGE = [_BOOSTED | {"depth": 6, "leaf": 50, "rows": 0.2}]


def ours(settings: dict[str, Any], goal: float, folder: Path) -> tuple[float, float]:
    """CPU seconds until the validation NLL is at most `goal` (NaN if it never is), and the test NLL then."""
    task, engine = task_for(load_config("forecaster", settings | {"forecaster.a": 1})), LocalEngine()
    out, reached = Location.of(folder), []

    def stop_at_goal(at: Progress) -> bool:
        if at.scores and at.scores["validation/loss"] <= goal:
            reached.append(time.process_time() - started)
        return bool(reached)

    started = time.process_time()
    task.prepare(out / "prepared", engine)
    job = FitJob(task.config, task.stages(out / "prepared"), out)
    engine.fit(job, stop_at_goal)
    task.save(out / "prepared", job.weights(), out / "model", engine)
    test = task.evaluate(out / "model", out / "prepared", "test", engine)
    return next(iter(reached), float("nan")), test.metrics["nll"]


def race(table: str, seconds: float, repeats: int, folder: Path) -> dict[str, Any]:
    if table.isdecimal():
        friedman(int(table)).to_parquet(folder / "table.parquet")
        settings: dict[str, Any] = {"data.path": folder / "table.parquet"}
    else:
        settings = table_settings(table)[1]
    large = table.isdecimal() and int(table) > 50_000
    settings |= {"logging.tensorboard": False, "forecaster.refit": False}
    prepared = Path(lightning_ccf.prepare("forecaster", settings, out=folder / "prepared"))
    peer = run_ngboost(prepared, _LARGE if large else _SMALL, seconds)
    # The first fit in a process imports more of torch.
    ours(settings | {"train.max_epochs": 1}, 0, folder / "warm-up")
    runs = sorted(ours(settings, peer["validation_nll"], folder / f"{repeat}") for repeat in range(repeats))
    own_seconds, own_nll = runs[len(runs) // 2]
    near = next(at for at, nll in peer["curve"] if nll <= peer["validation_nll"] + _NEAR)
    return {
        "NGBoost's config": peer["config"],
        "NGBoost's trees": f"{peer['trees']}{' (cut short)' * peer['cut_short']}",
        "NGBoost's validation NLL": round(peer["validation_nll"], 3),
        "test NLL, NGBoost and ours": f"{peer['test']['nll']:.3f}, {own_nll:.3f}",
        "NGBoost's CPU seconds": f"{peer['seconds']:.1f} ({near:.1f} to within {_NEAR})",
        "our CPU seconds": f"{own_seconds:.2f} ({runs[0][0]:.2f} to {runs[-1][0]:.2f})",
        "times faster": f"{peer['seconds'] / own_seconds:.1f} ({near / own_seconds:.1f})",
    }


def beside_lightgbm(folder: Path) -> None:
    """The whole `train` command, with its refit and audit, against LightGBM's fits alone."""
    data = Path(os.environ["LCCF_DATA_DIR"])
    for table, method, keys in (
        ("bemtpl97/policies.parquet", "counts", ("data.target=nclaims", "data.ignore=amount")),
        ("uci-protein/data.txt", "quantiles", ("data.target=-1",)),
    ):
        run = folder / (name := Path(table).parts[0])
        own = lccf("train", "forecaster", f"data.path={data / table}", *keys, "--out", run).cpu_seconds
        other = run_lightgbm(method, split_rows(run / "prepared"))["seconds"][0]
        nll = json.loads((run / "metrics.json").read_text())["baselines"]["unrandomized"]["nll"]
        measure = f"The forecaster's CPU s on `{name}` (test NLL {nll:.3f}), against LightGBM's {method}"
        row(measure, f"{own:.1f}", f"{other:.1f}", f"{own / other:.1f} times", "at most 8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", default="uci-power,10000,200000", help="a number is simulated rows")
    parser.add_argument("--ngboost-seconds", type=float, default=600, help="CPU time for each of its configs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for table in options.tables.split(","):
        with tempfile.TemporaryDirectory() as folder:
            result = race(table, options.ngboost_seconds, options.repeats, Path(folder))
        print(f"\n{table}\n" + "\n".join(f"  {name}: {value}" for name, value in result.items()), flush=True)


if __name__ == "__main__":
    main()
