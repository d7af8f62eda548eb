"""A constant forecast and boosted trees, scored on the same rows as the forecasts that are audited."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from lightning_ccf.forecaster.distributions.bands import quantiles_at
from lightning_ccf.forecaster.distributions.forecast import LEVELS
from lightning_ccf.forecaster.metrics.deviance import deviance, deviance_power
from lightning_ccf.forecaster.metrics.events import EventScores
from lightning_ccf.forecaster.model import ForecastModel, Forecasts, in_batches
from lightning_ccf.forecaster.table.cells import Cells
from lightning_ccf.forecaster.table.keys import IS_HELD, UNIT_KEY

Floats = NDArray[np.float64]
OURS, CONSTANT, BOOSTING = "ours", "constant", "boosting"
# The measures in which a lead is tested. Lower is better in all.
_CONTESTED = ("nll", "brier", "pinball", "deviance")
_LEAVES, _MOST_TREES, _PATIENCE, _MOST_CATEGORIES = (7, 31), 500, 10, 254
_LEAST_ROWS, _HELD_SHARE, _LEAST_CHANCE, _LEAST_FILLED = 30, 0.2, 1e-6, 1e-4
# Errors that are near in time go together, so under a split by time they count in so many stretches.
_STRETCHES = 20


@dataclass(frozen=True)
class _Rows:
    """For a target of yes or no, `y` is 1 or 0."""

    features: Floats
    y: Floats
    weight: Floats
    exposure: Floats
    is_held: NDArray[np.bool_]

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "_Rows":
        return _Rows(*(getattr(self, field.name)[chosen] for field in fields(self)))


class _Answers(NamedTuple):
    """`mean` is `[rows]`, and `quantiles` is `[levels, rows]`."""

    mean: Floats
    quantiles: Floats


def challenged(
    model: ForecastModel, audited: pa.Table, learned: pa.Table | None, confidence: float
) -> dict[str, Any]:
    """Each side's `scores`, and our `leads` over the others with their paired intervals.

    The challengers learn from `learned`. Without it, each half of `audited` is forecast from the other.
    """
    contest = _Contest(model)
    rows, answers = contest.rows(audited), {OURS: contest.ours(audited)}
    if learned is not None:
        answers |= contest.challengers(contest.rows(learned), rows)
    elif 0 < (first := model.draws("challenged halves", audited[UNIT_KEY]) < 0.5).sum() < len(audited):
        halves = [contest.challengers(rows[~half], rows[half]) for half in (first, ~first)]
        order = np.argsort(np.argsort(~first, kind="stable"))
        for name in filter(halves[1].__contains__, halves[0]):
            parts = zip(halves[0][name], halves[1][name], strict=True)
            answers[name] = _Answers(*(np.concatenate(part, -1)[..., order] for part in parts))
    losses = {name: contest.losses(rows, own) for name, own in answers.items()}
    units = contest.units(audited)
    return {
        "rows": len(audited),
        "learned_rows": None if learned is None else len(learned),
        "scores": {name: contest.scores(rows, answers[name], own) for name, own in losses.items()},
        "leads": {
            name: {
                measure: _paired(own[measure] - losses[OURS][measure], rows.weight, units, confidence)
                for measure in _CONTESTED
                if measure in own
            }
            for name, own in losses.items()
            if name != OURS
        },
    }


def _paired(leads: Floats, weight: Floats, units: NDArray[np.int64], confidence: float) -> list[float]:
    """The mean lead, and the ends of its interval. The rows of one unit count as one."""
    from scipy.special import stdtrit

    mean = float(np.average(leads, weights=weight))
    sums = np.bincount(units, weight * (leads - mean))
    free = max(len(sums) - 1, 1)
    error = np.sqrt(np.square(sums).sum() * len(sums) / free) / weight.sum()
    margin = float(stdtrit(free, (1 + confidence) / 2) * error)
    return [mean, mean - margin, mean + margin]


class _Contest:
    """What is forecast, and how it is scored, follows from what the audited forecasts state."""

    def __init__(self, model: ForecastModel) -> None:
        self.model, self.profile, self.columns = model, model.profile, model.profile.columns
        self.is_chance = self.profile.target.yes_or_no and model.states == "distribution"
        self.has_mean, self.power = not model.levels, deviance_power(self.profile)
        given = model.levels and (model.levels[0], model.levels[len(model.levels) // 2], model.levels[-1])
        self.levels = () if self.is_chance or model.states == "means" else tuple(sorted({*(given or LEVELS)}))
        self.numeric = [name for name in self.columns.numeric_features if name not in self.columns.carried]

    def rows(self, table: pa.Table) -> _Rows:
        cells, y = Cells.of(self.profile, table), self.model.targets(table).clamp(*self.model.priced).numpy()
        codes = [cells[name].clamp(max=_MOST_CATEGORIES) for name in self.columns.categorical_features]
        features = torch.stack([cells.zeros, *codes, *map(cells.__getitem__, self.numeric)], 1)[:, 1:]
        is_held = self.model.draws("challengers' stop", table[UNIT_KEY]) < _HELD_SHARE
        return _Rows(
            features.numpy(),
            (y > self.profile.target.values.levels[0]).astype(float) if self.is_chance else y,
            self.columns.weights(table),
            self.columns.exposures(table),
            table[IS_HELD].to_numpy() if IS_HELD in table.column_names else is_held,
        )

    def units(self, table: pa.Table) -> NDArray[np.int64]:
        keys = table[UNIT_KEY].to_numpy()
        if self.columns.follows_time:
            times = table[self.columns.time].to_numpy()
            stretches = np.searchsorted(np.quantile(times, np.arange(1, _STRETCHES) / _STRETCHES), times)
            keys = stretches if len(np.unique(stretches)) >= _STRETCHES // 4 else keys
        return np.unique(keys, return_inverse=True)[1]

    def ours(self, table: pa.Table) -> _Answers:
        means, quantiles = [], []
        for batch in in_batches(table):
            own = Forecasts.of(self.model, batch)
            means.append(own.chance() if self.is_chance else own.mean() if self.has_mean else own.cells.zeros)
            quantiles.append(quantiles_at(own.plain, self.levels, len(batch), self.model.support.plain()))
        return _Answers(torch.cat(means).numpy(), torch.cat(quantiles, 1).numpy())

    def challengers(self, learned: _Rows, rows: _Rows) -> dict[str, _Answers]:
        from threadpoolctl import threadpool_limits

        learned = learned[(learned.weight > 0) & (learned.exposure > 0)]
        if not len(learned.y):
            return {}
        quantiles = np.quantile(learned.y, self.levels, weights=learned.weight, method="inverted_cdf")
        found = {
            CONSTANT: _Answers(self._constant(learned, rows), quantiles[:, None] + np.zeros(len(rows.y)))
        }
        trained, held = learned.y[~learned.is_held], learned.y[learned.is_held]
        if learned.features.shape[1] and len(trained) >= _LEAST_ROWS and len(held) and np.ptp(trained):
            # With more threads, runs that share a machine would slow each other many times over.
            with threadpool_limits(1):
                found[BOOSTING] = self._boosted(learned, rows)
        return found

    def _constant(self, learned: _Rows, rows: _Rows) -> Floats:
        """One rate for each unit of exposure. A chance is one hazard's, unless a flat one fits better."""
        rate = learned.weight @ learned.y / (learned.weight @ learned.exposure)
        if not (self.is_chance and self.columns.exposure):
            return np.asarray(rate * rows.exposure)
        flat = np.average(learned.y, weights=learned.weight)

        def chances(hazard: float, own: _Rows) -> _Answers:
            return _Answers(-np.expm1(-hazard * own.exposure) if hazard else flat + 0 * own.y, np.zeros(0))

        hazards = [0.0, *(rate * np.geomspace(1, 100, 200))]
        best = min(
            hazards, key=lambda each: learned.weight @ self.losses(learned, chances(each, learned))["nll"]
        )
        return chances(best, rows).mean

    def _boosted(self, learned: _Rows, rows: _Rows) -> _Answers:
        """The held-out rows choose the trees' size and number, and widen the interval (split conformal)."""
        # scikit-learn cannot bin a column that is empty in the rows that it samples.
        filled = (~np.isnan(learned.features[~learned.is_held])).mean(0) > _LEAST_FILLED
        learned, rows = (replace(own, features=np.where(filled, own.features, 0)) for own in (learned, rows))
        is_rate = (
            self.power > 0
            and not self.is_chance
            and learned.y.min() >= 0
            and learned.y[learned.is_held].any()
        )
        loss = "log_loss" if self.is_chance else "poisson" if is_rate else "squared_error"
        sizes = [self._booster(learned, loss, leaves) for leaves in _LEAVES]
        best = max(sizes, key=lambda booster: booster.validation_score_.max())
        mean = self._predicted(best, learned, rows)
        boosters = [self._booster(learned, "quantile", best.max_leaf_nodes, level) for level in self.levels]
        if not boosters:
            return _Answers(mean, np.zeros((0, len(mean))))
        held = learned[learned.is_held]
        ends = [booster.predict(self._inputs(held, "quantile")[0]) for booster in (boosters[0], boosters[-1])]
        coverage = min((self.levels[-1] - self.levels[0]) * (1 + 1 / len(held.y)), 1)
        margin = np.quantile(np.maximum(ends[0] - held.y, held.y - ends[1]), coverage, method="higher")
        quantiles = np.stack([self._predicted(booster, learned, rows) for booster in boosters])
        quantiles[[0, -1]] += [[-margin], [margin]]
        return _Answers(mean, np.sort(quantiles, 0).clip(*self.model.support.plain().reach))

    def _inputs(self, rows: _Rows, loss: str) -> tuple[Floats, Floats, Floats]:
        """Features, targets and weights. Exposure is a weight for Poisson's loss, and else a feature."""
        if loss == "poisson":
            return rows.features, rows.y / rows.exposure.clip(min=1e-300), rows.weight * rows.exposure
        exposure = [rows.exposure] * bool(self.columns.exposure)
        return np.column_stack([rows.features, *exposure]), rows.y, rows.weight

    def _booster(self, learned: _Rows, loss: str, leaves: int, level: float | None = None) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        settings: dict[str, Any] = {"loss": loss, "max_leaf_nodes": leaves, "max_iter": _MOST_TREES}
        settings |= {"early_stopping": True, "n_iter_no_change": _PATIENCE, "random_state": 0}
        settings["categorical_features"] = list(range(len(self.columns.categorical_features))) or None
        if loss == "log_loss":
            booster = HistGradientBoostingClassifier(l2_regularization=1.0, **settings)
        else:
            booster = HistGradientBoostingRegressor(quantile=level, **settings)
        trained, held = (self._inputs(learned[learned.is_held == side], loss) for side in (False, True))
        weights = [trained[2], held[2]] if np.ptp(np.r_[trained[2], held[2]]) else [None, None]
        return booster.fit(
            *trained[:2], weights[0], X_val=held[0], y_val=held[1], sample_weight_val=weights[1]
        )

    def _predicted(self, booster: Any, learned: _Rows, rows: _Rows) -> Floats:
        if self.columns.follows_time:
            # The latest rows matter most here, so the trees are grown again on those that were held out too.
            from sklearn.base import clone

            trees = max(int(booster.validation_score_.argmax()), 1)
            features, y, weight = self._inputs(learned, booster.loss)
            booster = clone(booster).set_params(early_stopping=False, max_iter=trees)
            booster.fit(features, y, weight if np.ptp(weight) else None)
        features = self._inputs(rows, booster.loss)[0]
        if booster.loss == "log_loss":
            return np.asarray(booster.predict_proba(features)[:, 1])
        return np.asarray(booster.predict(features) * (rows.exposure if booster.loss == "poisson" else 1))

    def losses(self, rows: _Rows, answers: _Answers) -> dict[str, Floats]:
        if self.is_chance:
            chance = np.where(rows.y > 0, answers.mean, 1 - answers.mean).clip(_LEAST_CHANCE, 1)
            return {"nll": -np.log(chance), "brier": (1 - chance) ** 2}
        found = {}
        if self.levels:
            errors = answers.quantiles - rows.y
            found["pinball"] = (errors * ((errors > 0) - np.array(self.levels)[:, None])).mean(0)
            found["coverage"] = 1.0 * ((errors[0] <= 0) & (errors[-1] >= 0))
            found["interval_width"] = errors[-1] - errors[0]
        if self.has_mean:
            y, mean, exposure = map(torch.tensor, (rows.y, answers.mean, rows.exposure))
            found["deviance"] = deviance(y, mean, self.power, exposure).numpy()
        return found

    def scores(self, rows: _Rows, answers: _Answers, losses: dict[str, Floats]) -> dict[str, float]:
        found = {name: float(np.average(own, weights=rows.weight)) for name, own in losses.items()}
        if self.is_chance:
            events = EventScores()
            events.update(*map(torch.tensor, (answers.mean.clip(0, 1), rows.y, rows.weight)))
            found["auc"] = events.compute()["auc"]
        return found
