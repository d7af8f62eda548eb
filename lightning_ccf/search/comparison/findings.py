"""From the scored runs to comparison.parquet, verdict.json and the report."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lightning_ccf.core.storage import Location
from lightning_ccf.data.writing import write_table
from lightning_ccf.recommender.ccf.compare_config import POPULARITY
from lightning_ccf.recommender.report.verdict import IDLE_NETWORK, serves_network
from lightning_ccf.search.comparison.arms import Run, TunedArm
from lightning_ccf.search.comparison.page import comparison_page
from lightning_ccf.search.comparison.traffic import traffic_of, traffic_summary
from lightning_ccf.search.comparison.user_scores import resampled_metrics, weights_for
from lightning_ccf.search.comparison.verdicts import Samples, summary, verdict_table
from lightning_ccf.store.formats import Format

VERDICT = Format("comparison", 1, "Run its `lccf compare` command again.")
_ALWAYS_TOLD = ("ndcg@10", "log_loss", "stability@10", "regret@10", "do_error", "accident_loss@10")


def write_findings(
    arms: Sequence[TunedArm], runs: Sequence[Run], goal: str, settings: Mapping[str, Any], folder: Location
) -> pd.DataFrame:
    runs_by_arm = {arm.name: [run for run in runs if run.arm == arm.name] for arm in arms}
    given = {arm.name: _account(arm, runs_by_arm[arm.name], goal) for arm in arms}
    controls = [arm.name for arm in arms if arm.control]
    control = max(controls, key=lambda name: given[name]["validation"])
    samples = _samples(runs_by_arm, control)
    main = [metric for metric in dict.fromkeys([goal, *_ALWAYS_TOLD]) if metric in samples[control]]
    table = verdict_table(samples, control, list(dict.fromkeys([*main, *samples[control]])))
    write_table(pa.Table.from_pandas(table, preserve_index=False), folder / "comparison.parquet")
    words = summary(table, main, controls, len(runs_by_arm[control]))
    if not any(arm["serves_network"] for arm in given.values()):
        words.insert(0, f"No arm serves its network. {IDLE_NETWORK}")
    traffic = traffic_of(runs_by_arm, control)
    words += traffic_summary(traffic, control)
    table.attrs = {
        "traffic": traffic,
        "summary": words,
        "control": control,
        "main_metrics": main,
        "arms": given,
    }
    (folder / "report.html").write_bytes(comparison_page(table, settings).encode())
    (folder / "verdict.json").write_json(VERDICT.stamp(table.attrs))
    return table


def _account(arm: TunedArm, runs: Sequence[Run], goal: str) -> dict[str, Any]:
    metrics = [run.metrics() for run in runs]
    return {
        "chosen": arm.chosen,
        "trials": arm.trials,
        "search_epochs": arm.epochs,
        "epochs": round(fmean(run["epochs"] for run in metrics)),
        "serves_network": sum(map(serves_network, metrics)),
        "validation": fmean(run["validation"][goal] for run in metrics),
    }


def _samples(runs_by_arm: Mapping[str, Sequence[Run]], control: str) -> Samples:
    first = runs_by_arm[control][0].folder
    weights = weights_for(first)
    # Popularity has no seed: one run's stands for all.
    by_run = {
        POPULARITY: [resampled_metrics(first / f"baselines/{POPULARITY}", weights)]
        * len(runs_by_arm[control])
    }
    by_run |= {
        arm: [resampled_metrics(run.folder, weights) for run in runs] for arm, runs in runs_by_arm.items()
    }
    return {
        arm: {name: np.stack([run[name] for run in runs]) for name in runs[0]} for arm, runs in by_run.items()
    }
