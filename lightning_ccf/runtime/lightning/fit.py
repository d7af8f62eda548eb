"""The only Trainer. Every rank of every engine runs its stages through here."""

import gc
import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from lightning_ccf.core.data_module import BatchDataModule
from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.core.task import Scheduled, Stage, StageWeights, Stream
from lightning_ccf.runtime.job import BEST_WEIGHTS, STAGE_RESULT, FitJob, Observer
from lightning_ccf.runtime.lightning.prefetch import in_threads, prefetching
from lightning_ccf.runtime.lightning.stage_control import EpochListener, StageControl
from lightning_ccf.store.migrations.runs import layouts_in_checkpoint
from lightning_ccf.store.run_folder import RunFolder

# Buffers start equal and stay equal on all ranks, and a large item table is one of them.
DDP_OPTIONS: dict[str, Any] = {"broadcast_buffers": False, "gradient_as_bucket_view": True}
_LARGE_MODEL_BYTES = 2**24


def _one_process() -> dict[str, Any]:
    # A named environment keeps Lightning from taking SLURM's or MPI's variables for its own.
    return {"devices": 1, "plugins": [LightningEnvironment()]}


def fit_stages(
    job: FitJob,
    observer: Observer,
    stream: Callable[[Stage], Stream | None] | None = None,
    cluster: Callable[[], dict[str, Any]] = _one_process,
    on_epoch: EpochListener = lambda stage, scores: None,
) -> None:
    """Run the stages that have no result yet, each from its newest checkpoint.

    `observer` is called on rank 0, and `on_epoch` on every rank.
    """
    steps_found: int | None = 0
    for stage, earlier in job.needed():
        folder = job.folder(stage)
        if not (folder / STAGE_RESULT).exists():
            with _training_process():
                batches = stream(stage) if stream else None
                _fit_stage(job, stage, earlier, observer, on_epoch, batches, cluster(), steps_found)
            steps_found = None
            if (folder / BEST_WEIGHTS).info().size > _LARGE_MODEL_BYTES:
                # The Trainer's reference cycles would keep model and optimiser through the next stage.
                gc.collect()
        elif steps_found is not None and folder.parent != job.shared:
            steps_found += (folder / STAGE_RESULT).read_json()["steps"]


def _fit_stage(
    job: FitJob,
    stage: Stage,
    earlier: StageWeights,
    observer: Observer,
    on_epoch: EpochListener,
    stream: Stream | None,
    cluster: dict[str, Any],
    steps_found: int | None,
) -> None:
    """`steps_found` counts the steps of stages that an earlier launch finished; None past its first stage."""
    config = job.config
    torch.manual_seed(derive_seed(config.seed, "weights"))
    module = stage.module(earlier)
    schedule = stage.schedule(earlier) if isinstance(stage, Scheduled) else None
    control = StageControl(job, stage, module, observer, on_epoch, schedule)
    position, batch_size = control.position, module.train_config.batch_size
    resumed_from_step = 0 if steps_found is None else steps_found + position.total_steps
    trainer = _trainer(config.scaling.use_gpu, control.max_epochs - position.epoch, control, cluster)
    if stream is not None or config.scaling.use_gpu:
        gpu = trainer.strategy.root_device.index if config.scaling.use_gpu else None
        stream = prefetching(stream or in_threads, gpu)
    start = (position.epoch, position.step)
    data = BatchDataModule(
        stage.feed(earlier),
        batch_size,
        config.seed,
        stream or map,
        start,
        control.max_epochs,
    )
    data.trainer = trainer
    if position.step:
        position.layouts = layouts_in_checkpoint(position.layouts, RunFolder(job.out), config, data.sampler)
    position.continue_with(data.sampler)
    data.layouts = list(position.layouts)
    control.data = data
    try:
        trainer.fit(module, datamodule=data)
    except SystemExit:
        # Lightning turns both signals into an exit, SIGTERM into a successful one.
        if trainer.received_sigterm:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise KeyboardInterrupt from None
    finally:
        data.teardown()
        control.writer.close()
    if trainer.is_global_zero:
        control.write_result(resumed_from_step)
    trainer.strategy.barrier()


def _trainer(use_gpu: bool, epochs: int, control: StageControl, cluster: dict[str, Any]) -> pl.Trainer:
    options: dict[str, Any] = {
        "accelerator": "cuda" if use_gpu else "cpu",
        "precision": "bf16-mixed" if use_gpu and _has_bfloat16() else "32-true",
        **cluster,
    }
    trainer = pl.Trainer(
        max_epochs=epochs,
        callbacks=[control],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        limit_val_batches=None if control.validates else 0,
        use_distributed_sampler=False,
        **options,
    )
    # Lightning would broadcast a SIGTERM flag and wait for it at every step. Checkpoints cover that case.
    # It has no public switch. Should the name go, this line does nothing, and DDP steps are a little slower.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _has_bfloat16() -> bool:
    """Cards before Ampere, such as the T4, only emulate it, more slowly than they compute in float32."""
    return torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def _training_process() -> Iterator[None]:
    """Silences Lightning's advice and flushes denormals; then leaves the process as it was found."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    on_interrupt = signal.getsignal(signal.SIGINT)
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    torch.set_flush_denormal(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        torch.set_flush_denormal(False)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if on_interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
