"""The recommender as a Task. Heavy modules are imported by the methods that need them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.registry import is_custom, require_consent
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Curves, Engine, Evaluation, InputSummary, Split, Stage, StageWeights
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.fields.registry import FIELDS
from lightning_ccf.recommender.saved import (
    SavedRecommender,
    held_out_rows_are_new,
    warm_start_of,
)

if TYPE_CHECKING:
    from lightning_ccf.recommender.serving.predictor import Recommender

_MOST_EVENTS_FOR_KNN = 5_000_000


@dataclass(frozen=True)
class RecommenderTask:
    config: RecommenderConfig
    trust_code: bool = True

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
        from lightning_ccf.recommender.stages import stages_of

        # These would otherwise come to light in a worker, or only after training.
        log = self._log(prepared)
        if self.config.train.warm_start:
            warm_start_of(self.config)
            if not held_out_rows_are_new(self.config, log):
                say(
                    "Warning: the model of train.warm_start may have been trained on rows that are held out "
                    "here, which makes the scores too high. Split both logs by time to rule that out."
                )
        if self.config.data.truth_path:
            Truth.open(self.config.data.truth_path)
        return stages_of(self.config, log)

    def save(self, prepared: Location, weights: StageWeights, out: Location, engine: Engine) -> None:
        from lightning_ccf.recommender.serving.item_ratings import with_rating_sums
        from lightning_ccf.recommender.stages import chosen_stage, stages_of

        log = self._log(prepared)
        stage = chosen_stage(stages_of(self.config, log), weights)
        items = with_rating_sums(stage.data.catalogue, log, engine)
        SavedRecommender.write(out, self.config, stage.plan, items, weights[stage.name])

    def evaluate(
        self, model: Location, prepared: Location, split: Split, engine: Engine, out: Location | None = None
    ) -> Evaluation:
        from lightning_ccf.recommender.evaluation.evaluator import evaluate_split

        return evaluate_split(self.config, model, self._log(prepared), split, engine, out)

    def report(self, metrics: Mapping[str, Any], curves: Curves) -> str:
        from lightning_ccf.recommender.report import render_report

        return render_report(self.config, metrics, curves)

    def load(self, model: Location, prepared: Location) -> "Recommender":
        from lightning_ccf.recommender.serving.predictor import Recommender

        return Recommender(model, prepared, self.config)

    def _log(self, prepared: Location) -> PreparedLog:
        log = PreparedLog.open(prepared)
        if self.config.evaluation.baselines and log.manifest["rows"] > _MOST_EVENTS_FOR_KNN:
            raise InputError(
                f"The kNN baselines hold the log in memory and take up to {_MOST_EVENTS_FOR_KNN:,} events; "
                f"this one has {log.manifest['rows']:,}. Set evaluation.baselines=[]."
            )
        return log
