"""The only shared file that names both tasks."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import (
    ConfigSource,
    Overrides,
    parse_overrides,
    preset_names,
    read_settings,
    validate,
    with_overrides,
)
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.features import RatingFeatures
from lightning_ccf.core.registry import Registry
from lightning_ccf.core.task import Task
from lightning_ccf.store.migrations.configs import for_a_new_run, refuse_removed, resumed

CONFIGS = Registry(
    "task",
    {
        "recommender": "lightning_ccf.recommender.config:RecommenderConfig",
        "forecaster": "lightning_ccf.forecaster.config:ForecasterConfig",
    },
)


def load_config(
    source: ConfigSource, overrides: Overrides = (), begun: Mapping[str, Any] | None = None
) -> RunConfig:
    """`begun` are the settings of a stored run that is to go on. They stand in for today's defaults."""
    changes = parse_overrides(overrides)
    refuse_removed(changes)
    settings = for_a_new_run(read_settings(source))
    if begun and source in preset_names():
        # A preset's tuning may have changed since. Only its task and data say which run is meant.
        settings = {key: settings[key] for key in ("task", "data") if key in settings}
    settings = with_overrides(settings, changes)
    return config_from(
        resumed(begun, settings) if begun and begun["task"] == settings.get("task") else settings
    )


def config_from(settings: Mapping[str, Any]) -> RunConfig:
    if "task" not in settings:
        raise InputError("The config names no task. Add `task: recommender` or `task: forecaster`.")
    config: RunConfig = validate(CONFIGS.load(settings["task"]), settings)
    return config


def task_for(config: Any, trust_code: bool = True) -> Task:
    """`trust_code` is False for a config that came from a stored file and not from the user."""
    if config.task == "recommender":
        from lightning_ccf.recommender.task import RecommenderTask

        return RecommenderTask(config, trust_code)
    from lightning_ccf.forecaster.task import ForecasterTask

    return ForecasterTask(config, _rating_features)


def _rating_features(run: str) -> RatingFeatures:
    from lightning_ccf.recommender.serving.rating_features import RecommenderFeatures

    return RecommenderFeatures.of_run(run)
