"""The saved model: a manifest with the profile and `a`, and one tensor file."""

from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import torch
from pydantic import ValidationError

from lightning_ccf.artifacts.tensor_file import read_tensors, write_tensors
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.formats import MANIFEST, MODEL, PREPARED
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.calibrating import dialled, recalibrated
from lightning_ccf.forecaster.config import ForecasterConfig, ModelConfig
from lightning_ccf.forecaster.model import ForecastModel, NetworkSource
from lightning_ccf.forecaster.nn.building import build_network
from lightning_ccf.forecaster.table.prepared import Link, PreparedTable
from lightning_ccf.forecaster.table.profile import Profile, Stored

WEIGHTS = "weights.safetensors"
_KNOTS = "recalibration.knots"


class _Description(Stored):
    profile: Profile
    link: Link | None
    seed: int
    a: float | None
    group_column: str | None


@dataclass(frozen=True)
class SavedModel:
    model: ForecastModel
    link: Link | None

    def require_fits(self, prepared: PreparedTable) -> None:
        trained, given = self.model.profile.columns, prepared.profile.columns
        if self.link != prepared.contents.link:
            raise InputError("This forecaster was not made for that recommender. Train one for it.")
        if trained.target != given.target:
            raise InputError(
                f"The model forecasts {trained.target!r}, not {given.target!r}. Set data.target."
            )
        for kind in ("numeric", "categorical"):
            if lacking := [name for name in getattr(trained, kind) if name not in getattr(given, kind)]:
                raise InputError(f"The model reads a {kind} column {lacking[0]!r}. Add it to this data.")


def save_model(config: ForecasterConfig, prepared: PreparedTable, weights: Location, out: Location) -> None:
    tensors, _ = read_tensors(weights)
    model = ForecastModel(
        prepared.profile, _source(config.forecaster, prepared.profile, tensors), config.seed
    )
    held_out = cache(prepared.held_out)
    model = dialled(recalibrated(model, config.forecaster, held_out), config.forecaster, held_out)
    write_tensors(out / WEIGHTS, tensors | ({} if model.knots is None else {_KNOTS: model.knots}))
    description = _Description(
        profile=model.profile,
        link=prepared.contents.link,
        seed=model.seed,
        a=model.a,
        group_column=model.group_column,
    )
    MODEL.write_manifest(
        out, {"task": "forecaster", "config": config.plain(), **description.model_dump(mode="json")}
    )


def load_model(folder: Location, settings: ModelConfig, prepared: Location) -> SavedModel:
    """Where `settings` differ from the saved ones in what follows training, that part is done again."""
    manifest = MODEL.read_manifest(folder)
    tensors, _ = read_tensors(folder / WEIGHTS, MODEL)
    knots = tensors.pop(_KNOTS, None)
    try:
        saved = _Description.model_validate(manifest)
        trained = ModelConfig.model_validate(manifest["config"]["forecaster"])
        source = _source(trained, saved.profile, tensors)
    except (ValidationError, KeyError, RuntimeError) as error:
        raise MODEL.damaged(folder, f"its {MANIFEST} does not fit its weights") from error
    model = ForecastModel(saved.profile, source, saved.seed, saved.a, knots, saved.group_column)
    if settings == trained:
        return SavedModel(model, saved.link)

    @cache
    def held_out() -> pa.Table:
        if not PREPARED.is_at(prepared):
            raise InputError(
                f"These settings are fitted on the run's validation rows, and {prepared} is gone. "
                "Only forecaster.a can be changed without them."
            )
        return PreparedTable(prepared).held_out()

    if (settings.recalibration, settings.group) != (trained.recalibration, trained.group):
        model = recalibrated(model, settings, held_out)
    return SavedModel(dialled(model, settings, held_out), saved.link)


def _source(settings: ModelConfig, profile: Profile, tensors: dict[str, torch.Tensor]) -> NetworkSource:
    # Building a network draws its first weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]):
        network = build_network(settings, profile)
    network.load_state_dict(tensors)
    return NetworkSource(network, profile)
