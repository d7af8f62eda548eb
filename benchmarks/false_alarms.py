"""How often the audit raises an alarm on perfect forecasts, and on the same with one group's targets doubled.

python -m benchmarks.false_alarms [--audits 200] [--rows 3000] [--only NAME,NAME]
"""

import argparse
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from benchmarks import markdown
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.frames import stage_frame
from lightning_ccf.data.reading.source import open_source
from lightning_ccf.forecaster.audit.running import audit_rows
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.distributions.support import support_of
from lightning_ccf.forecaster.given_columns import given_rows
from lightning_ccf.forecaster.model import ForecastModel
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.columns import choose_columns
from lightning_ccf.forecaster.table.profiling import sample_of
from lightning_ccf.forecaster.table.rows import FileRows
from lightning_ccf.forecaster.table.typed import RowTyper
from lightning_ccf.runtime.local import LocalEngine

MEANS, INTERVAL = ("means",), ("interval",)
THREE, MANY = (0.05, 0.5, 0.95), tuple(np.arange(1, 100) / 100)


@dataclass(frozen=True)
class Losses:
    """0, or with some `chance` a draw from `size`."""

    chance: Any
    size: Any

    def cdf(self, y: Any) -> Any:
        return (y >= 0) * (1 - self.chance * self.size.sf(y))

    def mean(self) -> Any:
        return self.chance * self.size.mean()

    def ppf(self, level: Any) -> Any:
        return self.size.isf(np.minimum((1 - level) / self.chance, 1))


def lognormal_losses(risk: np.ndarray) -> Losses:
    return Losses(0.03 + 0.1 * risk, stats.lognorm(1.5, scale=300 * np.exp(3 * risk)))


def pareto_losses(risk: np.ndarray) -> Losses:
    """Their variance is infinite."""
    return Losses(0.1 + 0.2 * risk, stats.lomax(1.3, scale=300 * np.exp(3 * risk)))


def counts(risk: np.ndarray) -> Any:
    return stats.poisson(0.03 * np.exp(5 * risk))


def prices(risk: np.ndarray) -> Any:
    return stats.lognorm(1.0, scale=1 + 9 * risk)


# For each kind: the true distributions, and the levels of the quantiles in a file. With none, a run's audit
# is made, which sees the whole distribution.
KINDS: dict[str, tuple[Callable[[np.ndarray], Any], Sequence[Any]]] = {
    "lognormal losses": (lognormal_losses, ()),
    "Pareto losses": (pareto_losses, ()),
    "counts": (counts, ()),
    "three quantiles of prices": (prices, THREE),
    "three quantiles of losses": (lognormal_losses, THREE),
    "three quantiles of counts": (counts, THREE),
    "99 quantiles of losses": (pareto_losses, MANY),
    "means of counts": (counts, MEANS),
    "means of lognormal losses": (lognormal_losses, MEANS),
    "means of Pareto losses": (pareto_losses, MEANS),
    "lopsided intervals of prices": (prices, INTERVAL),
}


@dataclass(frozen=True)
class _Truth:
    """A distribution of SciPy's kind as the forecaster's map to normal scores. It gives no density."""

    distribution: Any

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = torch.from_numpy(stats.norm.ppf(self.distribution.cdf(x.numpy()))).clamp(-40, 40)
        return z, torch.zeros_like(z)

    def inverse(self, z: Tensor) -> Tensor:
        return torch.from_numpy(self.distribution.ppf(stats.norm.cdf(z.numpy())))


def policies(kind: str, rows: int, seed: int, times: float = 1.0) -> pd.DataFrame:
    """Where `zone` is 3, the targets are so many `times` what the forecasts allow for."""
    random, (truth, levels) = np.random.default_rng(seed), KINDS[kind]
    table = pd.DataFrame({"risk": random.random(rows), "age": random.uniform(18, 90, rows)})
    table = table.assign(fuel=random.choice(["diesel", "petrol"], rows), zone=random.integers(1, 5, rows))
    distribution = truth(table["risk"].to_numpy())
    if levels == MEANS:
        quantiles = {"mean": distribution.mean()}
    elif levels == INTERVAL:
        quantiles = {"lower": distribution.ppf(0.01), "upper": distribution.ppf(0.91)}
    else:
        quantiles = {f"q{level:g}": distribution.ppf(level) for level in levels}
    y = distribution.ppf(random.random(rows)) * np.where(table["zone"] == 3, times, 1)
    return pd.concat([table, pd.DataFrame(quantiles | {"y": y})], axis=1)


def audited(kind: str, table: pd.DataFrame, folder: Path) -> dict[str, Any]:
    """The audit's findings, without its page."""
    config, engine, (truth, levels) = ForecasterConfig(), LocalEngine(), KINDS[kind]
    source = open_source(config.data, stage_frame(table, Location.of(folder)))
    if levels:
        given, rows, _ = given_rows(source, config.data, labelled=True)
    else:
        rows = FileRows(source, RowTyper(choose_columns(source, config.data)[0]))
    sample = sample_of(rows, engine)[0]
    profile = sample.profile(rows.typer.columns, "auto", "none" if levels else "auto")

    def whole(batch: Cells) -> Callable[[Tensor], _Truth]:
        return lambda r: _Truth(truth(batch["risk"].numpy()))

    if levels:
        model = given.model(profile, 0)
    else:
        model = ForecastModel(profile, whole, support_of(profile.target, with_atoms=True), 0)
    return audit_rows(replace(model, a=1.0), rows, len(table), sample.table, config.evaluation, engine)


def alarms(kind: str, audits: int, rows: int, folder: Path, times: float = 1.0) -> Iterator[list[str]]:
    """For each audit, the groups that raised one."""
    for seed in range(audits):
        groups = audited(kind, policies(kind, rows, seed, times), folder)["groups"]
        yield [group["name"] for group in groups if group["alarm"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--audits", type=int, default=200)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--only", default=",".join(KINDS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("lightning_ccf").setLevel(logging.WARNING)
    markdown.header("Forecasts", "False alarms", "A doubled quarter of the rows is named")
    with tempfile.TemporaryDirectory() as scratch:
        for kind in options.only.split(","):
            false = [bool(names) for names in alarms(kind, options.audits, options.rows, Path(scratch))]
            doubled = alarms(kind, options.audits // 4, options.rows, Path(scratch), times=2)
            markdown.row(kind, f"{np.mean(false):.1%}", f"{np.mean(['zone: 3' in n for n in doubled]):.0%}")


if __name__ == "__main__":
    main()
