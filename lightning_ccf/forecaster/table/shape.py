"""What a target looks like beyond its scale: wild values, atoms and bounds."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.table.profile import Limits, Numeric, Shape, Target

Floats = NDArray[np.float64]
Bounds = Literal["auto", "none"] | Limits

# Wild values are few, lie many spreads from the median, and many times as far as the last ordinary one.
_WILD_SHARE, _WILD_SPREADS, _WILD_GAP = 0.05, 30.0, 8.0
_ATOM_SHARE, _ATOM_ROWS, _MOST_ATOMS = 0.005, 10, 16
# An atom has this many times the rows of the values up to three rounding steps away.
_ATOM_HEIGHT, _NEIGHBOURS = 4.0, (-3, -2, -1, 1, 2, 3)


def describe_shape(tame: Floats, target: Target, bounds: Bounds, fences: Limits) -> Shape:
    """`tame` is a sample of the training targets within `fences`, and `bounds` the value of `data.bounds`."""
    stated = bounds if isinstance(bounds, tuple) else (None, None)
    values, counts = np.unique(tame, return_counts=True)
    atoms = () if target.yes_or_no else _atoms(values, counts, target.step)
    rest = tame[~np.isin(tame, atoms)]
    # A network needs a scale even where the atoms leave next to nothing.
    rest = rest if len(np.unique(rest)) > 2 else tame
    known = (None, None) if bounds == "none" else _bounds(values, target, atoms, stated)
    if target.yes_or_no and bounds != "none":
        known = (float(values[0]), float(values[-1]))
    return Shape(
        atoms=atoms,
        atom_shares=tuple(float((tame == atom).mean()) for atom in atoms),
        rest=Numeric.of(rest),
        bounds=known,
        reach=known if bounds == "none" else _reach(float(values[0]), float(values[-1]), known),
        fences=fences,
    )


def find_fences(y: Floats, bounds: Bounds) -> Limits:
    """Targets beyond these are wild. On a side with a stated bound, none is."""
    stated = bounds if isinstance(bounds, tuple) else (None, None)
    values, counts = np.unique(y, return_counts=True)
    # Without a common value, claims that are mostly 0 are measured by those that are not.
    others = y[y != values[counts.argmax()]] if counts.max() > _WILD_SHARE * len(y) else y
    if bounds == "none" or len(np.unique(others)) < 1 / _WILD_SHARE:
        return None, None
    low, centre, high = np.quantile(others, [0.16, 0.5, 0.84]).tolist()
    distances = np.sort(np.abs(values - centre))
    fences: list[float | None] = []
    for side, bound in zip((-1, 1), stated, strict=True):
        ordered = np.sort(side * (others - centre))
        tail = ordered[-int(_WILD_SHARE * len(y)) - 1 :].clip(min=max(high - low, distances[1]) / 2)
        gaps = np.flatnonzero(
            (tail[1:] > _WILD_GAP * tail[:-1]) & (tail[1:] > _WILD_SPREADS * (high - low) / 2)
        )
        found = bound is None and len(gaps)
        fences.append(centre + side * _WILD_GAP * float(tail[gaps[0]]) if found else None)
    return fences[0], fences[1]


def _atoms(values: Floats, counts: NDArray[np.int64], step: float | None) -> tuple[float, ...]:
    found = []
    for place in np.argsort(-counts, kind="stable")[: 4 * _MOST_ATOMS]:
        if counts[place] < max(_ATOM_ROWS, _ATOM_SHARE * counts.sum()):
            break
        if step:
            around = values[place] + step * np.array(_NEIGHBOURS)
            around = around[(around > values[0] - step / 2) & (around < values[-1] + step / 2)]
            near = np.abs(values - values[place]) < (max(_NEIGHBOURS) + 0.5) * step
            if counts[place] * len(around) < _ATOM_HEIGHT * (counts[near].sum() - counts[place]):
                continue
        found.append(float(values[place]))
    return tuple(sorted(found[:_MOST_ATOMS]))


def _bounds(values: Floats, target: Target, atoms: tuple[float, ...], stated: Limits) -> Limits:
    """An end where rows pile up; or else 0 for a target of one sign, and 1 for a share."""
    least, most = float(values[0]), float(values[-1])
    low = least if target.floor == least or least in atoms else 0.0 if least >= 0 else None
    high = most if target.ceiling == most or most in atoms else 0.0 if most <= 0 else None
    if high is None and least >= 0 and 0.5 < most <= 1:
        high = 1.0
    return (low if stated[0] is None else stated[0], high if stated[1] is None else stated[1])


def _reach(least: float, most: float, bounds: Limits) -> tuple[float, float]:
    """Half of the range beyond each end, within the bounds. A target that is never 0 stays clear of it."""
    low, high = least - (most - least) / 2, most + (most - least) / 2
    if least > 0:
        low = max(low, least / 2)
    return (
        low if bounds[0] is None else max(low, bounds[0]),
        high if bounds[1] is None else min(high, bounds[1]),
    )


def require_within(y: Floats, bounds: Bounds, name: str) -> None:
    if isinstance(bounds, tuple) and (outside := y[Shape.outside(y, bounds)]).size:
        raise InputError(
            f"The target column {name!r} holds {outside[0]:g}, which is outside data.bounds. "
            "Mend such rows, or widen data.bounds."
        )
