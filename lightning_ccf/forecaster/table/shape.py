"""What a target looks like beyond its scale: atoms, bounds, and groups of values far from all others."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.forecaster.table.profile import FarGroup, Limits, Numeric, Shape, Target

Floats = NDArray[np.float64]
Bounds = Literal["auto", "none"] | Limits

# The core is the shortest stretch that holds this share of the rows, and its length is the spread.
_CORE_SHARE = 0.4
# Far values are a minority, lie many spreads from the core, and many times as far as the last other one.
_FAR_SHARE, _FAR_SPREADS, _FAR_GAP = 0.5, 30.0, 8.0
_MOST_FAR_GROUPS, _LEAST_FAR_DEVIATION = 3, 0.01
_COMMON = 0.05
# Values near 0 are far if they are this rare, and the next one is so many times as large.
_NEAR_ZERO_SHARE, _NEAR_ZERO_GAP = 0.02, 3.0
_TAIL_ROWS, _LEAST_INSIDE = 20, 3
_ATOM_SHARE, _ATOM_ROWS, _MOST_ATOMS = 0.005, 10, 16
# An atom has this many times the rows of the values up to three rounding steps away.
_ATOM_HEIGHT, _NEIGHBOURS = 4.0, (-3, -2, -1, 1, 2, 3)


def describe_shape(y: Floats, target: Target, bounds: Bounds, fences: Limits) -> Shape:
    """`y` is a sample of the training targets, and `bounds` the value of `data.bounds`."""
    stated = bounds if isinstance(bounds, tuple) else (None, None)
    near, least, most = y[~Shape.outside(y, fences)], float(y.min()), float(y.max())
    yes_or_no = target.yes_or_no and len(near) == len(y)
    atoms = () if yes_or_no else _atoms(*np.unique(near, return_counts=True), target.step)
    rest = near[~np.isin(near, atoms)]
    # A network needs a scale even where the atoms leave next to nothing.
    rest = rest if len(np.unique(rest)) > 2 else near
    known: Limits = (least, most) if yes_or_no else _bounds(least, most, target, atoms, stated)
    # The dial looks far into the tails, so it is held to half of the range beyond each end.
    reach = _within(least - (most - least) / 2, most + (most - least) / 2, known, least / 2)
    plain_reach = _within(None, None, known, least / 10)
    if bounds == "none":
        known = reach = plain_reach = (None, None)
    shape = Shape(
        atoms=atoms,
        atom_shares=tuple(float((y == atom).mean()) for atom in atoms),
        rest=Numeric.of(rest),
        bounds=known,
        reach=reach,
        plain_reach=plain_reach,
        fences=fences,
        rows=len(y),
    )
    return shape.model_copy(update={"far": _far_groups(shape.squeezed(y), shape.standard_fences)})


def for_any_exposure(shape: Shape, bounds: Bounds) -> Shape:
    """Less exposure can give 0, and more can give more than any training row had."""
    limits = (0.0, bounds[1] if isinstance(bounds, tuple) else None)
    shares = {0.0: 0.0} | dict(zip(shape.atoms, shape.atom_shares, strict=True))
    changes = {"atoms": tuple(shares), "atom_shares": tuple(shares.values())}
    return shape.model_copy(update=changes | dict.fromkeys(("bounds", "reach", "plain_reach"), limits))


def find_fences(y: Floats) -> Limits:
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 3:
        return None, None
    # Without a common value, claims that are mostly 0 are measured by those that are not.
    others = np.sort(y[y != values[counts.argmax()]] if counts.max() > _COMMON * len(y) else y)
    count = int(_CORE_SHARE * len(others))
    widths = others[count:] - others[: len(others) - count]
    centre = float(others[widths.argmin() + count // 2])
    spread = max(widths.min(), np.sort(np.abs(values - centre))[1])
    fences: list[float | None] = []
    for side in (-1, 1):
        tail = np.sort(side * (y - centre))[-int(_FAR_SHARE * len(y)) - 1 :].clip(min=spread)
        gaps = np.flatnonzero((tail[1:] > _FAR_GAP * tail[:-1]) & (tail[1:] > _FAR_SPREADS * spread))
        fences.append(centre + side * _FAR_GAP * float(tail[gaps[0]]) if len(gaps) else None)
    return fences[0], fences[1]


def fence_above_zero(y: Floats) -> float | None:
    """On a log scale, a closed day's few sales are so far off that only a vast spread would reach them."""
    values, counts = np.unique(y, return_counts=True)
    # A value on which rows pile up is an atom, and must stay inside.
    is_rare = (counts.cumsum() < _NEAR_ZERO_SHARE * len(y)) & (_are_piled(counts).cumsum() == 0)
    step = float(np.diff(values).min(initial=np.inf))
    usual = np.quantile(y, min(max(_NEAR_ZERO_SHARE, _TAIL_ROWS / len(y)), 0.5))
    for place in np.flatnonzero(is_rare[:-_LEAST_INSIDE])[::-1]:
        low, high = values[place : place + 2].tolist()
        gap, ends_at_zero = high / max(abs(low), step), low == 0 and counts[:place].sum() <= counts[place]
        # An ordinary tail thins out by degrees, so its gaps are no wider than the stretch that follows them.
        if gap > _NEAR_ZERO_GAP and (ends_at_zero or high * gap**0.5 > usual):
            return float(high / 2)
    return None


