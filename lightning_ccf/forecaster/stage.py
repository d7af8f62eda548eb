"""A stage of the forecaster's training: of the model that is tested, or of the refit that is served."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.task import Batch, Goal, StageWeights
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.network.feed import TableFeed
from lightning_ccf.forecaster.table.groups import group_column, monotone_signs
from lightning_ccf.forecaster.table.prepared import PreparedTable
from lightning_ccf.store.migrations.retired import RETIRED_MODULES

if TYPE_CHECKING:
    from lightning_ccf.forecaster.network.base import Network
    from lightning_ccf.forecaster.network.module import ForecasterModule

_STARTING_ROWS = 4096
# With fewer rows than this in a batch that are not on the commonest target, steps shrink in proportion.
_STEADY_OUTCOMES = 8.0
_LEAST_STEPS, _USUAL_BATCH = 12, 256
# A larger table gets larger steps, up to so many rows for each worker, and less patience.
_STEPS_KEPT, _MOST_ROWS = 64, {"cpu": 2048, "cuda": 16_384}
_ROWS_WAITED_FOR, _PATIENCES = 300_000, (3, 10)
# Where most of many rows have one target, as claims do, each says little. Such a table gets smaller steps
# from a smoother start, and more patience for its small gains.
_FAINT_TIED, _FAINT_PACE, _FAINT_PATIENCE = 0.85, 0.3, 6


@dataclass(frozen=True)
class ForecasterStage:
    config: ForecasterConfig
    prepared: PreparedTable
    is_refit: bool = False

    @property
    def goal(self) -> Goal:
        return Goal("loss", "min")

    @property
    def name(self) -> str:
        if self.is_refit:
            return "refit"
        return "paic" if self.config.forecaster.name == "paic" else "base"

    @property
    def settings(self) -> Mapping[str, Any]:
        """Without what is applied after training, so that one base serves every `a`."""
        shared = self.config.results_depend_on()
        return {
            **{section: shared[section] for section in ("seed", "train", "scaling")},
            "data": self.prepared.identity,
            "forecaster": self.config.forecaster.trained_settings(),
        }

    def check(self) -> None:
        """Refuse now what would otherwise fail only after training."""
        from lightning_ccf.forecaster.calibrating import check_recalibration

        for key, name in self.config.named_columns():
            group_column(self.prepared.profile.columns, name, key)
        monotone_signs(self.prepared.profile.columns, self.config.forecaster)
        check_recalibration(self.config.forecaster, self.prepared.rows("validation").count)

    def feed(self, earlier: StageWeights) -> TableFeed:
        settings, shape = self.config.forecaster, self.prepared.profile.target.shape
        if not settings.is_ensemble or shape is None:
            return TableFeed(self.prepared, self.config.seed)
        # Epochs of a step or two would end the patience before anything is learned.
        passes = -(-_LEAST_STEPS * min(self._train.batch_size, _USUAL_BATCH) // self._rows)
        return TableFeed(self.prepared, self.config.seed, shape, passes)

    def module(self, earlier: StageWeights) -> "ForecasterModule":
        import torch

        from lightning_ccf.forecaster.network import module
        from lightning_ccf.forecaster.network.building import build_network
        from lightning_ccf.forecaster.network.ensemble import MixtureNetwork
        from lightning_ccf.forecaster.network.events import EventNetwork, OutcomeNetwork
        from lightning_ccf.forecaster.network.packed import PackedNetwork

        settings, target = self.config.forecaster, self.prepared.profile.target
        network = build_network(settings, self.prepared.profile)
        if settings.name == "paic":
            return module.PaicModule(network, self._train, target, settings.alpha)
        if isinstance(network, PackedNetwork) and self._is_faint:
            network.embedding.start_smooth()
        rows = self.feed(earlier).shard("train", 0)
        if isinstance(network, OutcomeNetwork):
            network.start_at_base_rate(torch.from_numpy(rows["y"]), torch.from_numpy(rows["weight"]))
        if isinstance(network, EventNetwork):
            return module.OutcomeModule(network, self._paced(), target)
        self._start(network, rows)
        if isinstance(network, MixtureNetwork):
            return module.MixtureModule(network, self._paced(), target)
        return RETIRED_MODULES.load(str(settings.network))(network, self._train, target)

    @property
    def _rows(self) -> int:
        return self.prepared.rows("train").count

    @property
    def _is_faint(self) -> bool:
        return self.prepared.profile.target.tied >= _FAINT_TIED and self._rows >= _STEPS_KEPT * _USUAL_BATCH

    @property
    def _train(self) -> TrainConfig:
        """The `train.*` keys, with those that are unset sized from the table."""
        train, scaling, (least, most) = self.config.train, self.config.scaling, _PATIENCES
        largest = _MOST_ROWS["cuda" if scaling.use_gpu else "cpu"] * scaling.max_workers
        rows = max(min(self._rows // _STEPS_KEPT, largest), _USUAL_BATCH, scaling.max_workers)
        patience = max(
            min(round(_ROWS_WAITED_FOR / self._rows), most), _FAINT_PATIENCE if self._is_faint else least
        )
        return train.model_copy(
            update={"batch_size": train.batch_size or rows, "patience": train.patience or patience}
        )

    def _paced(self) -> TrainConfig:
        """Adam takes full steps even where batches hold no rare outcome, and would drive its chance to 0."""
        train = self._train
        in_a_batch = (1 - self.prepared.profile.target.tied) * train.batch_size
        pace = min(_FAINT_PACE if self._is_faint else 1.0, in_a_batch / _STEADY_OUTCOMES)
        return train.model_copy(update={"learning_rate": pace * train.learning_rate})

    def _start(self, network: "Network", rows: Batch) -> None:
        import numpy as np
        import torch

        from lightning_ccf.forecaster.network.losses import jittered

        draws, usable = np.random.default_rng(self.config.seed), (rows["weight"] > 0) & ~rows["far"]
        if self.config.forecaster.is_ensemble and (usable & (rows["atom"] == 0)).any():
            usable &= rows["atom"] == 0
        chosen = np.flatnonzero(usable)[draws.permutation(usable.sum())[:_STARTING_ROWS]]
        ties = torch.from_numpy(draws.random(len(chosen), np.float32))
        step = (self.prepared.profile.target.step or 0) / network.units.scale
        y = jittered(torch.from_numpy(rows["y"][chosen]), step, ties)
        network.start_from(
            torch.from_numpy(rows["numbers"][chosen]), torch.from_numpy(rows["codes"][chosen]), y
        )
