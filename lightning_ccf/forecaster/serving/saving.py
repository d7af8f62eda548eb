"""The saved model: a manifest with the profile, the repair's groups and `a`, and one tensor file."""

from dataclasses import dataclass, replace

import torch
from pydantic import ValidationError
from torch import Tensor

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.calibrating import dialled, settled
from lightning_ccf.forecaster.config import REPAIR_KEYS, ForecasterConfig, ModelConfig
from lightning_ccf.forecaster.distributions.support import support_of
from lightning_ccf.forecaster.given import GivenForecasts
from lightning_ccf.forecaster.model import ForecastModel, NetworkSource
from lightning_ccf.forecaster.network.building import build_network
from lightning_ccf.forecaster.repair.correction import Balance, BalancePlan, Repair, RepairPlan
from lightning_ccf.forecaster.repair.recency import Recency
from lightning_ccf.forecaster.table.prepared import Link, PreparedTable
from lightning_ccf.forecaster.table.profile import Profile, Stored
from lightning_ccf.store.formats import MANIFEST, MODEL, PREPARED
from lightning_ccf.store.tensor_file import read_tensors, write_tensors

WEIGHTS = "weights.safetensors"
BEFORE_TEST = "before-test"
_KNOTS, _FOREST, _REPAIR_KNOTS = "recalibration.knots", "repair.forest", "repair.knots"
_BALANCE_FOREST = "balance.forest"


class _Description(Stored):
    profile: Profile
    link: Link | None
    seed: int
    a: float | None
    group_column: str | None
    repair: RepairPlan | None = None
    central_spread: float | None = None
    recency: Recency | None = None
    balance: BalancePlan | None = None
    # In place of a network: the columns that hold another model's forecasts.
    given: GivenForecasts | None = None
    # A refit has learned the test rows. The model that has not lies in its folder, as `BEFORE_TEST`.
    is_refit: bool = False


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
        if trained.outcomes != given.outcomes:
            raise InputError(f"The model's words for no and yes are {trained.outcomes}. Set data.positive.")
        for kind in ("numeric", "categorical"):
            if lacking := [name for name in getattr(trained, kind) if name not in getattr(given, kind)]:
                remedy = ", and list it in data.categorical" * (kind == "categorical")
                raise InputError(
                    f"The model reads a {kind} column {lacking[0]!r}. Add it to this data{remedy}."
                )


def save_model(
    config: ForecasterConfig,
    prepared: PreparedTable,
    source: Location | GivenForecasts,
    out: Location,
    is_refit: bool = False,
) -> None:
    """Fit what follows training, and write it all. `source` is a file of weights, or given forecasts."""
    given = source if isinstance(source, GivenForecasts) else None
    tensors = read_tensors(source)[0] if isinstance(source, Location) else {}
    model = _bare_model(config.forecaster, prepared.profile, given or tensors, config.seed)
    model = settled(model, config.forecaster, prepared, config.evaluation.groups)
    repair = model.repair
    fitted = {_KNOTS: model.knots, _FOREST: repair and repair.forest, _REPAIR_KNOTS: repair and repair.knots}
    tensors = tensors | ({_BALANCE_FOREST: model.balance.forest} if model.balance else {})
    write_tensors(
        out / WEIGHTS, tensors | {n: value for n, value in fitted.items() if isinstance(value, Tensor)}
    )
    description = _Description(
        profile=model.profile,
        link=prepared.contents.link,
        seed=model.seed,
        a=model.a,
        group_column=model.group_column,
        repair=repair and repair.plan,
        central_spread=model.central_spread,
        recency=model.recency,
        balance=model.balance and model.balance.plan,
        given=given,
        is_refit=is_refit,
    )
    MODEL.write_manifest(
        out, {"task": "forecaster", "config": config.plain(), **description.model_dump(mode="json")}
    )


def copy_as_tested(served: Location, out: Location) -> None:
    """An update's test rows are new to the model that was served before it."""
    manifest = {key: value for key, value in MODEL.read_manifest(served).items() if key != "version"}
    (served / WEIGHTS).copy_to(out / WEIGHTS, may_link=True)
    MODEL.write_manifest(out, manifest | {"is_refit": False})


def tested_model(folder: Location) -> Location:
    """The saved model to score a run's own held-out rows with: one that has not learned them."""
    if not MODEL.read_manifest(folder).get("is_refit"):
        return folder
    if not (folder / BEFORE_TEST / MANIFEST).exists():
        raise InputError(
            f"{folder / BEFORE_TEST} is gone, and the served model has learned the test rows. "
            "Audit it on new labelled rows, with `lccf audit RUN --input FILE`."
        )
    return folder / BEFORE_TEST


def rows_of(folder: Location, prepared: Location) -> PreparedTable | None:
    """The prepared rows, split as the saved model learned them. None if they are gone."""
    if not PREPARED.is_at(prepared):
        return None
    table = PreparedTable(prepared)
    return (MODEL.read_manifest(folder).get("is_refit") and table.for_refit()) or table


def load_model(folder: Location, settings: ModelConfig, prepared: Location) -> SavedModel:
    """Where `settings` differ from the saved ones in what follows training, that part is done again."""
    manifest = MODEL.read_manifest(folder)
    tensors, _ = read_tensors(folder / WEIGHTS, MODEL)
    try:
        saved = _Description.model_validate(manifest)
        trained = ModelConfig.model_validate(manifest["config"]["forecaster"])
        audited = manifest["config"]["evaluation"]["groups"]
        knots = tensors.pop(_KNOTS, None)
        shape = tensors.pop(_REPAIR_KNOTS, None)
        repair = Repair(saved.repair, tensors.pop(_FOREST), shape) if saved.repair else None
        balance = Balance(saved.balance, tensors.pop(_BALANCE_FOREST)) if saved.balance else None
        model = _bare_model(trained, saved.profile, saved.given or tensors, saved.seed)
    except (ValidationError, KeyError, RuntimeError) as error:
        raise MODEL.damaged(folder, f"its {MANIFEST} does not fit its weights") from error
    model = replace(
        model,
        a=saved.a,
        repair=repair,
        knots=knots,
        group_column=saved.group_column,
        central_spread=saved.central_spread,
        recency=saved.recency,
        balance=balance,
    )
    if settings == trained:
        return SavedModel(model, saved.link)

    def rows() -> PreparedTable:
        if (table := rows_of(folder, prepared)) is None:
            raise InputError(
                f"These settings are fitted on the run's validation rows, and {prepared} is gone. "
                "Only forecaster.a can be changed without them."
            )
        return table

    if any(
        getattr(settings, key) != getattr(trained, key) for key in ("recalibration", "group", *REPAIR_KEYS)
    ):
        return SavedModel(settled(model, settings, rows(), audited), saved.link)
    return SavedModel(dialled(model, settings, lambda: rows().held_out()), saved.link)


def _bare_model(
    settings: ModelConfig, profile: Profile, source: GivenForecasts | dict[str, Tensor], seed: int
) -> ForecastModel:
    if isinstance(source, GivenForecasts):
        return source.model(profile, seed)
    # Building a network draws its first weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]):
        network = build_network(settings, profile)
    network.load_state_dict(source)
    support = support_of(profile.target, with_atoms=settings.is_ensemble)
    return ForecastModel(profile, NetworkSource(network), support, seed)
