"""Builds the network that a config names."""

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.network.ensemble import MixtureNetwork, OutcomeNetwork
from lightning_ccf.forecaster.network.paic import PaicNetwork
from lightning_ccf.forecaster.table.profile import Profile
from lightning_ccf.store.migrations.retired import RETIRED_FORECASTERS


def build_network(settings: ModelConfig, profile: Profile) -> Network:
    size = (settings.width, settings.depth, settings.dropout)
    if settings.is_ensemble:
        ensemble = OutcomeNetwork if profile.target.yes_or_no else MixtureNetwork
        return ensemble(profile, settings.members, *size)
    return (RETIRED_FORECASTERS.load(settings.network) if settings.network else PaicNetwork)(profile, *size)
