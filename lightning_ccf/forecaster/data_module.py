"""A prepared table for a Trainer of the user's own."""

import os

from lightning_ccf.core.data_module import FeedDataModule
from lightning_ccf.core.storage import Location
from lightning_ccf.forecaster.config import ForecasterConfig
from lightning_ccf.forecaster.module import ForecasterModule
from lightning_ccf.forecaster.stage import ForecasterStage
from lightning_ccf.forecaster.table.prepared import PreparedTable


class ForecasterDataModule(FeedDataModule):
    def __init__(self, config: ForecasterConfig, prepared: str | os.PathLike[str]) -> None:
        self._stage = ForecasterStage(config, PreparedTable(Location.of(prepared)))
        super().__init__(self._stage.feed({}), config.train.batch_size, config.seed)

    def module(self) -> ForecasterModule:
        """A new LightningModule of the config's kind, sized for this table."""
        return self._stage.module({})
