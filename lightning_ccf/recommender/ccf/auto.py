"""`constraint.name=auto`: the do-expectation and a constraint are each kept if they lift the served lists."""

from collections.abc import Mapping

from lightning_ccf.recommender.ccf.config import ConstraintConfig

# The stage that goes on from the base model under the constraint.
CANDIDATE = "candidate"
# Validation scores, each with its standard error: the served lists' lead with the do-expectation over those
# without it, and the candidate's lead over the base model.
DO_GAIN, CONSTRAINT_GAIN = ("do_gain", "do_gain_error"), ("constraint_gain", "constraint_gain_error")
# A constrained epoch costs about 1.7 plain ones, and a full rate would undo the base model's averaging.
EPOCH_SHARE, RATE_SHARE = 0.08, 0.3
_STANDARD_ERRORS = 2


def candidate_constraint(config: ConstraintConfig) -> ConstraintConfig:
    # Selection would cost another pass, and changed no result that we could measure.
    return config.model_copy(update={"name": "discrete", "start": "base", "select": False})


def is_beyond_chance(gain: float, error: float) -> bool:
    return gain > _STANDARD_ERRORS * error > 0


def gain_of(scores: Mapping[str, float], names: tuple[str, str]) -> tuple[float, float]:
    """From a row of a stage's curves. What was not measured gains nothing."""
    return scores.get(f"validation/{names[0]}", 0.0), scores.get(f"validation/{names[1]}", 0.0)


def keeps(scores: Mapping[str, float], names: tuple[str, str]) -> bool:
    return is_beyond_chance(*gain_of(scores, names))
