"""Builds the network that a config names."""

from lightning_ccf.forecaster.config import ModelConfig
from lightning_ccf.forecaster.network.base import Network
from lightning_ccf.forecaster.network.ensemble import MixtureNetwork
from lightning_ccf.forecaster.network.events import CountNetwork, OutcomeNetwork, has_small_counts
from lightning_ccf.forecaster.network.paic import PaicNetwork
from lightning_ccf.forecaster.table.profile import Profile
from lightning_ccf.store.migrations.retired import RETIRED_FORECASTERS


def build_network(settings: ModelConfig, profile: Profile) -> Network:
    if not settings.is_ensemble:
        network = RETIRED_FORECASTERS.load(settings.network) if settings.network else PaicNetwork
        return network(profile, settings.width, settings.depth, settings.dropout)
    if profile.target.yes_or_no:
        return OutcomeNetwork(profile, settings)
    return (CountNetwork if profile.exposures and has_small_counts(profile) else MixtureNetwork)(
        profile, settings
    )
