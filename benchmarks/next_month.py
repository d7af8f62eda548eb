"""Next month's forecasts by the default forecaster and by LightGBM, each trained on all that came before.

    python -m benchmarks.next_month [groceries seasons ...] [--months 5] [--before 0]

Each of a table's last months is forecast in turn. `--before N` ends N months earlier, for work on the method.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import lightning_ccf
from benchmarks.forecast_quality import interval_scores
from benchmarks.forecaster_peers import run_lightgbm
from benchmarks.simulated_tables import daily_rentals, shop_sales

TABLES = ("groceries", "seasons", "rentals")
_LEAST_SALES = 10_000


def read_table(name: str, seed: int) -> pd.DataFrame:
    """With a `date` and the target `y`. Each month of a simulated table comes from a world of its own."""
    if name in ("seasons", "rentals"):
        return (shop_sales if name == "seasons" else daily_rentals)(seed)
    folder = Path(os.environ["LCCF_DATA_DIR"])
    log = pd.read_parquet(folder / "complete-journey" / "transactions.parquet")
    log = log.merge(pd.read_parquet(folder / "complete-journey" / "products.parquet"), on="product_id")
    log["date"] = log["transaction_timestamp"].dt.normalize()
    sales = log[log["date"] < "2018"].pivot_table("sales_value", "date", "department", "sum", fill_value=0)
    return sales.loc[:, sales.sum() >= _LEAST_SALES].round(2).stack().rename("y").reset_index()


def _with_calendar(rows: pd.DataFrame) -> pd.DataFrame:
    date = rows["date"].dt
    parts = {"month": date.month, "day": date.day, "weekday": date.weekday, "day_of_year": date.dayofyear}
    return rows.assign(**parts, date=(rows["date"] - pd.Timestamp(0)).dt.days)


def one_month(table: pd.DataFrame, back: int, run: Path) -> dict[str, Any]:
    months = table["date"].dt.to_period("M")
    month = months.max() - back
    known, test = table[months < month], table[months == month]
    lightning_ccf.train(
        "forecaster", {"data.time": "date", "logging.tensorboard": False}, data=known, out=run
    )
    forecasts = lightning_ccf.forecast(run, input=test)
    scores = interval_scores(forecasts, test["y"]) | {
        "expected over actual": forecasts["mean"].sum() / test["y"].sum()
    }
    splits = {"train": table[months < month - 1], "validation": table[months == month - 1], "test": test}
    peer = run_lightgbm("refitted_quantiles", {name: _with_calendar(rows) for name, rows in splits.items()})
    scores |= {f"LightGBM {key}": value for key, value in interval_scores(peer, test["y"]).items()}
    return {key: value for key, value in scores.items() if "median" not in key}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--months", type=int, default=5)
    parser.add_argument("--before", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.tables:
        results = []
        for back in range(options.before, options.before + options.months):
            with tempfile.TemporaryDirectory() as folder:
                results.append(scores := one_month(read_table(name, back), back, Path(folder) / "run"))
            print(name, back, ", ".join(f"{key} {value:.4g}" for key, value in scores.items()), flush=True)
        print(f"\n{name}", pd.DataFrame(results).agg(["mean", "sem"]).T.round(4), sep="\n")


if __name__ == "__main__":
    main()
