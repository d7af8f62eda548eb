"""The recommender as a Task. Heavy modules are imported by the methods that need them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Curves, Engine, Evaluation, InputSummary, Split, Stage, StageWeights
from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.backbones.registry import backbone_class, is_custom, require_consent
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.plan import Plan
from lightning_ccf.recommender.saved import (
    SavedRecommender,
    catalogue_for_training,
    held_out_rows_are_new,
    warm_start_of,
)

if TYPE_CHECKING:
    from lightning_ccf.recommender.predictor import Recommender

_MOST_EVENTS_FOR_KNN = 5_000_000


@dataclass(frozen=True)
class RecommenderTask:
    config: RecommenderConfig
    trust_code: bool = True

    def __post_init__(self) -> None:
        name = self.config.backbone.name
        require_consent(name, self.trust_code)
        if is_custom(name):
            backbone_class(name)

    def check_input(self) -> InputSummary:
        from lightning_ccf.data.log.prepare import summarize_input

        return summarize_input(self.config.data)

    def preparation_settings(self) -> dict[str, Any]:
        from lightning_ccf.data.log.prepare import preparation_settings

        return preparation_settings(self.config.data, self.config.seed)

    def prepare(self, out: Location, engine: Engine) -> None:
        from lightning_ccf.data.log.prepare import prepare_log

        prepare_log(self.config.data, self.config.seed, out, engine)

    def stages(self, prepared: Location) -> Sequence[Stage]:
        from lightning_ccf.data.simulator.truth import Truth
        from lightning_ccf.recommender.training.stages import stages_of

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
        from lightning_ccf.recommender.item_ratings import with_rating_sums

        log = self._log(prepared)
        items = with_rating_sums(catalogue_for_training(self.config, log), log, engine)
        SavedRecommender.write(
            out, self.config, Plan.of(self.config, log).loss, items, list(weights.values())[-1]
        )

    def evaluate(
        self, model: Location, prepared: Location, split: Split, engine: Engine, out: Location | None = None
    ) -> Evaluation:
        from lightning_ccf.recommender.scoring.evaluation import evaluate_split

        return evaluate_split(self.config, model, self._log(prepared), split, engine, out)

    def report(self, metrics: Mapping[str, Any], curves: Curves) -> str:
        from lightning_ccf.recommender.report import render_report

        return render_report(self.config, metrics, curves)

    def load(self, model: Location, prepared: Location) -> "Recommender":
        from lightning_ccf.recommender.predictor import Recommender

        return Recommender(model, prepared, self.config)

    def _log(self, prepared: Location) -> PreparedLog:
        log = PreparedLog.open(prepared)
        if self.config.evaluation.baselines and log.manifest["rows"] > _MOST_EVENTS_FOR_KNN:
            raise InputError(
                f"The kNN baselines hold the log in memory and take up to {_MOST_EVENTS_FOR_KNN:,} events; "
                f"this one has {log.manifest['rows']:,}. Set evaluation.baselines=[]."
            )
        return log
