"""The network's size, learning rate and epochs, for the keys that are unset."""

from typing import NamedTuple

from lightning_ccf.data.log.prepared import PreparedLog
from lightning_ccf.recommender.backbones.config import SIZED_BACKBONE, BackboneConfig
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.saved.model import warm_start_of


class Size(NamedTuple):
    dim: int
    dropout: float
    learning_rate: float
    epochs: int


# By the least training events. docs/backbones.md says on which logs each was tried.
_SIZES = {
    10_000_000: Size(128, 0.2, 0.003, 10),
    750_000: Size(128, 0.2, 0.003, 30),
    250_000: Size(128, 0.3, 0.003, 20),
    125_000: Size(128, 0.5, 0.01, 18),
    25_000: Size(64, 0.4, 0.01, 20),
    0: Size(64, 0.4, 0.01, 50),
}
# However large a log is, the network learns its rare items by heart if each has only a few events.
_LARGE_FROM_EVENTS, _FEW_EVENTS_AN_ITEM = 250_000, 20
_OF_OTHER_BACKBONES = Size(64, 0.4, 0.005, 50)
# In a larger catalogue the item table decides a run's memory and a list's cost, so it stays narrow.
_WIDE_UP_TO_ITEMS = 100_000
_TWO_LAYERS_FROM_LENGTH = 10
_LONG_HISTORY, _LONG_HISTORY_FROM_EVENTS = 100, 750_000


def size_of(config: RecommenderConfig, log: PreparedLog) -> Size:
    if config.backbone.name != SIZED_BACKBONE:
        return _OF_OTHER_BACKBONES
    size = next(size for least, size in _SIZES.items() if _events(log) >= least)
    if _events(log) >= _LARGE_FROM_EVENTS and _events(log) < _FEW_EVENTS_AN_ITEM * log.trained_items:
        return size._replace(dropout=0.5, learning_rate=0.005)
    return size


def with_sizes(config: RecommenderConfig, log: PreparedLog) -> RecommenderConfig:
    """The config with the backbone's keys and the learning rate decided."""
    size = size_of(config, log)
    if config.train.warm_start:
        shape: BackboneConfig = warm_start_of(config).config.backbone.filled()
    else:
        shape = _shape(size, log) if config.backbone.name == SIZED_BACKBONE else BackboneConfig()
    backbone = config.backbone.filled(shape.model_copy(update={"dropout": size.dropout}))
    train = config.train.model_copy(
        update={"learning_rate": config.train.learning_rate or size.learning_rate}
    )
    return config.model_copy(
        update={"backbone": config.backbone.model_copy(update=dict(backbone)), "train": train}
    )


def _shape(size: Size, log: PreparedLog) -> BackboneConfig:
    usual, length = BackboneConfig(), _events(log) / log.manifest["splits"]["train"]["users"]
    is_long = length >= _LONG_HISTORY and _events(log) >= _LONG_HISTORY_FROM_EVENTS
    return BackboneConfig(
        dim=size.dim if log.trained_items <= _WIDE_UP_TO_ITEMS else usual.dim,
        layers=2 if length >= _TWO_LAYERS_FROM_LENGTH else 1,
        max_history=_LONG_HISTORY if is_long else usual.max_history,
    )


def _events(log: PreparedLog) -> int:
    return log.manifest["splits"]["train"]["events"]
