import json

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.data.simulator.truth import Truth
from lightning_ccf.recommender.evaluation import probes
from tests.recommenders import TINY, sequences


@pytest.fixture(scope="module")
def rated_run(tmp_path_factory):
    """A run with a randomized test, whose scores are the do-expectation over shuffled histories."""
    folder = tmp_path_factory.mktemp("rated")
    made = lightning_ccf.simulate(1500, users=60, items=60, mood=1, out=folder / "log")
    do = {"evaluation.do_alpha": 0.2, "evaluation.do_rule": "shuffle"}
    lightning_ccf.train("recommender", TINY | made | do, out=folder / "run")
    return folder, json.loads((folder / "run/metrics.json").read_text())["test"]


def test_the_error_follows_from_the_served_lists(rated_run):
    folder, metrics = rated_run
    recommender, truth = lightning_ccf.load(folder / "run"), Truth.open(folder / "log/truth")
    log, errors = pd.read_parquet(folder / "log/log"), []
    for user, events in log.groupby("user"):
        history = {"history": events["item"].tolist(), "liked": (events.rating >= 4).tolist()}
        listed = recommender.recommend(**history, k=60)
        errors.append(
            np.mean(
                (np.exp(listed.score) - truth.like_probabilities([user], listed["item"].tolist())[0]) ** 2
            )
        )
    # The lists leave out the items that a user has had, and the metric does not.
    assert metrics["do_error"] == pytest.approx(np.mean(errors), rel=0.2)
    assert metrics["accident_loss@10"] == pytest.approx(metrics["ndcg@10"] - metrics["accident_ndcg@10"])


def test_a_fifth_of_the_events_become_accidents_whoever_else_is_in_the_block(recommender_run):
    catalogue = lightning_ccf.load(recommender_run).saved.catalogue
    history = sequences(*[[len(catalogue)] * 100] * 200)
    struck = probes.with_accidents(history, catalogue, 0)
    strays = struck.items[struck.items != history.items]
    assert len(strays) / len(history.items) == pytest.approx(0.2, abs=0.01)
    head_share = catalogue.events[: catalogue.head].sum() / catalogue.events.sum()
    assert np.mean(strays < catalogue.head) == pytest.approx((head_share + 0.2) / 2, abs=0.03)
    assert (
        probes.with_accidents(history.take([7]), catalogue, 0).items.tolist()
        == struck.take([7]).items.tolist()
    )
