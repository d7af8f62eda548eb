"""The only shared file that names both tasks."""

from collections.abc import Mapping
from typing import Any

from lightning_ccf.core.compatibility import settings_for
from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.config_loading import ConfigSource, Overrides, validate
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.features import RatingFeatures
from lightning_ccf.core.registry import Registry
from lightning_ccf.core.task import Task

CONFIGS = Registry(
    "task",
    {
        "recommender": "lightning_ccf.recommender.config:RecommenderConfig",
        "forecaster": "lightning_ccf.forecaster.config:ForecasterConfig",
    },
)


def load_config(source: ConfigSource, overrides: Overrides = (), first_release: bool = False) -> RunConfig:
    """With `first_release`, presets and defaults are those of 0.1.0."""
    return config_from(settings_for(source, overrides, first_release))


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
