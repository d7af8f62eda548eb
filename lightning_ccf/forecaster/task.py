"""The forecaster as a Task. Each method imports what it needs, so that building one loads no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.findings import Finding
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Curves, Engine, Evaluation, InputSummary, Split, Stage, StageWeights
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.store.run_folder import RunFolder

if TYPE_CHECKING:
    from lightning_ccf.core.features import RatingFeatures
    from lightning_ccf.forecaster.serving.predictor import Forecaster
    from lightning_ccf.forecaster.table.inputs import TableInput


class ForecasterTask:
    def __init__(self, config: ForecasterConfig, rating_features: Callable[[str], "RatingFeatures"]) -> None:
        self.config = config
        self._rating_features = rating_features

    @cached_property
    def _input(self) -> "TableInput":
        return self._opened()

    def _opened(self) -> "TableInput":
        from lightning_ccf.forecaster.table.inputs import open_input

        return open_input(self.config.data, self._rating_features)

    def check_input(self) -> InputSummary:
        # A second check opens the input anew, to see what has changed, and repeats no warning.
        if vars(self).pop("_input", None) is None:
            for line in self.config.forecaster.ignored():
                say(f"Warning: {line}")
        self._input.check_groups(self.config)
        return self._input.summary

    def preparation_settings(self) -> dict[str, Any]:
        return self.config.preparation_settings()

    def prepare(self, out: Location, engine: Engine) -> None:
        from lightning_ccf.forecaster.table.prepare import write_prepared

        write_prepared(self._input, self.config, out, engine)

    def stages(self, prepared: Location) -> Sequence[Stage]:
        from lightning_ccf.forecaster.stage import ForecasterStage
        from lightning_ccf.forecaster.table.prepared import PreparedTable

        stage = ForecasterStage(self.config, PreparedTable(prepared).shaped_for(self.config))
        stage.check()
        return [stage]

    def catch_up_stages(self, stages: Sequence[Stage]) -> Sequence[Stage]:
        """The refit starts afresh, since the rows that it adds can bring new categories and ranges."""
        from lightning_ccf.forecaster.stage import ForecasterStage

        [tested] = stages
        assert isinstance(tested, ForecasterStage)
        if not self.config.forecaster.refit or (whole := tested.prepared.for_refit()) is None:
            return []
        stage = ForecasterStage(self.config, whole.shaped_for(self.config), is_refit=True)
        stage.check()
        return [stage]

    def save(
        self, prepared: Location, weights: StageWeights, out: Location, engine: Engine, whole: bool = True
    ) -> None:
        from lightning_ccf.forecaster.serving.saving import BEFORE_TEST, save_model
        from lightning_ccf.forecaster.table.prepared import PreparedTable

        table, (tested, *refit) = PreparedTable(prepared).shaped_for(self.config), weights.values()
        save_model(self.config, table, tested, out / BEFORE_TEST if refit else out)
        if refit and (every_row := table.for_refit()):
            save_model(self.config, every_row.shaped_for(self.config), refit[0], out, is_refit=True)

    def evaluate(
        self, model: Location, prepared: Location, split: Split, engine: Engine, out: Location | None = None
    ) -> Evaluation:
        from lightning_ccf.forecaster.audit.challengers import OURS
        from lightning_ccf.forecaster.audit.running import needs_cross_fitting, score, score_cross_fitted
        from lightning_ccf.forecaster.audit.subjects import audit_test_rows
        from lightning_ccf.forecaster.serving.saving import load_model, tested_model
        from lightning_ccf.forecaster.table.prepared import PreparedTable

        saved = load_model(tested_model(model), self.config.forecaster, prepared)
        table = PreparedTable(prepared)
        saved.require_fits(table)
        if split == "validation":
            # These rows set the latest level, which would flatter them.
            saved = replace(saved, model=replace(saved.model, recency=None))
            if needs_cross_fitting(saved.model):
                fitting = (self.config.forecaster, self.config.evaluation.groups)
                card = score_cross_fitted(saved.model, table.held_out(), *fitting)
            else:
                card = score(saved.model, table.rows(split), engine)
            return Evaluation(card.metrics(), card.rows, {}, {"a": saved.model.a})
        findings = audit_test_rows(saved.model, table, self.config.evaluation, engine)
        baselines = {name: baseline["metrics"] for name, baseline in findings["baselines"].items()}
        baselines |= {name: own for name, own in findings["challengers"]["scores"].items() if name != OURS}
        return Evaluation(findings["metrics"], findings["rows"], baselines, findings)

    def verdict(self, metrics: Mapping[str, Any]) -> list[str]:
        from lightning_ccf.forecaster.audit.accuracy_section import challengers_in_words

        return [challengers_in_words(metrics["details"]["test"])]

    def report(self, metrics: Mapping[str, Any], curves: Curves) -> str:
        from lightning_ccf.forecaster.report import run_page

        return run_page(self.config, metrics, curves)

    def findings_against(self, run: RunFolder, current: RunFolder | None) -> list[Finding]:
        from lightning_ccf.forecaster.serving.succession import findings

        return list(findings(run, current))

    def load(self, model: Location, prepared: Location) -> "Forecaster":
        from lightning_ccf.forecaster.serving.predictor import Forecaster
        from lightning_ccf.forecaster.serving.saving import load_model

        saved = load_model(model, self.config.forecaster, prepared)
        return Forecaster(saved.model, saved.link, self.config.data.fill_missing, self.config.evaluation)
