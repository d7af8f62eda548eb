"""The arms of a comparison: tuned on validation rows, then trained under each seed and scored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from lightning_ccf.core.config import RunConfig, ScalingConfig
from lightning_ccf.core.config_loading import flatten
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Item, Result, Split
from lightning_ccf.recommender.ccf.compare_config import Arm, CompareConfig
from lightning_ccf.runtime.finishing import scores
from lightning_ccf.runtime.job import FitJob, TrainingEngine
from lightning_ccf.runtime.local import LocalEngine
from lightning_ccf.search.tuning.space import Space, changed, is_shipped, load_space
from lightning_ccf.search.tuning.trials import StageCache, engine_within, stage_digests
from lightning_ccf.store.config_files import config_yaml
from lightning_ccf.store.run_folder import RunFolder
from lightning_ccf.tasks import task_for

_SAME_FOR_ALL = ("task", "data", "scaling", "logging", "tune", "compare")
_MAY_DIFFER_IN_SCORING = ("evaluation.do_alpha", "evaluation.do_n", "evaluation.do_rule")
_METRICS = "metrics.json"


@dataclass(frozen=True)
class TunedArm:
    """`chosen` is what its own search and the arms that it builds on have changed."""

    name: str
    config: RunConfig
    control: bool
    chosen: dict[str, Any]
    trials: int
    epochs: int


@dataclass(frozen=True)
class Run:
    arm: str
    config: RunConfig
    folder: Location

    def metrics(self) -> dict[str, Any]:
        return dict((self.folder / _METRICS).read_json())


def checked_space(name: str, arm: Arm, config: RunConfig) -> Space | None:
    """What the arm searches. The arm itself is its first trial, so the space's control is left out."""
    settings = flatten(arm.settings)
    for key in settings:
        section = key.partition(".")[0]
        if section in _SAME_FOR_ALL or (section == "evaluation" and key not in _MAY_DIFFER_IN_SCORING):
            raise InputError(f"The arm {name} sets {key}, which all arms must share. Set it in the config.")
    try:
        own = changed(config, settings)
        fixed = [*settings, *config.tune.fixed]
        # A gain is to be the arm's own, so no standard arm gets a better ranker than its controls.
        if is_shipped(arm.space):
            fixed += [key for key in flatten(config.plain()) if key.startswith("ranker.")]
        space = None if arm.space is None else load_space(arm.space, own, fixed)
    except InputError as error:
        raise InputError(f"In the arm {name}: {error}") from None
    return space and space.model_copy(update={"control": {}})


def planned_arms(
    config: RunConfig, plan: CompareConfig, run: RunFolder
) -> tuple[CompareConfig, dict[str, Space | None]]:
    """The arms, and the space of each. A resumed comparison keeps the standard ones that it began with."""
    stored = run.stored_plan("compare", config, ("compare.arms", "tune.fixed"))
    if stored:
        arms = {name: Arm.model_validate(arm) for name, arm in stored["arms"].items()}
        plan = plan.model_copy(update={"arms": arms})
    spaces = {name: checked_space(name, arm, config) for name, arm in plan.named_arms.items()}
    for name, space in stored["spaces"].items() if stored else ():
        if is_shipped(plan.named_arms[name].space):
            spaces[name] = Space.model_validate(space)
    return plan, spaces


def tune_arms(
    config: RunConfig,
    plan: CompareConfig,
    spaces: Mapping[str, Space | None],
    cache: StageCache,
    folder: Location,
    engine: TrainingEngine,
) -> list[TunedArm]:
    from lightning_ccf.search.tuning.search import Search

    tuned: dict[str, TunedArm] = {}
    for name, arm in plan.named_arms.items():
        settings, space = flatten(arm.settings), spaces[name]
        inherited = tuned[arm.builds_on].chosen if arm.builds_on else {}
        chosen = {key: value for key, value in inherited.items() if key not in settings}
        trials, epochs = 1, 0
        if space is not None and space.keys and plan.trials > 1:
            say(f"Tuning {name}")
            search = Search(
                changed(config, chosen | settings), space, plan.trials, cache, folder / "trials" / name
            )
            search.run(engine)
            chosen |= search.best_first()[0].settings
            trials, epochs = plan.trials, sum(trial.epochs for trial in search.trials.values())
        tuned[name] = TunedArm(name, changed(config, chosen | settings), arm.control, chosen, trials, epochs)
        (folder / f"arms/{name}.yaml").write_bytes(config_yaml(tuned[name].config.plain()))
    return list(tuned.values())


def runs_of(arms: Sequence[TunedArm], seeds: int, folder: Location) -> list[Run]:
    return [
        Run(arm.name, changed(arm.config, {"seed": seed}), folder / f"runs/{arm.name}/seed-{seed}")
        for arm in arms
        for seed in range(arm.config.seed, arm.config.seed + seeds)
    ]


def train_runs(runs: Sequence[Run], cache: StageCache, engine: TrainingEngine) -> None:
    """Runs that start with the same stage wait for the shortest of them, which trains it for all."""
    left = [run for run in runs if not (run.folder / _METRICS).exists()]
    stages = {}
    for run in left:
        (job := cache.job(task_for(run.config), run.folder)).lay_groundwork(engine)
        stages[run.folder] = stage_digests(job)[len(job.groundwork.stages) if job.groundwork else 0 :]
    leaders: dict[str, Run] = {}
    for run in sorted(left, key=lambda run: len(stages[run.folder])):
        leaders.setdefault(stages[run.folder][0], run)
    first = list(leaders.values())
    train, done = partial(_train_and_score, cache), len(runs) - len(left)
    for wave in (first, [run for run in left if run not in first]):
        for run in side_by_side(train, wave, runs[0].config.scaling, engine):
            done += 1
            say(f"Trained and scored {run.arm}, seed {run.config.seed} ({done} of {len(runs)})")


def side_by_side(
    train: Callable[[Item], Result], runs: Sequence[Item], scaling: ScalingConfig, engine: TrainingEngine
) -> Iterator[Result]:
    """Runs of one worker take a GPU each, of all that the cluster has. Larger ones take turns."""
    if isinstance(engine, LocalEngine) or not scaling.fits_one_process:
        yield from map(train, runs)
        return
    from lightning_ccf.runtime.ray.engine import RayEngine

    with closing(RayEngine(scaling, gpus=len(runs))) as wide:
        yield from wide.map(train, runs, "Training", on_device=True)


def _train_and_score(cache: StageCache, run: Run) -> Run:
    task = task_for(run.config)
    validated = cache.job(task, run.folder)
    job = FitJob.of(task, cache.prepared, run.folder, cache.shared)
    splits: dict[Split, Location | None] = {"validation": None, "test": run.folder}
    with engine_within(run.config.scaling) as engine:
        cache.train(task, job, engine, lambda progress: None)
        model = run.folder / "model"
        found = {
            split: task.evaluate(model, cache.prepared, split, engine, out) for split, out in splits.items()
        }
    # The catch-up is the same for every arm, and is no part of its budget.
    epochs = sum(len(result["curve"]) for result in validated.results().values())
    (run.folder / _METRICS).write_json({"task": run.config.task, **scores(found), "epochs": epochs})
    return run
