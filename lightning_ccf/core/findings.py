"""What a promotion's checks find."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

# A gate that runs every night should refuse a sound model about once a year at most.
_DEVIATIONS = 2.8
_LEAST_CASES = 20


@dataclass(frozen=True)
class Finding:
    text: str
    refuses: bool = False


def against_current(
    measure: str, cases: str, own: NDArray[Any], current: NDArray[Any], sign: int, allowance: float
) -> Finding:
    """Compare a run with the current model, on independent cases that both were scored on.

    Args:
        sign: 1 where a higher score is better, and -1 where a lower one is.
        allowance: The share by which the run may be worse, because it was scored with older knowledge.
    """
    if len(own) < _LEAST_CASES:
        return Finding(
            f"There are {len(own)} {cases} that neither model has learned, too few to compare them on."
        )
    gains = sign * (own - current)
    reach = _DEVIATIONS * gains.std(ddof=1) / math.sqrt(len(gains))
    is_worse = not gains.mean() + reach >= -allowance * abs(current.mean())
    return Finding(
        f"On {len(own):,} {cases} that neither model has learned, the run's {measure} is {own.mean():.4g} "
        f"and the current model's {current.mean():.4g}, which is {'' if is_worse else 'not '}worse beyond "
        "chance."
        + f" The run was scored with older knowledge, so it may be {allowance:.0%} behind."
        * bool(allowance),
        is_worse,
    )
