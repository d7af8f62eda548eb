"""`lccf repair` on a linear model's forecasts, judged on fresh rows; on Adult, beside mcgrad.

python -m benchmarks.repair [uci-power] [adult] [--splits 5]

The rows are cut at random: 20% train the linear model, 40% go to the repair, and 40% are fresh.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lightning_ccf
from benchmarks.forecast_quality import read_table
from benchmarks.forecaster_peers import run_lightgbm, split_rows

GROUPS = {"uci-power": "x0,x1,x2,x3", "adult": "sex,race"}


def linear_forecasts(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows for the repair and the fresh ones, each with the linear model's forecasts."""
    table = read_table(name).sample(frac=1, random_state=seed).reset_index(drop=True)
    first, second = len(table) // 5, 3 * len(table) // 5
    x = pd.get_dummies(table.drop(columns="y")).to_numpy(float)
    if name == "adult":
        table["y"] = table["y"].str.startswith(">").astype(int)
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(
            x[:first], table["y"][:first]
        )
        table["probability"] = model.predict_proba(x)[:, 1]
    else:
        table["mean"] = LinearRegression().fit(x[:first], table["y"][:first]).predict(x)
        table["deviation"] = (table["y"] - table["mean"])[:first].std()
    return table[first:second], table[second:]


def measures(findings: dict[str, Any]) -> dict[str, float]:
    adversary, metrics = findings["groups"][-1], findings["metrics"]
    scores = {"alarms": sum(group["alarm"] for group in findings["groups"])}
    if "brier" in metrics:
        gap = abs(adversary["observed_rate"] - adversary["expected_rate"])
        return scores | {
            "adversary's gap in rate": gap,
            "brier": metrics["brier"],
            "log loss": metrics["nll"],
        }
    return scores | {
        "adversary's error": adversary["error"],
        "by chance": adversary["chance_error"],
        "pinball": metrics["pinball"],
    }


def one_split(name: str, seed: int, folder: Path) -> dict[str, dict[str, float]]:
    given, fresh = linear_forecasts(name, seed)
    lightning_ccf.repair({"seed": seed}, predictions=given, groups=GROUPS[name], out=folder / "run")
    after = lightning_ccf.audit(folder / "run", input=fresh, out=folder).attrs
    before = after["before_repair"]
    pairs = [
        (old, new)
        for old, new in zip(before["groups"], after["groups"], strict=False)
        if new["kind"] == "named"
    ]
    worse = sum(new["error"] > old["error"] + 2 * new["chance_error"] for old, new in pairs)
    results = {"linear": measures(before), "repaired": measures(after) | {"named groups made worse": worse}}
    if name == "adult":
        splits = split_rows(folder / "run" / "prepared") | {"test": fresh}
        peer = fresh.assign(probability=np.asarray(run_lightgbm("mcgrad", splits)["probability"]))
        results["mcgrad"] = measures(
            lightning_ccf.audit(predictions=peer, groups=GROUPS[name], out=folder).attrs
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(GROUPS))
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.tables:
        results = []
        for seed in range(options.splits):
            with tempfile.TemporaryDirectory() as folder:
                results.append(pd.DataFrame(one_split(name, seed, Path(folder))))
            means = pd.concat(results).groupby(level=0, sort=False).mean().round(4)
            print(f"{name}, means over {seed + 1} splits", means, sep="\n", flush=True)


if __name__ == "__main__":
    main()