def _are_piled(counts: NDArray[np.int64]) -> NDArray[np.bool_]:
    return counts >= max(_ATOM_ROWS, _ATOM_SHARE * counts.sum())


def _far_groups(squeezed: Floats, fences: tuple[float, float]) -> tuple[FarGroup, ...]:
    """Each side is parted at its widest gaps, so that typing errors stay apart from large claims."""
    groups = []
    for fence in fences:
        # In units of its fence, a squeezed value is 1 plus the log of its distance.
        logs = np.sort(squeezed[squeezed / fence > 1]) / abs(fence)
        widest = np.argsort(-np.diff(logs))[: _MOST_FAR_GROUPS - 1]
        cuts = np.sort(widest[np.diff(logs)[widest] > np.log(_FAR_GAP)]) + 1
        groups += [
            FarGroup(
                share=len(own) / len(squeezed),
                centre=abs(fence) * float(own.mean()),
                # A lone value tells little of where the next will lie.
                deviation=abs(fence) * max(float(own.std()), _LEAST_FAR_DEVIATION, 1 / len(own) ** 2),
            )
            for own in np.split(logs, cuts)
            if len(own)
        ]
    return tuple(groups)


def _atoms(values: Floats, counts: NDArray[np.int64], step: float | None) -> tuple[float, ...]:
    found = []
    commonest = np.argsort(-counts, kind="stable")[: 4 * _MOST_ATOMS]
    for place in commonest[_are_piled(counts)[commonest]]:
        if step:
            around = values[place] + step * np.array(_NEIGHBOURS)
            around = around[(around > values[0] - step / 2) & (around < values[-1] + step / 2)]
            near = np.abs(values - values[place]) < (max(_NEIGHBOURS) + 0.5) * step
            if counts[place] * len(around) < _ATOM_HEIGHT * (counts[near].sum() - counts[place]):
                continue
        found.append(float(values[place]))
    return tuple(sorted(found[:_MOST_ATOMS]))


def _bounds(least: float, most: float, target: Target, atoms: tuple[float, ...], stated: Limits) -> Limits:
    """An end where rows pile up; or else 0 for a target of one sign, and 1 for a share."""
    low = least if target.floor == least or least in atoms else 0.0 if least >= 0 else None
    high = most if target.ceiling == most or most in atoms else 0.0 if most <= 0 else None
    if high is None and least >= 0 and 0.5 < most <= 1:
        high = 1.0
    return (low if stated[0] is None else stated[0], high if stated[1] is None else stated[1])


def _within(low: float | None, high: float | None, bounds: Limits, floor: float) -> Limits:
    """These limits, narrowed to the bounds. A positive `floor` keeps a target that is never 0 clear of it."""
    lows, highs = (low, bounds[0], floor if floor > 0 else None), (high, bounds[1])
    return (
        max((end for end in lows if end is not None), default=None),
        min((end for end in highs if end is not None), default=None),
    )


def require_within(y: Floats, bounds: Bounds, name: str) -> None:
    if isinstance(bounds, tuple) and (outside := y[Shape.outside(y, bounds)]).size:
        raise InputError(
            f"The target column {name!r} holds {outside[0]:g}, which is outside data.bounds. "
            "Mend such rows, or widen data.bounds."
        )
