"""What can be shown only where the truth is known: a hidden group, the certificate, lending.

python -m benchmarks.calibration_simulated [--only group,certificate]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats

import lightning_ccf
from benchmarks.simulated_tables import hidden_group
from lightning_ccf.forecaster.decisions import lending_game
from lightning_ccf.forecaster.metrics.certificate import Certificate

_PAIC = {
    "forecaster.name": "paic",
    "train.learning_rate": 0.001,
    "train.batch_size": 256,
    "train.patience": 10,
}
FORECASTERS = {
    "likelihood (dial, a 1)": {"forecaster.a": 1},
    "dial, a 0.5": {"forecaster.a": 0.5},
    "dial, a 0.3": {"forecaster.a": 0.3},
    "dial, a 0.1": {"forecaster.a": 0.1},
    "likelihood (paic, alpha 1)": _PAIC | {"forecaster.alpha": 1},
    "paic, alpha 0.1": _PAIC | {"forecaster.alpha": 0.1},
    "paic, alpha 0.05": _PAIC | {"forecaster.alpha": 0.05},
}


def group_and_lending(folder: Path) -> None:
    """A loan is bad if the target is in the highest quarter, where the hidden group is more common."""
    table, fresh = hidden_group(10_000), hidden_group(20_000, seed=1)
    threshold = float(table["y"].quantile(0.75))
    errors, payoffs = {}, {}
    for index, (name, settings) in enumerate(FORECASTERS.items()):
        run = folder / str(index)
        lightning_ccf.train(
            "forecaster",
            settings | {"data.hidden": "group", "forecaster.repair": False, "forecaster.refit": False},
            data=table,
            out=run,
        )
        audit = lightning_ccf.audit(run, input=fresh, out=run)
        by_name = audit.set_index("name")["error"]
        errors[name] = {"all rows": by_name["all rows"], "hidden group": by_name["group: few"]}
        errors[name] |= {key: audit.attrs["metrics"][key] for key in ("nll", "interval_width")}
        forecast = lightning_ccf.load(run).forecast(fresh)
        game = lending_game(forecast, fresh[["a", "b", "c"]], fresh["y"], threshold, bad_above=True)
        payoffs[name] = game[["payoff", "bad_loans"]].T.stack()
    _show("Calibration error on 20,000 fresh rows", pd.DataFrame(errors).T)
    _show("The lending game, for each application", pd.DataFrame(payoffs).T)


def certificate_coverage(a: float, rows: int, repeats: int, confidence: float = 0.95) -> tuple[float, float]:
    """The true rate for a dial on a biased, overconfident base, and how often the bound is above it."""
    random = np.random.default_rng(0)

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        z, r = 0.3 + 1.3 * random.normal(size=count), random.random(count)
        return stats.norm.cdf(a * z + np.sqrt(1 - a * a) * stats.norm.ppf(r)), r

    pit, r = draw(2_000_000)
    true_rate, held = float((np.abs(pit - r) >= 0.1).mean()), 0
    for _ in range(repeats):
        certificate, keys = Certificate(0.1, confidence), torch.from_numpy(random.random(rows))
        certificate.update(*map(torch.from_numpy, draw(rows)), keys, keys)
        held += certificate.compute()["rate_bound"] >= true_rate
    return true_rate, held / repeats


def _show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="group,certificate")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        if "group" in options.only:
            group_and_lending(Path(scratch))
    if "certificate" in options.only:
        for a in (0.1, 0.15, 0.3):
            rate, held = certificate_coverage(a, rows=500, repeats=2000)
            print(
                f"a {a}: true rate {rate:.4f}; the 95% bound from 500 rows held in {held:.1%} of 2,000 draws"
            )


if __name__ == "__main__":
    main()
