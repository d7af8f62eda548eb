"""What `forecast`, `audit` and `repair` share: their config, their model and their rows."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import Overrides, flatten, parse_overrides, validate, with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.config import SourceConfig
from lightning_ccf.forecaster.config import APPLIED_LATER, REPAIR_KEYS, ForecasterConfig
from lightning_ccf.running.opening import Place
from lightning_ccf.runtime.engines import stage_input
from lightning_ccf.store.run_folder import RunFolder

if TYPE_CHECKING:
    from lightning_ccf.data.reading.source import Source
    from lightning_ccf.forecaster.model import ForecastModel

DIAL_KEYS = {"forecaster.a", "forecaster.worst_group"}
_READING = {f"data.{key}" for key in SourceConfig.model_fields} - {"data.path", "data.dataset"}
_OF_A_RUN = {
    *_READING,
    "data.id",
    "data.time",
    "data.fill_missing",
    *(f"forecaster.{key}" for key in APPLIED_LATER),
}
_COLUMN_KEYS = (
    "target",
    "user",
    "hidden",
    "ignore",
    "categorical",
    "target_kind",
    "validation_share",
    "positive",
    "weight",
    "exposure",
    "bounds",
    "day_first",
    "match_case",
    "legitimate",
    "time_zone",
)
_OF_A_FILE = {*_OF_A_RUN, "seed", *(f"data.{key}" for key in _COLUMN_KEYS)}
_OF_REPAIR = {"data.test_share", "data.split", *(f"forecaster.{key}" for key in REPAIR_KEYS)}


def config_for(folder: RunFolder | None, overrides: Overrides, repairing: bool = False) -> ForecasterConfig:
    """A run's config, or with no run the one for a file of forecasts. New files' layout is sniffed afresh."""
    changes = flatten(parse_overrides(overrides))
    settings: dict[str, Any] = {}
    if folder:
        stored = folder.settings()
        if stored["task"] != "forecaster":
            raise InputError(
                f"{folder.root} holds a {stored['task']}, not a forecaster. For its ratings, first run "
                f"`lccf train forecaster data.recommender={folder.root} --out RUN`."
            )
        settings = {key: stored[key] for key in ("seed", "forecaster", "evaluation")}
        settings["data"] = {key: stored["data"][key] for key in ("decimal", "fill_missing")}
        if changes.keys() & DIAL_KEYS:
            settings["forecaster"] |= {"a": None, "worst_group": None}
    config = validate(ForecasterConfig, with_overrides(settings, changes))
    allowed = _OF_A_RUN if folder else _OF_A_FILE | _OF_REPAIR
    for key in changes:
        if key in _OF_REPAIR and not (folder or repairing):
            raise InputError(
                f"{key} has no effect here. It belongs to `lccf repair --predictions FILE --out RUN`."
            )
        if key not in allowed and not key.startswith(("scaling.", "evaluation.")):
            cause = "was settled in training" if folder else "has no effect on a file of forecasts"
            later = ", ".join(f"forecaster.{name}" for name in APPLIED_LATER)
            raise InputError(
                f"{key} {cause}. What can be set here: {later}, scaling.*, evaluation.* "
                "and how a file is read."
            )
    for line in config.forecaster.ignored():
        say(f"Warning: {line}")
    return config


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise InputError("--coverage takes a share strictly between 0 and 1, such as 0.8.")


def open_subject(verb: str, run: Place | None, predictions: Any, new_rows: Any) -> RunFolder | None:
    if (run is None) == (predictions is None):
        raise InputError(f"`lccf {verb}` takes either a RUN or --predictions FILE.")
    if run is None and new_rows is not None:
        raise InputError("--input goes with a RUN; --predictions holds its own rows. Leave one of them out.")
    return None if run is None else RunFolder.open(run)


def model_of(folder: RunFolder, config: ForecasterConfig, for_test_rows: bool = False) -> "ForecastModel":
    """The served model; or `for_test_rows`, the one that has not learned them."""
    from lightning_ccf.forecaster.serving.saving import load_model, tested_model

    saved = tested_model(folder.model) if for_test_rows else folder.model
    return load_model(saved, config.forecaster, folder.prepared).model


@contextmanager
def opened(rows: Any, config: ForecasterConfig) -> Iterator[tuple["Source", list[Location]]]:
    """A path, or a table in memory, as a source; and the place of ours that every node must see, if any."""
    from lightning_ccf.data.reading.source import open_source

    if isinstance(rows, str | os.PathLike):
        if not os.fspath(rows):
            raise InputError("--input or --predictions is empty. Give it a file's path.")
        yield open_source(config.data, str(Location.of(rows))), []
        return
    with tempfile.TemporaryDirectory(prefix="lccf-") as scratch:
        yield open_source(config.data, stage_input(rows, Location.of(scratch))), [Location.of(scratch)]
