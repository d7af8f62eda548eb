"""Each arm against the control: the table, and what it says in words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lightning_ccf.recommender.ccf.compare_config import POPULARITY
from lightning_ccf.search.comparison.bootstrap import Difference

CONTROL, GAIN, LOSS, NO_GAIN = "control", "gain", "loss", "no detectable gain"
_MISS = 0.05
_COLUMNS = ("metric", "arm", "value", "seed_deviation", "difference", "low", "high", "verdict", "corrected")

# For each arm and metric, [seeds, 1 + resamples].
Samples = Mapping[str, Mapping[str, NDArray[np.float64]]]


def lower_is_better(metric: str) -> bool:
    return metric.startswith(("regret", "do_error", "accident_loss", "log_loss"))


def verdict_table(samples: Samples, control: str, metrics: Sequence[str]) -> pd.DataFrame:
    """`corrected` is the verdict after Bonferroni's correction for the number of trained arms tested."""
    tested = max(1, len(set(samples) - {control, POPULARITY}))
    rows = []
    for metric in metrics:
        for arm in (arm for arm in samples if metric in samples[arm] and metric in samples[control]):
            values = samples[arm][metric]
            row = [metric, arm, values[:, 0].mean(), values[:, 0].std(ddof=1)]
            if arm == control:
                rows.append([*row, np.nan, np.nan, np.nan, CONTROL, CONTROL])
                continue
            difference = Difference.of(values, samples[control][metric])
            words = (_verdict(metric, *difference.interval(miss)) for miss in (_MISS, _MISS / tested))
            rows.append([*row, difference.mean, *difference.interval(_MISS), *words])
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def _verdict(metric: str, low: float, high: float) -> str:
    if low <= 0 <= high:
        return NO_GAIN
    return GAIN if (low > 0) != lower_is_better(metric) else LOSS


def summary(table: pd.DataFrame, metrics: Sequence[str], controls: Sequence[str], seeds: int) -> list[str]:
    """The first of `metrics` decides; the others are told in brief."""
    trained = table[table["arm"] != POPULARITY]
    goal, *others = metrics
    rows = trained[trained["metric"] == goal]
    control, rivals = rows[rows["verdict"] == CONTROL].iloc[0], rows[rows["verdict"] != CONTROL]
    chosen = f", the best on validation of {_listed(controls)}" if len(controls) > 1 else ""
    lines = [
        f"The control is {control.arm}{chosen}. Its test {goal} is {control.value:.4f} over {seeds} seeds."
    ]
    for row in rivals.itertuples():
        words = row.verdict if row.verdict == NO_GAIN else f"a {row.verdict}"
        lines.append(f"{row.arm}: {words} in {goal}, {_figures(row)}.")
    gains = rivals[rivals["verdict"] == GAIN]
    if len(rivals) > 1 and len(gains):
        firm = gains.loc[gains["corrected"] == GAIN, "arm"].tolist()
        holds = f"the gain of {_listed(firm)} still holds" if firm else "no gain holds"
        lines.append(f"{len(rivals)} arms were tested, so one may win by chance. Allowing for that, {holds}.")
    elif len(rivals) > 1:
        lines.append(f"{len(rivals)} arms were tested, and none is shown to beat the control.")
    popular = table[(table["arm"] == POPULARITY) & (table["metric"] == goal)].iloc[0]
    if popular.verdict != LOSS:
        lines.append(f"The control is not shown to beat popularity, whose {goal} is {popular.value:.4f}.")
    for metric in others:
        decided = trained[(trained["metric"] == metric) & trained["verdict"].isin([GAIN, LOSS])]
        told = "; ".join(f"a {row.verdict} for {row.arm}, {_figures(row)}" for row in decided.itertuples())
        lines.append(f"In {metric}: {told or 'no detectable gain or loss'}.")
    return lines


def _figures(row: pd.Series) -> str:
    return f"{row.difference:+.4f} (95% interval {row.low:+.4f} to {row.high:+.4f})"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
