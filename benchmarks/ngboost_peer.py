"""Runs in NGBoost's own environment: python ngboost_peer.py SPLITS.npz CONFIGS_JSON SECONDS.

Each config stops on the validation rows, or after SECONDS of CPU time. Only the best reads the test rows.
"""

import json
import sys
import time

import numpy as np
from ngboost import NGBRegressor
from ngboost.distns import Normal
from scipy import stats
from sklearn.tree import DecisionTreeRegressor

_PATIENCE, _MOST_TREES = 20, 5000


def forward(y, config):
    """The target, or its logarithm after a shift; and the log of that map's slope."""
    shift = config.get("log_shift")
    return (y, np.zeros(len(y))) if shift is None else (np.log(y + shift), -np.log(y + shift))


class OutOfTime(Exception):
    pass


def fit(splits, config, seconds):
    model = NGBRegressor(
        Dist=Normal,
        Base=DecisionTreeRegressor(max_depth=config["depth"], min_samples_leaf=config.get("leaf", 1)),
        n_estimators=_MOST_TREES,
        learning_rate=config["learning_rate"],
        minibatch_frac=config.get("rows", 1.0),
        col_sample=config.get("columns", 1.0),
        verbose=False,
        random_state=0,
    )
    y, log_slope = forward(splits["validation_y"], config)
    curve, started = [], time.process_time()

    def monitor(distribution, targets, weights=None):
        nll = distribution.score(targets).mean()
        curve.append((time.process_time() - started, float(nll - log_slope.mean())))
        if curve[-1][0] > seconds:
            raise OutOfTime
        return nll

    try:
        targets = forward(splits["train_y"], config)[0]
        held_out = {"X_val": splits["validation_x"], "Y_val": y, "val_loss_monitor": monitor}
        model.fit(splits["train_x"], targets, **held_out, early_stopping_rounds=_PATIENCE)
        cut_short = False
    except OutOfTime:
        cut_short = True
    best = min(range(len(curve)), key=lambda index: curve[index][1])
    result = {
        "config": config,
        "trees": best + 1,
        "seconds": curve[best][0],
        "validation_nll": curve[best][1],
    }
    return model, result | {"cut_short": cut_short, "curve": curve[: best + 1]}


def test_scores(model, result, splits):
    config, y = result["config"], splits["test_y"]
    parameters = model.pred_dist(splits["test_x"], max_iter=result["trees"]).params
    forecast = stats.norm(parameters["loc"], parameters["scale"])

    def nll(targets):
        mapped, log_slope = forward(targets, config)
        return float(-(forecast.logpdf(mapped) + log_slope).mean())

    def quantile(levels):
        values = forecast.ppf(np.asarray(levels)[:, None])
        return np.exp(values) - config["log_shift"] if "log_shift" in config else values

    levels = (np.arange(200) + 0.5) / 200
    errors = quantile(levels) - y
    pit, size = np.sort(forecast.cdf(forward(y, config)[0])), round(len(y) / 5)
    uniform = (np.arange(size) + 0.5) / size
    return {
        "nll": nll(y),
        "nll_jittered": nll(y + splits["step"] * np.random.default_rng(0).uniform(-0.5, 0.5, len(y))),
        "worst_group@0.2": max(float(np.abs(group - uniform).mean()) for group in (pit[:size], pit[-size:])),
        "interval_width": float(np.diff(quantile([0.05, 0.95]), axis=0).mean()),
        "crps": float(2 * (errors * ((errors > 0) - levels[:, None])).mean()),
    }


if __name__ == "__main__":
    splits = dict(np.load(sys.argv[1]))
    fits = [fit(splits, config, float(sys.argv[3])) for config in json.loads(sys.argv[2])]
    model, result = min(fits, key=lambda pair: pair[1]["validation_nll"])
    print(json.dumps(result | {"test": test_scores(model, result, splits)}))
