"""Rules, fields and users' own components, against the contracts and through a whole run."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf import testing
from lightning_ccf.recommender.ccf.config import RULES
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from tests.recommenders import TINY, module_and_batches

OWN = "tests.custom_components:"
ALL_OWN = {
    "backbone.fields": [f"{OWN}Price"],
    "loss.name": f"{OWN}Hinge",
    "loss.options": {"margin": 2.0},
    "constraint.name": "discrete",
    "constraint.rule": f"{OWN}ReplaceWithNext",
    "constraint.options": {"step": 2},
    "train.sparse_items": True,
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("rule", name) for name in [*RULES.names, f"{OWN}ReplaceWithNext"]),
        ("loss", f"{OWN}Hinge"),
        ("loss", "in_batch_softmax"),
        ("constraint", f"{OWN}Fade"),
        ("field", "rating"),
        ("field", "gap"),
    ],
)
def test_sound_components_pass(kind, name):
    getattr(testing, f"check_{kind}")(name)


@pytest.mark.parametrize(
    ("kind", "name", "fault"),
    [
        ("backbone", "LooksAhead", "reads a later event"),
        ("loss", "Averaged", "no weighted sum"),
        ("rule", "ChangesNothing", "unchanged history"),
        ("field", "NextRating", "reads a later event"),
        ("constraint", "Waits", "waits for it"),
    ],
)
def test_broken_components_fail(kind, name, fault):
    with pytest.raises(AssertionError, match=fault):
        getattr(testing, f"check_{kind}")(OWN + name)


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    """Whoever pays much for `tea` goes on to `silver`, and whoever pays little to `tin`."""
    rows = [
        (user, item, 10 * user + step, price)
        for user in range(200)
        for step, (item, price) in enumerate(
            [("tea", 1 + user % 2 * 8), (["tin", "silver"][user % 2], 5), ("cup", 5)]
        )
    ]
    run = tmp_path_factory.mktemp("own")
    log = pd.DataFrame(rows, columns=["user", "item", "time", "price"])
    settings = TINY | ALL_OWN | {"train.batch_size": 8, "train.max_epochs": 4, "backbone.dropout": 0}
    lightning_ccf.train("recommender", settings, data=log, out=run)
    return run


def test_a_field_a_rule_and_a_loss_of_ones_own_train_save_and_serve(own_run):
    assert pd.read_csv(own_run / "logs/constrained/metrics.csv")["train/gap"].min() > 0
    recommender = lightning_ccf.load(own_run, trust_code=True)
    for price, expected in ((1, "tin"), (9, "silver")):
        history = pd.DataFrame({"item": ["tea"], "price": [price]})
        assert recommender.recommend(history=history, k=1)["item"].tolist() == [expected]
    assert len(recommender.recommend(history=["tea"])) == 3
    with pytest.raises(lightning_ccf.InputError, match="trust"):
        lightning_ccf.load(own_run)


def test_an_edit_follows_the_fields_own_rule(own_run, tmp_path):
    testing.check_field(f"{OWN}Price", {"data.path": own_run / "prepared"})
    _, (batch, *_) = module_and_batches(own_run / "prepared", tmp_path, ALL_OWN)
    factual, edited = batch.events, batch.counterfactuals.events
    replaced = factual.items != edited.items
    assert factual.fields["price"][replaced].abs().sum() > 0
    np.testing.assert_array_equal(edited.fields["price"], factual.fields["price"] * ~replaced)


def test_a_field_whose_column_was_not_prepared_is_told(prepared_log, tmp_path):
    with pytest.raises(lightning_ccf.InputError, match=r"data\.context=price"):
        module_and_batches(prepared_log, tmp_path, ALL_OWN)


class Heavy:
    def __init__(self, job):
        self.job = job


def test_what_a_job_loaded_is_freed_with_it_and_shared_by_its_copies():
    own, other = PerProcess(), PerProcess()
    first, second, later = (pickle.loads(pickle.dumps(each)) for each in (own, own, other))
    assert first.get(Heavy, 1) is second.get(Heavy, 2)
    held = [weakref.ref(each.get(Heavy, 1)) for each in (own, first)]
    del own, first, second
    later.get(dict, {})
    gc.collect()
    assert [each() for each in held] == [None, None]
