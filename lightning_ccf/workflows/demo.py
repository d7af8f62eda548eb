"""`lccf demo`: the whole product on a simulated log."""

import os

from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.workflows.resolve import Place

_EVENTS = 40_000
_RECOMMENDER = {
    "backbone.dim": 32,
    "constraint.name": "discrete",
    "constraint.start": "base",
    "constraint.select": True,
    "train.max_epochs": 8,
    "train.patience": 3,
}


def demo(*, out: Place = "runs/demo") -> str:
    """Simulate a log, train CCF on Ray with two DDP workers, then forecast its ratings and audit that.

    Returns the results as text. The runs are `out/recommender` and `out/forecaster`.
    """
    from lightning_ccf import audit, recommend, simulate, train

    folder = Location.of(out)
    recommender, forecaster = str(folder / "recommender"), str(folder / "forecaster")
    say("1. Simulating a log that an old recommender shaped")
    data = simulate(_EVENTS, out=str(folder / "simulation"))
    # The log's own last events are the test here; the randomized slice is for `lccf compare`.
    del data["data.test_path"]
    say("2. Preparing it on Ray Data, and training base and discrete CCF with DDP")
    scaling = {"scaling.engine": "ray", "scaling.workers": min(2, os.cpu_count() or 1)}
    scores = train("recommender", data | _RECOMMENDER | scaling, out=recommender)
    say("3. Forecasting users' ratings from that recommender, and auditing the forecasts")
    train("forecaster", {"data.recommender": recommender}, out=forecaster)
    findings = audit(forecaster)
    lists = recommend(recommender, users=["u0", "u1"], k=5, forecaster=forecaster)
    assert lists is not None
    shown = scores.loc[["ndcg@10", "hit@10", "coverage@10", "regret@10"]]
    return "\n\n".join(
        [
            shown.to_string(float_format="{:.3f}".format, index_names=False),
            lists.to_string(index=False, float_format="{:.2f}".format),
            "\n".join(findings.attrs["summary"]),
            f"Audit:  {forecaster}/audit.html\nReport: {recommender}/report.html",
        ]
    )
