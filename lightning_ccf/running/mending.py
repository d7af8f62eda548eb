"""Clears the damaged files out of a run, a search or a comparison, so that its command makes them again.

Every step of a run ends by writing a marker: a stage its result.json, a model its manifest, a run its
metrics.json. Mending removes a damaged file and the markers above it, and resuming does the rest.
"""

import re
from collections.abc import Iterator

from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Task
from lightning_ccf.runtime.job import BEST_WEIGHTS, STAGE_RESULT
from lightning_ccf.store.config_files import is_whole_config
from lightning_ccf.store.damage import damaged_files, epochs_logged, is_sound
from lightning_ccf.store.formats import MANIFEST, MODEL
from lightning_ccf.store.run_folder import STAGED_INPUT, RunFolder

_TRIAL = "trial.json"
# These have a check of their own, or are looked at as runs in their turn.
_CHECKED_APART = {"model", "prepared", "checkpoints", "logs", "stages", "trials", "runs", STAGED_INPUT}
# Each call of `tune` or `compare` writes these anew.
_FINDINGS = {"trials.parquet", "comparison.parquet", "verdict.json", "arms"}


def mend(run: RunFolder, task: Task) -> None:
    """Call it on a folder that is locked and claimed. Prepared data is mended where it is prepared."""
    for shelf in (run.root / "stages").children():
        _mend_stage(shelf)
    for inner in _inner_runs(run.root):
        is_lost = _mend_one(inner)
        if is_lost and (inner / _TRIAL).exists():
            _reopen(inner)
        elif is_lost and "/trials/" in _below(run.root, inner) and not (inner / "config.yaml").exists():
            # Nothing tells which settings its checkpoints were trained under.
            inner.delete()
    _mend_one(run.root, is_trained_here=not (run.root / "trials").exists())
    if not run.config_file.exists():
        run.write_config(task.config)


def _inner_runs(root: Location) -> Iterator[Location]:
    """A search's trials/N, and a comparison's trials/ARM/N and runs/ARM/SEED."""
    for entry in (*(root / "trials").children(), *(root / "runs").children()):
        if entry.is_folder():
            below = [each for each in entry.children() if each.name.removeprefix("seed-").isdecimal()]
            yield from below or [entry]


def _mend_one(folder: Location, is_trained_here: bool = False) -> bool:
    """Whether the run in this folder has work to do again."""
    metrics = folder / "metrics.json"
    stages = [stage for stage in (folder / "checkpoints").children() if stage.is_folder()]
    lost = _mend_model(folder / "model", expected=metrics.exists())
    # Users remove a finished run's checkpoints to save space. Only a lost model is worth training anew for.
    has_model = is_trained_here and (folder / "model" / MANIFEST).exists()
    is_pruned = has_model and metrics.exists() and not any((s / STAGE_RESULT).exists() for s in stages)
    lost |= _mend_results(folder, is_pruned)
    for stage in stages:
        lost |= _mend_stage(stage, is_needed=not has_model and (lost or not metrics.exists()))
    _mend_logs(folder)
    if lost:
        metrics.delete()
    return lost


def _mend_stage(folder: Location, is_needed: bool = True) -> bool:
    result, weights = folder / STAGE_RESULT, folder / BEST_WEIGHTS
    if not result.exists():
        # Training reads the newest checkpoint, and says what to do if that is damaged.
        return False
    files = folder.children(recursive=True)
    # A checkpoint may be several files, and is several times the model's size: it is not read through.
    steps = {file: found[0] for file in files if (found := re.search(r"/step-\d+", _below(folder, file)))}
    cut = [file for file in steps if not is_sound(file, checksums=False)]
    for file in cut:
        _tell(file, "Its stage has ended, so that checkpoint is removed")
    for file, step in steps.items():
        if step in (steps[each] for each in cut):
            file.delete()
    damaged = [file for file in files if file not in steps and not is_sound(file)]
    # A groundwork has no curve, and no weights.
    has_weights = bool(damaged) or "curve" in result.read_json()
    damaged += [weights] if is_needed and has_weights and not weights.exists() else []
    for file in damaged:
        _tell(file, "Its stage is trained again if it is needed, from a checkpoint if it has one")
        result.delete()
        file.delete()
    return bool(damaged)


def _mend_model(model: Location, expected: bool) -> bool:
    manifest = model / MANIFEST
    damaged = damaged_files(model, MODEL) if manifest.exists() else [manifest] if expected else []
    for file in damaged:
        _tell(file, "The model is rebuilt from the run's checkpoints")
        manifest.delete()
    return bool(damaged)


def _mend_results(folder: Location, is_pruned: bool) -> bool:
    names, lost = (RunFolder.ENTRIES | {_TRIAL}) - _CHECKED_APART, False
    for entry in (entry for entry in folder.children() if entry.name in names):
        for file in entry.children(recursive=True) if entry.is_folder() else [entry]:
            if is_whole_config(file) if file.name.endswith(".yaml") else is_sound(file):
                continue
            if is_pruned and entry.name not in ("metrics.json", "config.yaml"):
                _tell(file, "The checkpoints are gone. To train anew and make it again, remove metrics.json")
            else:
                _tell(file, "It is made again")
                file.delete()
                lost |= entry.name not in _FINDINGS and not (is_pruned and entry.name == "config.yaml")
    return lost


def _mend_logs(folder: Location) -> None:
    from lightning_ccf.runtime.lightning.curve_logs import CurveLogs

    for logs in (folder / "logs").children():
        result = folder / "checkpoints" / logs.name / STAGE_RESULT
        curve = result.read_json()["curve"] if result.exists() else []
        for file in logs.children() if logs.is_folder() else ():
            is_ours = file.name == "metrics.csv" or file.name.endswith("tfevents.lccf")
            if is_ours and epochs_logged(file) < max(len(curve), 1):
                _tell(file, "It is made again" if curve else "It is removed")
                file.delete()
                CurveLogs(logs, "tfevents" in file.name).write(curve)


def _reopen(trial: Location) -> None:
    from lightning_ccf.search.tuning.trials import STOP, Trial

    record = Trial.read(trial)
    record.status = "open"
    if not any(file.name == STAGE_RESULT for file in (trial / "checkpoints").children(recursive=True)):
        # If it has to train again, it is judged again.
        (trial / STOP).delete()
    record.write(trial)


def _below(folder: Location, file: Location) -> str:
    return file.address.removeprefix(folder.address)


def _tell(file: Location, consequence: str) -> None:
    say(f"Warning: {file} is {'damaged' if file.exists() else 'missing'}. {consequence}.")
