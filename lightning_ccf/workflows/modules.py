"""`modules`: a task's LightningModule and DataModule, for a Trainer of your own."""

from typing import TYPE_CHECKING

from lightning_ccf.artifacts.run_folder import RunFolder
from lightning_ccf.core.config_loading import ConfigSource, Overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.runtime.job import FitJob
from lightning_ccf.tasks import load_config, task_for
from lightning_ccf.workflows.prepare import check_input, given_prepared
from lightning_ccf.workflows.resolve import Place, with_absolute_paths

if TYPE_CHECKING:
    from lightning_ccf.core.data_module import BatchDataModule
    from lightning_ccf.core.module import TaskModule


def modules(
    config: ConfigSource, overrides: Overrides = (), *, base: Place | None = None
) -> tuple["TaskModule", "BatchDataModule"]:
    """The config's last stage, on the prepared data set that `data.path` names.

    A discrete constraint builds on a trained base model: `base` is a run that has one, on the same data.
    """
    import torch

    from lightning_ccf.core.data_module import BatchDataModule

    task = task_for(with_absolute_paths(load_config(config, overrides)))
    prepared = given_prepared(task)
    if prepared is None:
        raise InputError("data.path must be a prepared data set here. Make one with `prepare`.")
    check_input(task)
    *earlier, stage = task.stages(prepared)
    if earlier and base is None:
        raise InputError(
            f"This config builds on the stage `{earlier[0].name}`. Pass a run that has it as `base`."
        )
    weights = FitJob(task.config, earlier, RunFolder.open(base).root).weights() if base else {}
    torch.manual_seed(derive_seed(task.config.seed, "weights"))
    return stage.module(weights), BatchDataModule(
        stage.feed(weights), task.config.train.batch_size, task.config.seed
    )
