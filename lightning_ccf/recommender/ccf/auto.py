"""`constraint.name=auto`: short constrained stages from the base model, and the choice among them."""

from collections.abc import Mapping
from typing import NamedTuple

from lightning_ccf.recommender.ccf.config import ConstraintConfig

# What a candidate's validation adds to its scores: its goal less the base model's, and that mean's error.
GAIN, GAIN_ERROR = "gain_over_base", "gain_error"
# The NDCG@10 that accidental events cost it, and the base model, on the same users.
ACCIDENT_LOSS, BASE_ACCIDENT_LOSS = "accident_loss", "base_accident_loss"


class Candidate(NamedTuple):
    """Its weight is a multiple of `constraint.weight`, and its epochs a share of the base stage's."""

    weight_factor: float
    epoch_share: float

    def constraint(self, config: ConstraintConfig) -> ConstraintConfig:
        # Selection would cost another pass, and changed no result that we could measure.
        keys = {"name": "discrete", "start": "base", "select": False}
        return config.model_copy(update=keys | {"weight": config.weight * self.weight_factor})

    def epochs(self, base_epochs: int) -> int:
        return max(1, round(base_epochs * self.epoch_share))


# From weak to strong. A constrained epoch costs about 1.7 plain ones, so together they add about half.
CANDIDATES = {"mild": Candidate(0.4, 0.1), "strong": Candidate(1.0, 0.2)}


def within_noise(scores: Mapping[str, float]) -> bool:
    """The one-standard-error rule. With too few validation rows to give an error, nothing passes."""
    error = scores[f"validation/{GAIN_ERROR}"]
    return error > 0 and scores[f"validation/{GAIN}"] >= -error


def strongest_within_noise(scores: Mapping[str, Mapping[str, float]]) -> str | None:
    """From each candidate's last row of the curves, the one to keep; None keeps the base model."""
    return next(
        (name for name in reversed(CANDIDATES) if name in scores and within_noise(scores[name])), None
    )
