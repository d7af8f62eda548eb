"""The deviance of means: Poisson's for counts, Tweedie's for losses, and otherwise the squared error."""

from torch import Tensor
from torch.special import xlogy

from lightning_ccf.forecaster.table.profile import MANY_ZEROS, Profile

DEVIANCES = {0.0: "squared error", 1.0: "Poisson deviance", 1.5: "Tweedie deviance"}
_LEAST_MEAN = 1e-12


def deviance_power(profile: Profile) -> float:
    """The power of the mean by which such a target's variance usually grows."""
    values = profile.target.values
    if values.quantiles[0] < 0 or not (profile.columns.exposure or values.quantile(MANY_ZEROS) == 0):
        return 0.0
    return 1.0 if profile.target.is_count else 1.5


def deviance(y: Tensor, mean: Tensor, power: float, exposure: Tensor) -> Tensor:
    """Each row's. That of Tweedie is of the target for each unit of exposure, weighted by the exposure."""
    if not power:
        return (y - mean).square()
    y, mean = y.clamp(min=0), mean.clamp(min=_LEAST_MEAN)
    if power == 1:
        return 2 * (xlogy(y, y / mean) - y + mean)
    return 4 * exposure.sqrt() * (y.sqrt() - mean.sqrt()).square() / mean.sqrt()


def usual_variance(mean: Tensor, power: float, exposure: Tensor) -> Tensor:
    """The variance that the deviance assumes, up to a factor."""
    return mean.abs() ** power * exposure.clamp(min=1e-300) ** (1 - power)
