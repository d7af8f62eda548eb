"""`modules`: a task's LightningModule and DataModule, for a Trainer of your own."""

from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config_loading import ConfigSource, Overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Task
from lightning_ccf.running.opening import Place, with_absolute_paths
from lightning_ccf.runtime.job import BEST_WEIGHTS, FitJob
from lightning_ccf.store.migrations.configs import migrated, stamped, version_of
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.tasks import config_from, load_config, task_for
from lightning_ccf.workflows.prepare import check_input, given_prepared

if TYPE_CHECKING:
    from lightning_ccf.core.data_module import BatchDataModule
    from lightning_ccf.core.module import TaskModule


def modules(
    config: ConfigSource, overrides: Overrides = (), *, base: Place | None = None
) -> tuple["TaskModule", "BatchDataModule"]:
    """The config's last stage, on the prepared data set that `data.path` names.

    A discrete constraint builds on a trained base model: `base` is a run that has one, on the same data.
    """
    return _built(task_for(with_absolute_paths(load_config(config, overrides))), base)


def rebuilt(made_with: dict[str, Any], trust_code: bool) -> "TaskModule":
    """The module of a Lightning checkpoint, before its weights are loaded."""
    settings = migrated(made_with["config"], version_of(made_with["config"]))
    return _built(task_for(config_from(settings), trust_code), made_with["base"])[0]


def _built(task: Task, base: Place | None) -> tuple["TaskModule", "BatchDataModule"]:
    import torch

    from lightning_ccf.core.data_module import BatchDataModule

    prepared = given_prepared(task)
    if prepared is None:
        raise InputError("data.path must be a prepared data set here. Make one with `prepare`.")
    check_input(task)
    *earlier, stage = task.stages(prepared)
    if earlier and base is None:
        raise InputError(
            f"This config builds on the stage `{earlier[0].name}`. Pass a run that has it as `base`."
        )
    job = FitJob(task.config, earlier, RunFolder.open(base).root) if base else None
    weights = {each.name: job.folder(each) / BEST_WEIGHTS for each in earlier} if job else {}
    torch.manual_seed(derive_seed(task.config.seed, "weights"))
    module = stage.module(weights)
    if module.shared_tables():
        raise InputError(
            "Your own Trainer would save only one rank's items. Set train.shard_items=false, or use `train`."
        )
    module.made_with = {
        "config": stamped(task.config.plain()),
        "base": str(Location.of(base)) if base else None,
    }
    return module, BatchDataModule(stage.feed(weights), module.train_config.batch_size, task.config.seed)
