"""Each row's part of the training loss."""

from torch import Tensor

from lightning_ccf.forecaster.distributions.likelihood import pit_and_nll
from lightning_ccf.forecaster.distributions.maps import Map
from lightning_ccf.forecaster.distributions.support import Support

_OUTLIER_NLL = 12.0


def paic_losses(distribution: Map, y: Tensor, r: Tensor, support: Support, tie: Tensor) -> dict[str, Tensor]:
    """The two parts of `(1 - alpha) * |h[x, r](y) - r| + alpha * NLL`, each `[rows]`."""
    pit, nll = pit_and_nll(distribution, y, support, tie)
    return {"paic": (pit - r).abs(), "nll": nll}


def jittered(y: Tensor, step: float | None, tie: Tensor) -> Tensor:
    """Spread rounded targets evenly over what rounds to them, so that spikes on tied values gain nothing."""
    return y + (tie - 0.5) * step if step else y


def softened(nll: Tensor) -> Tensor:
    """The NLL of a standardised target, growing only as its logarithm for gross outliers.

    One such row would otherwise swamp Adam's running moments, and decide alone when training stops.
    """
    return nll.clamp(max=_OUTLIER_NLL) + (nll - _OUTLIER_NLL).clamp(min=0).log1p()
