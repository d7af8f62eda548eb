"""The price list of randomizing: at each setting of the dial, what it costs and what it buys."""

from bisect import bisect_left
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lightning_ccf.forecaster.audit.claims import Claims
from lightning_ccf.forecaster.audit.scores import Scorecard
from lightning_ccf.forecaster.config import WORST_SHARE, AuditConfig
from lightning_ccf.forecaster.distributions.likelihood import pit_score, score_at
from lightning_ccf.forecaster.distributions.randomized import approval_chance, dial_map, stratified_draws
from lightning_ccf.forecaster.metrics.certificate import clopper_pearson_bound, group_bound
from lightning_ccf.forecaster.model import ForecastModel, Forecasts
from lightning_ccf.forecaster.table.keys import ROW_KEY

_DIAL_SETTINGS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05)
PRICED_ROWS = 2048
_DRAWS, _MOST_ROWS = 64, 10**7
# Advice names a setting whose expected bound is this low, so that luck does not often push it to 0.5.
_SAFE_BOUND = 0.35


def bad_above(model: ForecastModel, config: AuditConfig) -> float:
    """The border of the decision that the audit follows."""
    target = model.profile.target
    if config.threshold is not None:
        return config.threshold
    if target.event_above is not None:
        return target.event_above
    below_the_top = [value for value in target.values.quantiles if value < target.values.quantiles[-1]]
    return min(target.values.quantile(0.75), max(below_the_top, default=target.values.median))


def price_list(
    model: ForecastModel, held_out: pa.Table, config: AuditConfig, certified_rows: int
) -> list[dict[str, Any]]:
    """The dial's measures at other settings, on some of the rows that may be used to choose one.

    `decisions_changed` is the share of rows, over all draws, on which the decision is not the plain one.
    """
    table, claims = held_out.slice(0, PRICED_ROWS), Claims.of(model)
    forecasts, points = Forecasts.of(model, table), []
    base, y = forecasts.plain, model.targets(table)
    # Every setting then shares this one result.
    forecasts.mean()
    z = pit_score(base, y, model.support, torch.from_numpy(model.draws("tie", table[ROW_KEY])))
    good = score_at(base, torch.full_like(y, bad_above(model, config)), model.support)
    weight = torch.from_numpy(model.profile.columns.weights(table))
    plain = approval_chance(good, 1.0, config.tolerated_chance)
    for a in _DIAL_SETTINGS:
        card = Scorecard(claims)
        card.update(forecasts.dialled(a), table)
        changed = float(
            weight @ (approval_chance(good, a, config.tolerated_chance) - plain).abs() / weight.sum()
        )
        points.append(
            {
                "a": a,
                **card.metrics(),
                "decisions_changed": changed,
                **_certified(z, a, config, certified_rows),
            }
        )
    return points


def _certified(z: Tensor, a: float, config: AuditConfig, rows: int) -> dict[str, Any]:
    """The `certified` bound to expect from so many rows, and the fewest at which it would be below 0.5."""
    r = stratified_draws(_DRAWS)[:, None]
    rate = float(((ndtr(dial_map(a, r).forward(z)[0]) - r).abs() >= config.epsilon).double().mean())

    def bound(count: int) -> float:
        rate_bound = clopper_pearson_bound(rate * count, count, config.confidence)
        return group_bound(config.epsilon, rate_bound, WORST_SHARE)

    sizes = range(1, _MOST_ROWS)
    least = bisect_left(sizes, True, key=lambda count: bound(count) < 0.5)
    return {"certified": bound(rows), "rows_needed": sizes[least] if least < len(sizes) else None}


def certificate_advice(points: list[dict[str, Any]], config: AuditConfig, rows: int) -> dict[str, Any] | None:
    """The least randomizing that would certify something. Without `points`, for calibrated forecasts."""
    normal = ndtri(stratified_draws(256))
    points = points or [{"a": a, **_certified(normal, a, config, rows)} for a in _DIAL_SETTINGS]
    possible = [point for point in points if point["rows_needed"]]
    chosen = next((point for point in possible if point["certified"] <= _SAFE_BOUND), None)
    chosen = chosen or min(possible, key=lambda point: point["rows_needed"], default=None)
    return chosen and {key: chosen[key] for key in ("a", "certified", "rows_needed")}
