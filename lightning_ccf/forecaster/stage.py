"""The forecaster's one stage of training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_ccf.core.task import Goal, StageWeights
from lightning_ccf.forecaster.batching.feed import TableFeed
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.table.groups import group_column
from lightning_ccf.forecaster.table.prepared import PreparedTable

if TYPE_CHECKING:
    from lightning_ccf.forecaster.module import ForecasterModule

_STARTING_ROWS = 4096


@dataclass(frozen=True)
class ForecasterStage:
    config: ForecasterConfig
    prepared: PreparedTable

    @property
    def goal(self) -> Goal:
        return Goal("loss", "min")

    @property
    def name(self) -> str:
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
        check_recalibration(self.config.forecaster, self.prepared.rows("validation").count)

    def feed(self, earlier: StageWeights) -> TableFeed:
        return TableFeed(self.prepared, self.config.seed)

    def module(self, earlier: StageWeights) -> "ForecasterModule":
        import numpy as np
        import torch

        from lightning_ccf.forecaster.losses import jittered
        from lightning_ccf.forecaster.module import LikelihoodModule, PaicModule
        from lightning_ccf.forecaster.nn.building import build_network
        from lightning_ccf.forecaster.nn.warped import WarpedNetwork

        settings, target = self.config.forecaster, self.prepared.profile.target
        network = build_network(settings, self.prepared.profile)
        if not isinstance(network, WarpedNetwork):
            return PaicModule(network, self.config.train, target, settings.alpha)
        rows = self.feed(earlier).shard("train", 0)
        draws = np.random.default_rng(self.config.seed)
        chosen = draws.permutation(len(rows["y"]))[:_STARTING_ROWS]
        ties = torch.from_numpy(draws.random(len(chosen), np.float32))
        y = jittered(torch.from_numpy(rows["y"][chosen]), (target.step or 0) / target.values.scale, ties)
        network.start_from(torch.from_numpy(rows["numbers"][chosen]), y)
        return LikelihoodModule(network, self.config.train, target)
