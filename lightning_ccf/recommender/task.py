"""The recommender as a Task. Heavy modules are imported by the methods that need them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.findings import Finding
from lightning_ccf.core.progress import say
from lightning_ccf.core.registry import is_custom, require_consent
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Curves, Engine, Evaluation, InputSummary, Split, Stage, StageWeights
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.fields.registry import FIELDS
from lightning_ccf.recommender.saved.model import (
    SavedRecommender,
    held_out_rows_are_new,
    warm_start_of,
)
from lightning_ccf.store.run_folder import RunFolder

if TYPE_CHECKING:
    from lightning_ccf.recommender.ranking.training.groundwork import Counting
    from lightning_ccf.recommender.serving.predictor import Recommender


@dataclass(frozen=True)
class RecommenderTask:
    config: RecommenderConfig
    trust_code: bool = True
    probes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name, registry in self.config.custom_classes().items():
            require_consent(name, self.trust_code)
            registry.load(name)

    @property
    def _data(self) -> LogConfig:
        """The `data.*` keys, with the columns that the user's own event fields need kept."""
        data, kinds = self.config.data, filter(is_custom, self.config.backbone.fields)
        needed = [column for kind in kinds if (column := FIELDS.load(kind).column)]
        return data.model_copy(update={"context": list(dict.fromkeys([*data.context, *needed]))})

    def check_input(self) -> InputSummary:
        from lightning_ccf.data.log.prepare import summarize_input

        return summarize_input(self._data)

    def preparation_settings(self) -> dict[str, Any]:
        from lightning_ccf.data.log.prepare import preparation_settings

        return preparation_settings(self._data, self.config.seed)

    def prepare(self, out: Location, engine: Engine) -> None:
        from lightning_ccf.data.log.prepare import prepare_log

        prepare_log(self._data, self.config.seed, out, engine)

    def stages(self, prepared: Location) -> Sequence[Stage]:
        from lightning_ccf.data.simulator.truth import Truth
        from lightning_ccf.recommender.stages import check_randomized, stages_of

        # These would otherwise come to light in a worker, or only after training.
        log = PreparedLog.open(prepared)
        config = self._settled(log)
        if config.train.warm_start and not held_out_rows_are_new(config, log):
            say(
                "Warning: the model of train.warm_start may have been trained on rows that are held out "
                "here, which makes the scores too high. Split both logs by time to rule that out."
            )
        if self.config.data.truth_path:
            Truth.open(self.config.data.truth_path)
        if config.ranker.name == "trending" and not log.has_time:
            raise InputError("ranker.name=trending needs a log with times. Name their column with data.time.")
        if config.ranker.name == "repeat" and config.evaluation.excludes_seen:
            raise InputError(
                "ranker.name=repeat ranks a user's own items. Set evaluation.exclude_seen=false."
            )
        if log.randomized:
            check_randomized(config, log)
        if self.config.evaluation.exclude_seen is None and not config.evaluation.exclude_seen:
            say(
                "Users come back to items in this log, so seen items are ranked too. "
                "Set evaluation.exclude_seen=true to recommend only new ones.",
                once=f"repeats in {prepared}",
            )
        return stages_of(config, log)

    def catch_up_stages(self, stages: Sequence[Any]) -> Sequence[Stage]:
        from lightning_ccf.recommender.network.catch_up import catch_ups_of

        return catch_ups_of(stages)

    def groundwork(self, prepared: Location) -> "Counting | None":
        from lightning_ccf.recommender.evaluation.horizon import Horizon
        from lightning_ccf.recommender.network.catch_up import model_ends
        from lightning_ccf.recommender.ranking.training.groundwork import Counting
        from lightning_ccf.recommender.stages import learns_to_rank

        if not self.config.ranker.signals:
            return None
        log = PreparedLog.open(prepared)
        config = self._settled(log)
        learns = learns_to_rank(config)
        inherited = warm_start_of(config).folder if config.train.warm_start else None
        return Counting(config, log, Horizon.of(config, log), model_ends(config, log), learns, inherited)

    def save(
        self, prepared: Location, weights: StageWeights, out: Location, engine: Engine, whole: bool = True
    ) -> None:
        # Saving fits the blend and the trees, which is no work for the driver.
        list(engine.map(partial(self._save, prepared, weights, whole), [out], "Saving"))

    def _save(self, prepared: Location, weights: StageWeights, is_whole: bool, out: Location) -> None:
        from lightning_ccf.recommender.network.catch_up import catch_ups_of
        from lightning_ccf.recommender.ranking.training.made import COUNTING
        from lightning_ccf.recommender.saved.writing import save_run
        from lightning_ccf.recommender.stages import stages_of

        log = PreparedLog.open(prepared)
        stages = stages_of(self._settled(log), log)
        later = catch_ups_of(stages) if is_whole else []
        is_trial = not is_whole and bool(self.config.train.catch_up_epochs)
        save_run(
            self.groundwork(prepared) if COUNTING in weights else None, stages, later, is_trial, weights, out
        )

    def evaluate(
        self, model: Location, prepared: Location, split: Split, engine: Engine, out: Location | None = None
    ) -> Evaluation:
        from lightning_ccf.recommender.evaluation.evaluator import evaluate_split

        log, saved = PreparedLog.open(prepared), SavedRecommender.open(model)
        # No model has trained on a separate test log.
        unaware = saved if split == "test" and log.randomized_test else saved.before(split)
        return evaluate_split(self._for_scoring(log), unaware.folder, log, split, engine, out, self.probes)

    def verdict(self, metrics: Mapping[str, Any]) -> list[str]:
        from lightning_ccf.recommender.report.verdict import verdict

        return verdict(self.config, metrics)

    def report(self, metrics: Mapping[str, Any], curves: Curves) -> str:
        from lightning_ccf.recommender.report.page import render_report

        return render_report(self.config, metrics, curves)

    def load(self, model: Location, prepared: Location) -> "Recommender":
        from lightning_ccf.recommender.serving.predictor import Recommender

        return Recommender(model, prepared, self.config).pinned()

    def findings_against(self, run: RunFolder, current: RunFolder | None) -> list[Finding]:
        from lightning_ccf.recommender.serving.succession import findings

        return findings(run, current)

    def _settled(self, log: PreparedLog) -> RecommenderConfig:
        """The config with the sizes and `evaluation.exclude_seen` decided, as the saved model holds it."""
        from lightning_ccf.recommender.network.sizes import with_sizes

        return with_sizes(self._for_scoring(log), log)

    def _for_scoring(self, log: PreparedLog) -> RecommenderConfig:
        from lightning_ccf.recommender.signals.repeats import LEAST_REPEAT_SHARE, repeat_share

        if self.config.evaluation.exclude_seen is not None:
            return self.config
        evaluation = self.config.evaluation.model_copy(
            update={"exclude_seen": repeat_share(log) < LEAST_REPEAT_SHARE}
        )
        return self.config.model_copy(update={"evaluation": evaluation})
