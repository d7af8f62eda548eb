"""What a promotion's checks find."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

# A gate that runs every night should refuse a sound model about once a year at most.
_DEVIATIONS = 2.8
LEAST_CASES = 20


@dataclass(frozen=True)
class Finding:
    text: str
    refuses: bool = False
    # The run is as the current model, whose way back it must not push out.
    is_repeat: bool = False


def against_current(
    measure: str, cases: str, own: NDArray[Any], current: NDArray[Any], sign: int, allowance: float
) -> Finding:
    """Compare a run with the current model, on independent cases that both were scored on.

    Args:
        cases: What those are, in the plural.
        sign: 1 where a higher score is better, and -1 where a lower one is.
        allowance: The share by which the run may be worse, where the cases favour the current model.
    """
    if len(own) < LEAST_CASES:
        return Finding(f"There are {len(own)} {cases}, too few to compare the two on.")
    gains = sign * (own - current)
    reach = _DEVIATIONS * gains.std(ddof=1) / math.sqrt(len(gains))
    is_worse = not gains.mean() + reach >= -allowance * abs(current.mean())
    return Finding(
        f"On {len(own):,} {cases}, the run's {measure} is {own.mean():.4g} and the current model's "
        f"{current.mean():.4g}. The run is {'' if is_worse else 'not '}worse beyond chance."
        + f" These cases favour the current model, so the run may be {allowance:.0%} behind."
        * bool(allowance >= 0.005),
        is_worse,
    )
