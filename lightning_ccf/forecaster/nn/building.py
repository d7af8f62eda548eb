"""The network that a config names."""

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.nn.base import Network
from lightning_ccf.forecaster.nn.paic import PaicNetwork
from lightning_ccf.forecaster.nn.warped import WarpedNetwork
from lightning_ccf.forecaster.table.profile import Profile


def build_network(settings: ModelConfig, profile: Profile) -> Network:
    kind = PaicNetwork if settings.name == "paic" else WarpedNetwork
    return kind(profile, settings.width, settings.depth, settings.dropout)
