"""The task of `lccf update` for a forecaster: score its model on new rows, and then learn all rows afresh."""

from collections.abc import Sequence
from typing import Any

from lightning_ccf.core.config_loading import with_overrides
from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine, Stage, StageWeights
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.stage import ForecasterStage
from lightning_ccf.forecaster.table.inputs import TableInput
from lightning_ccf.forecaster.table.merging import merge_table, new_input
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.forecaster.task import ForecasterTask
from lightning_ccf.store.formats import MODEL
from lightning_ccf.store.run_folder import RunFolder


def fingerprint_of(run: RunFolder) -> str:
    return digest(MODEL.read_manifest(run.model))


def settings_after(run: RunFolder) -> dict[str, Any]:
    """The run's config, with the keys that shaped its table."""
    table = PreparedTable(run.prepared)
    if table.profile.columns.carried or table.contents.link:
        verb = "repair" if table.profile.columns.carried else "train forecaster data.recommender=RUN"
        raise InputError(f"{run.root} depends on another model, and is not updated. Run `lccf {verb}` again.")
    shaping = {key: value for key, value in table.identity["settings"].items() if key != "data.test_path"}
    changes = shaping | {"data.dataset": None, "data.test_path": None}
    return with_overrides(run.settings() | {"scaling": {}}, changes)


class ForecasterUpdate(ForecasterTask):
    def __init__(self, config: ForecasterConfig, earlier: RunFolder) -> None:
        self.config, self.earlier = config, earlier

    def _opened(self) -> TableInput:
        return new_input(PreparedTable(self.earlier.prepared), self.config.data)

    def prepare(self, out: Location, engine: Engine) -> None:
        merge_table(PreparedTable(self.earlier.prepared), self._input, self.config, out, engine)

    def stages(self, prepared: Location) -> Sequence[ForecasterStage]:
        table = PreparedTable(prepared)
        stage = ForecasterStage(
            self.config, (table.for_refit() or table).shaped_for(self.config), is_refit=True
        )
        stage.check()
        return [stage]

    def catch_up_stages(self, stages: Sequence[Stage]) -> Sequence[Stage]:
        return []

    def save(
        self, prepared: Location, weights: StageWeights, out: Location, engine: Engine, whole: bool = True
    ) -> None:
        from lightning_ccf.forecaster.serving.saving import BEFORE_TEST, copy_as_tested, save_model

        [stage] = self.stages(prepared)
        copy_as_tested(self.earlier.model, out / BEFORE_TEST)
        save_model(self.config, stage.prepared, weights[stage.name], out, is_refit=True)
