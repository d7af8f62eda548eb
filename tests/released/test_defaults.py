"""Every key that is newer than 0.1.0, and every changed default, is accounted for in configs/as-0.1.0."""

from functools import reduce
from pathlib import Path

import pytest
import yaml

from docs.changed_defaults import PAGE, STARTS, changed_defaults, page, values_of
from lightning_ccf import InputError
from lightning_ccf.core.compatibility import first_defaults, newer_keys, restoring_values
from lightning_ccf.core.config_loading import dotted_keys
from lightning_ccf.tasks import CONFIGS, load_config

HERE = Path(__file__).parent
each_task = pytest.mark.parametrize("task", CONFIGS.names)


@each_task
def test_every_newer_key_is_listed_and_no_key_is_gone(task):
    keys = set(dotted_keys(CONFIGS.load(task))) - {"task"}
    assert set(first_defaults(task)) - keys == set(), "a released key must stay"
    advice = f"add `KEY: the value that gives 0.1.0's behaviour` to configs/as-0.1.0/{task}.yaml"
    assert keys - set(first_defaults(task)) - set(restoring_values(task)) == set(), advice
    assert set(restoring_values(task)) - keys == set(), "these lines name no key"


@pytest.mark.parametrize("start", STARTS)
def test_every_changed_default_is_listed(start):
    task, changed = changed_defaults(start)
    unlisted = {key: then for key, (then, _) in changed.items() if key not in restoring_values(task)}
    assert unlisted == {}, f"add these lines to configs/as-0.1.0/{task}.yaml"


@each_task
def test_a_listed_value_of_an_old_key_is_one_that_it_had(task):
    had = [values_of(load_config(*start, first_release=True)) for start in STARTS.values()]
    for key in restoring_values(task).keys() - newer_keys(task).keys():
        assert restoring_values(task)[key] in [values[key] for values in had if values["task"] == task], key


@each_task
def test_a_resolved_config_takes_the_newer_keys_as_they_were(task):
    file = HERE / f"configs/{task}.yaml"
    values, stored = values_of(load_config(file)), yaml.safe_load(file.read_text())
    assert {key: values[key] for key in newer_keys(task)} == newer_keys(task)
    assert all(values[key] == reduce(dict.get, key.split("."), stored) for key in first_defaults(task))


def test_the_defaults_key_asks_for_0_1_0_and_overrides_still_win():
    asked = load_config("ml-100k", ["defaults=0.1.0", "backbone.dim=6"])
    assert asked == load_config("ml-100k", ["backbone.dim=6"], first_release=True)
    assert (asked.backbone.dim, asked.backbone.dropout, asked.constraint.name) == (6, 0.3, "discrete")
    paic = load_config({"task": "forecaster", "defaults": "0.1.0", "forecaster": {"name": "paic"}})
    assert (paic.train.learning_rate, paic.forecaster.width) == (0.0001, 100)
    with pytest.raises(InputError, match=r"defaults=0\.1\.0"):
        load_config("recommender", ["defaults=0.0.9"])


def test_the_upgrade_note_is_current():
    assert PAGE.read_text() == page(), "run `make docs`"
