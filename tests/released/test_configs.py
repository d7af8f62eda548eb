"""A config means what its own release meant, and one that a user wrote means what it would today."""

from pathlib import Path

import pytest
import yaml

from lightning_ccf import InputError
from lightning_ccf.core.config_loading import dotted_keys, with_overrides
from lightning_ccf.store.config_files import config_yaml
from lightning_ccf.store.migrations.configs import migrated
from lightning_ccf.tasks import CONFIGS, load_config
from tests.make_samples import SAMPLES

CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


def stored(version, task="recommender"):
    return yaml.safe_load((SAMPLES / f"v{version}/{task}/config.yaml").read_text())


def test_the_first_version_keeps_what_it_could_not_name():
    config = load_config(stored(1))
    assert (config.ranker.signals, config.train.catch_up_epochs, config.backbone.fields) == (False, 0, ())


def test_a_line_that_is_removed_from_a_later_config_takes_todays_default():
    for settings in (stored(2), stored(3)):
        del (
            settings["ranker"]["signals"],
            settings["train"]["catch_up_epochs"],
            settings["backbone"]["fields"],
        )
        config, today = load_config(settings), load_config("recommender")
        assert (config.ranker.signals, config.backbone.fields) == (
            today.ranker.signals,
            today.backbone.fields,
        )
        assert config.train.catch_up_epochs == today.train.catch_up_epochs


@pytest.mark.parametrize(
    "setting",
    [
        "defaults=0.1.0",
        "backbone.revision=1",
        "data.dates=false",
        "data.item_codes=false",
        "evaluation.baselines=user_knn",
        "forecaster.network=warped",
        "loss.in_batch_from=null",
        "train.balance=events",
        "constraint.tries=3",
        "data.max_columns=9000",
    ],
)
def test_a_removed_key_points_to_the_changelog(setting):
    key = setting.partition("=")[0]
    assert f"`{key}" in CHANGELOG
    assert not [task for task in CONFIGS.names if key in dotted_keys(CONFIGS.load(task))]
    written = with_overrides({"task": "recommender"}, [setting])
    for given in (("recommender", [setting]), (written,)):
        with pytest.raises(InputError, match=rf"{key} was removed; CHANGELOG\.md"):
            load_config(*given)


def test_no_new_run_can_choose_a_retired_network():
    with pytest.raises(InputError, match="was removed"):
        load_config("recommender", ["backbone.name=ncr-0.1.0"])


def test_a_stored_config_ends_with_its_version_and_a_newer_one_is_refused():
    assert config_yaml(load_config("forecaster").plain()).endswith(b"\nversion: 3\n")
    with pytest.raises(InputError, match=r"version 4.*Upgrade"):
        load_config(stored(3) | {"version": 4})


def test_nothing_that_a_user_writes_passes_for_the_first_version():
    with pytest.raises(InputError, match="Leave it out"):
        load_config({"task": "recommender", "version": 1})
    edited = stored(1)
    del edited["evaluation"]["baselines"], edited["evaluation"]["simpson_min_feedback"]
    edited["constraint"] = {"name": "none"}
    edited["data"] = {key: value for key, value in edited["data"].items() if not key.startswith("max_")}
    assert load_config(edited).ranker.signals
    with pytest.raises(InputError, match="was removed"):
        load_config(with_overrides(edited, ["train.balance=events"]))


def test_a_raised_size_limit_stays_lifted():
    assert migrated({"data": {"max_columns": 9000}}, 2) == {"data": {"check_size": False}}
    assert migrated({"data": {"max_columns": 4096}}, 2) == {"data": {}}
