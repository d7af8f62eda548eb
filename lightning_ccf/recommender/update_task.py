"""The task of `lccf update`: merge new events into a run's prepared log, and catch its model up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from lightning_ccf.core.config_loading import with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Evaluation, InputSummary, Split, Stage, StageWeights
from lightning_ccf.data.log.config import SIDE_FILES
from lightning_ccf.data.log.prepared import TEST, VALIDATION, PreparedLog
from lightning_ccf.recommender.config import RecommenderTrainConfig
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.task import RecommenderTask
from lightning_ccf.store.run_folder import RunFolder

if TYPE_CHECKING:
    from lightning_ccf.recommender.network.catch_up import CatchUpStage
    from lightning_ccf.recommender.ranking.training.groundwork import Counting

_UPDATES_POOLED = 7
# The ranker is trained anew once the log has grown by this share, so its cost follows the new events.
_GROWTH_FOR_A_NEW_RANKER = 0.1


def fingerprint_of(run: RunFolder) -> str:
    return SavedRecommender.open(run.model).fingerprint


def settings_after(run: RunFolder) -> dict[str, Any]:
    """The run's config, with what its own data had decided written out."""
    from lightning_ccf.recommender.network.plan import candidates_of

    saved = SavedRecommender.open(run.model)
    config, log = saved.config, PreparedLog.open(run.prepared)
    # A run on data that was prepared beforehand need not say again what a like is.
    shaping = {key: value for key, value in log.manifest["settings"].items() if key.startswith("data.")}
    changes = {
        **{key: value for key, value in shaping.items() if key.removeprefix("data.") not in SIDE_FILES},
        **dict.fromkeys(("data.dataset", "data.test_path", "train.warm_start")),
        # One day's dates may not show their order.
        "data.day_first": log.manifest["day_first"],
        "data.time_zone": (log.manifest["times"] or {}).get("zone", shaping["data.time_zone"]),
        # A check that was waived for one day's events holds again for the next.
        **dict.fromkeys(("data.check_ids", "evaluation.check_served"), True),
        "loss.name": saved.manifest["loss"],
        "evaluation.candidates": candidates_of(config, log),
        "train.catch_up_epochs": config.train.catch_up_epochs or RecommenderTrainConfig().catch_up_epochs,
    }
    # How a model was trained says nothing of the machines that now update it.
    return with_overrides(config.plain() | {"scaling": {}}, changes)


@dataclass(frozen=True)
class UpdateTask(RecommenderTask):
    earlier: RunFolder = field(kw_only=True)
    # Probes describe the method, which an update does not change, and they take longer than its scores.
    probes: ClassVar[bool] = False

    @property
    def served(self) -> SavedRecommender:
        return SavedRecommender.open(self.earlier.model)

    def check_input(self) -> InputSummary:
        from lightning_ccf.data.log.merging import checked_inputs

        if not self.config.train.catch_up_epochs:
            raise InputError("train.catch_up_epochs is 0, so nothing would be learned. Give it 1 or more.")
        old = PreparedLog.open(self.earlier.prepared)
        return checked_inputs(self._data, old).summary()

    def prepare(self, out: Location, engine: Engine) -> None:
        from lightning_ccf.data.log.merging import merge_log

        old, through = PreparedLog.open(self.earlier.prepared), self.served.manifest["through"]
        merge_log(self._data, self.config.seed, old, through, out, engine)

    def stages(self, prepared: Location) -> Sequence[Stage]:
        return self._catch_ups(prepared)

    def catch_up_stages(self, stages: Sequence[Any]) -> Sequence[Stage]:
        return []

    def groundwork(self, prepared: Location) -> "Counting | None":
        """A ranker that is trained anew has the same horizon. A model without one gets none."""
        from lightning_ccf.recommender.evaluation.horizon import Horizon
        from lightning_ccf.recommender.ranking.training.groundwork import Counting

        log, served = PreparedLog.open(prepared), self.served
        if "signals" not in served.manifest:
            return None
        horizon = Horizon.of(self.config, log)
        if served.learned:
            horizon = replace(horizon, window=served.learned["window"])
        keeps = self._keeps_ranker(log)
        return Counting(self.config, log, horizon, (TEST,), bool(served.learned), served.folder, True, keeps)

    def _keeps_ranker(self, log: PreparedLog) -> bool:
        """Its features are shares, which mean the same a few days later."""
        about, old = self.served.learned, PreparedLog.open(self.earlier.prepared).manifest
        if not about or not about["is_trained"] or about["repeats"] == self.config.evaluation.excludes_seen:
            return False
        if bool(old["item_features"]) != bool(log.manifest["item_features"]):
            return False
        learned = about.get("events", old["rows"])
        return bool(abs(log.manifest["rows"] - learned) < _GROWTH_FOR_A_NEW_RANKER * learned)

    def _save(self, prepared: Location, weights: StageWeights, is_whole: bool, out: Location) -> None:
        from lightning_ccf.recommender.saved.writing import save_update

        save_update(self.groundwork(prepared), self.served, self._catch_ups(prepared)[-1], weights, out)

    def evaluate(
        self, model: Location, prepared: Location, split: Split, engine: Engine, out: Location | None = None
    ) -> Evaluation:
        """In the test's `details`, `recent_leads` and `traffic` are of this update and those before it."""
        from lightning_ccf.recommender.evaluation.traffic import Traffic

        scored = super().evaluate(model, prepared, split, engine, out)
        if split == "test":
            before = self.earlier.metrics()["details"]["test"] if self.earlier.metrics_file.exists() else {}
            is_same = before.get("ranker") == scored.details.get("ranker", before.get("ranker"))
            scored.details.setdefault("ranker", before.get("ranker"))
            recent = [*before.get("recent_leads", []) * is_same, *filter(None, [scored.details.get("leads")])]
            scored.details["recent_leads"] = recent[-_UPDATES_POOLED:]
            if is_same and "traffic" in before:
                pooled = Traffic.restored(before["traffic"])
                if "traffic" in scored.details:
                    pooled.merge(Traffic.restored(scored.details["traffic"]))
                scored.details["traffic"] = pooled.details()
        return scored

    def _catch_ups(self, prepared: Location) -> list["CatchUpStage"]:
        """The old log's rows that the model never trained on, if there are any, and then the new ones."""
        from lightning_ccf.recommender.network.batching.training_data import TrainingData
        from lightning_ccf.recommender.network.catch_up import CatchUpStage, Served
        from lightning_ccf.recommender.network.fields.field_set import FieldSet
        from lightning_ccf.recommender.network.plan import Plan

        log, served = PreparedLog.open(prepared), self.served
        plan = replace(Plan.of(self.config, log), fields=FieldSet(served.manifest["fields"]))
        names = {VALIDATION: "with-held-out"} if log.manifest["splits"]["validation"]["events"] else {}
        stages: list[CatchUpStage] = []
        for through, name in (names | {TEST: "with-new-events"}).items():
            data = TrainingData.of(self.config, log, plan.fields, served.folder, through)
            origin = stages[-1] if stages else Served(served.folder)
            stages.append(CatchUpStage(name, data, plan, origin, self.config.train.catch_up_epochs))
        return stages
