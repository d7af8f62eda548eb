"""Scores over any number of rows: each part by itself, then merged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from lightning_ccf.core.task import Engine
from lightning_ccf.forecaster.audit.auditor import Auditor
from lightning_ccf.forecaster.audit.scores import Scorecard
from lightning_ccf.forecaster.config import AuditConfig
from lightning_ccf.forecaster.model import ForecastModel, in_batches
from lightning_ccf.forecaster.table.rows import Rows

_DIAL_SETTINGS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
_TRADE_OFF_ROWS = 4096


@dataclass(frozen=True)
class _PartScorer:
    """Each of `cards` is a setting of `a`, and a maker of what scores the model at it."""

    model: ForecastModel
    rows: Rows
    cards: Mapping[str, tuple[float | None, Callable[[], Scorecard]]]

    def __call__(self, part: Any) -> dict[str, Scorecard]:
        cards = {name: make() for name, (_, make) in self.cards.items()}
        for table in self.rows.read(part):
            for batch in in_batches(table):
                model = self.model.bound_to(batch)
                for name, (a, _) in self.cards.items():
                    cards[name].update(replace(model, a=a), batch)
        return cards

    def run(self, engine: Engine, label: str) -> dict[str, Scorecard]:
        results = engine.map(self, self.rows.parts, label)
        merged = next(results)
        for cards in results:
            for name, card in cards.items():
                merged[name].merge(card)
        return merged


def score(model: ForecastModel, rows: Rows, engine: Engine) -> Scorecard:
    return _PartScorer(model, rows, {"model": (model.a, Scorecard)}).run(engine, "Scoring")["model"]


def audit_rows(
    model: ForecastModel, rows: Rows, count: int, config: AuditConfig, engine: Engine
) -> dict[str, Any]:
    """The content of audit.json. `count` is about how many rows there are."""
    cards: dict[str, tuple[float | None, Callable[[], Scorecard]]] = {
        "model": (model.a, partial(Auditor, model.profile, config, count))
    }
    if model.a is not None and model.a < 1:
        cards["unrandomized"] = (1.0, Scorecard)
    merged = _PartScorer(model, rows, cards).run(engine, "Auditing")
    auditor = merged.pop("model")
    assert isinstance(auditor, Auditor)
    return {
        "target": model.profile.columns.target,
        "discrete": model.grid is not None,
        "a": model.a,
        **auditor.findings(),
        "baselines": {
            name: {"metrics": card.metrics(), "worst_group_curve": list(card.curve().values())}
            for name, card in merged.items()
        },
    }


def trade_off(model: ForecastModel, held_out: pa.Table) -> list[dict[str, float]]:
    """The dial's measures at other settings, on some of the rows that may be used to choose one."""
    table = held_out.slice(0, _TRADE_OFF_ROWS)
    model, points = model.bound_to(table), []
    for a in _DIAL_SETTINGS:
        card = Scorecard()
        card.update(replace(model, a=a), table)
        points.append({"a": a, **card.metrics()})
    return points
