"""Scores over any number of rows: each part by itself, then merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import pyarrow as pa

from lightning_ccf.core.task import Engine
from lightning_ccf.forecaster.audit.auditor import Auditor
from lightning_ccf.forecaster.audit.claims import Claims
from lightning_ccf.forecaster.audit.importance import feature_importance
from lightning_ccf.forecaster.audit.periods import Periods
from lightning_ccf.forecaster.audit.prices import bad_above, certificate_advice, price_list
from lightning_ccf.forecaster.audit.scores import Scorecard
from lightning_ccf.forecaster.calibrating import calibrated
from lightning_ccf.forecaster.config import AuditConfig, ModelConfig
from lightning_ccf.forecaster.distributions.recalibration import LEAST_ROWS
from lightning_ccf.forecaster.distributions.support import Grid
from lightning_ccf.forecaster.metrics.deviance import DEVIANCES, deviance_power
from lightning_ccf.forecaster.model import ForecastModel, Forecasts, in_batches
from lightning_ccf.forecaster.table.keys import UNIT_KEY
from lightning_ccf.forecaster.table.profile import Columns
from lightning_ccf.forecaster.table.rows import Rows

Card = TypeVar("Card", bound=Scorecard)


@dataclass(frozen=True)
class _PartScorer(Generic[Card]):
    model: ForecastModel
    rows: Rows
    make: Callable[[], Card]

    def __call__(self, part: Any) -> Card:
        card = self.make()
        for table in self.rows.read(part):
            for batch in in_batches(table):
                card.update(Forecasts.of(self.model, batch), batch)
        return card

    def run(self, engine: Engine, label: str) -> Card:
        results = engine.map(self, self.rows.parts, label)
        merged = next(results)
        for card in results:
            merged.merge(card)
        return merged


def score(model: ForecastModel, rows: Rows, engine: Engine) -> Scorecard:
    return _PartScorer(model, rows, partial(Scorecard, Claims.of(model))).run(engine, "Scoring")


def needs_cross_fitting(model: ForecastModel) -> bool:
    """Whether the validation rows changed the forecasts."""
    repaired = model.repair is not None and not model.repair.changes_nothing
    return repaired or model.knots is not None


def score_cross_fitted(
    model: ForecastModel, table: pa.Table, settings: ModelConfig, audited: Sequence[str]
) -> Scorecard:
    """For the rows that fitted the repair and the recalibration: each half is scored under the other's.

    Otherwise a search would prefer the settings that memorise the most.
    """
    card, first = Scorecard(Claims.of(model)), model.draws("scored halves", table[UNIT_KEY]) < 0.5
    for half in (first, ~first):
        changes: dict[str, Any] = {"a": model.a, "worst_group": None}
        if (~half).sum() < LEAST_ROWS:
            changes["recalibration"] = "none"
        own = calibrated(model, settings.model_copy(update=changes), partial(table.filter, ~half), audited)
        for batch in in_batches(table.filter(half)):
            card.update(Forecasts.of(own, batch), batch)
    return card


def audit_rows(
    model: ForecastModel,
    rows: Rows,
    count: int,
    sample: pa.Table,
    config: AuditConfig,
    engine: Engine,
    timed_by: Columns | None = None,
) -> dict[str, Any]:
    """The measures and groups of audit.json. `count` is about how many rows there are, and `sample` has some.

    `timed_by` names the time of rows that have another than the model's.
    """
    columns = timed_by or model.profile.columns
    periods = Periods.of(sample, columns.time, columns.time in columns.dates) if columns.time else None
    make = partial(Auditor, model, Claims.of(model, sample), config, count, periods)
    auditor = _PartScorer(model, rows, make).run(engine, "Auditing")
    repair = model.balance.repair if model.balance and model.states == "means" else model.repair
    event = model.profile.event_words or f"{model.profile.columns.target} is above 0"
    return {
        "target": model.profile.columns.target,
        "discrete": isinstance(model.support, Grid),
        "yes_or_no": model.profile.target.yes_or_no and auditor.claims.event_above is not None,
        "event": event * (auditor.claims.event_above is not None),
        "given_levels": list(model.levels),
        "a": model.a,
        "has_plain": model.has_plain,
        "states": model.states,
        "unpriced": model.balance.plan.unpriced if model.balance else 0.0,
        "deviance": DEVIANCES[deviance_power(model.profile)],
        "protected": [name for name in columns.hidden if name != columns.time],
        "repair": repair and repair.described(model.profile),
        **auditor.findings(),
    }


def explained(
    findings: dict[str, Any], model: ForecastModel, sample: pa.Table, config: AuditConfig
) -> dict[str, Any]:
    """With the price list and the features' importance, which are worked out on the rows of `sample`."""
    certificate = findings["certificate"]
    decision = {"bad_above": bad_above(model, config), "tolerated_chance": config.tolerated_chance}
    if certificate is None:
        return findings | {"trade_off": [], "decision": decision, "importance": []}
    dials = model.a is not None and model.has_plain
    points = price_list(model, sample, config, certificate["rows"]) if dials else []
    columns = model.profile.columns
    importance = [] if columns.carried else feature_importance(model, sample)
    return findings | {
        "trade_off": points,
        "decision": decision,
        "certificate": certificate | {"advice": certificate_advice(points, config, certificate["rows"])},
        "importance": importance,
        "features_not_shuffled": len(columns.as_read(columns.features)) - len(importance),
    }
