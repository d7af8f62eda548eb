"""`lccf demo`: the whole product on a simulated log."""

import os
from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.running.opening import Place
from lightning_ccf.workflows.demo_nights import two_nights
from lightning_ccf.workflows.demo_scorecard import repair_a_scorecard

# Moods are strong here, which is where the constraint helps. docs/ccf.md says where it does not.
_LOG: dict[str, Any] = {"rows": 24_000, "users": 600, "items": 300, "mood": 2.0, "logger": "rules"}
_NIGHT = 200
_SMALL = {"backbone.dim": 32, "train.max_epochs": 8, "train.patience": 3}
_NEXT_ITEM = _SMALL | {"train.catch_up_epochs": 1}
_LIKES = _SMALL | {
    "backbone.name": "gru4rec",
    "backbone.dropout": 0.2,
    "train.catch_up_epochs": 0,
    "ranker.signals": False,
    "constraint.name": "none",
}
_CONSTRAINT = {
    "constraint.name": "discrete",
    "constraint.rule": "replace_earlier",
    "constraint.edit_rate": 0.5,
    "constraint.select": False,
}


def demo(*, out: Place = "runs/demo") -> str:
    """Simulate a log, train a recommender on Ray with two DDP workers, and run it for two nights. Show what
    the causal constraint does there, then forecast the log's ratings and audit that. Last, an audit finds the
    group that a lender's scorecard gets wrong, and `repair` corrects it.

    Returns the results as text. The runs are `recommender`, `plain`, `causal`, `forecaster` and `scorecard`
    under `out`, and `live` is the folder to serve.
    """
    import pyarrow.parquet as pq

    from lightning_ccf import audit, recommend, simulate, train

    folder = Location.of(out)
    recommender, forecaster = str(folder / "recommender"), str(folder / "forecaster")
    say("1. Simulating a log that an old recommender and users' passing moods shaped")
    data = simulate(**_LOG, out=str(folder / "simulation"))
    say("2. Preparing it on Ray Data, and training a next-item recommender with DDP")
    scaling = {"scaling.engine": "ray", "scaling.workers": min(2, os.cpu_count() or 1)}
    logged = {key: value for key, value in data.items() if key not in ("data.test_path", "data.truth_path")}
    log = Location.of(str(logged.pop("data.path")))
    events = (
        pq.read_table(log.path, filesystem=log.filesystem).to_pandas().sort_values("timestamp", kind="stable")
    )
    next_item = train("recommender", logged | _NEXT_ITEM | scaling, data=events[:-_NIGHT], out=recommender)
    say("3. Updating and promoting it, on a night with a sound file and on one with a mangled file")
    nights = two_nights(recommender, events[-_NIGHT:], folder)
    say("4. Predicting what users would like if it were shown, without and with the causal constraint")
    plain, causal = (
        train("recommender", data | _LIKES | own, out=str(folder / name)).attrs["test"]
        for name, own in (("plain", {}), ("causal", _CONSTRAINT))
    )
    say("5. Forecasting users' ratings from the recommender, and auditing the forecasts")
    train("forecaster", {"data.recommender": recommender, "train.max_epochs": 5}, out=forecaster)
    audit(forecaster)
    lists = recommend(recommender, users=["u0", "u1"], k=5, forecaster=forecaster)
    assert lists is not None
    say("6. Auditing a lender's scorecard on simulated loans, and repairing it without noise")
    repaired = repair_a_scorecard(folder / "scorecard")
    return "\n\n".join(
        [
            _against_baselines(next_item.attrs),
            nights,
            _with_and_without(plain, causal),
            lists.drop(columns=["q0.05", "q0.95"]).to_string(index=False, float_format="{:.2f}".format),
            repaired,
            f"Repair: {folder}/scorecard/audit.html\n"
            f"Audit:  {forecaster}/audit.html\nReport: {recommender}/report.html\n"
            f"Serve:  lccf serve {folder}/live",
        ]
    )


def _against_baselines(metrics: Mapping[str, Any]) -> str:
    scores = {name: values["ndcg@10"] for name, values in metrics["baselines"].items()}
    best = max(scores, key=scores.__getitem__)
    lead = metrics["details"]["test"]["leads"][best]
    return (
        f"Finding each user's next likes (test NDCG@10): ours {metrics['test']['ndcg@10']:.3f}; "
        f"{best}, the best of {len(scores)} baselines, {scores[best]:.3f}.\n"
        f"The lead is {lead['mean']:+.3f}, with a 95% interval of {lead['low']:+.3f} to {lead['high']:+.3f}."
    )


def _with_and_without(plain: Mapping[str, float], causal: Mapping[str, float]) -> str:
    rows = {
        "auc": "AUC on randomly shown items (higher is better)",
        "regret@10": "True chance of a like that a top 10 gives away",
        "do_error": "Squared error against the true chance of a like",
    }
    lines = (f"{words:<48} {plain[name]:>7.3f} {causal[name]:>7.3f}" for name, words in rows.items())
    return "\n".join([f"{'When moods mislead a model of likes':<48} {'plain':>7} {'causal':>7}", *lines])
