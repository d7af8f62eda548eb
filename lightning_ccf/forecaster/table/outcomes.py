"""A yes-or-no target that is written in words, such as `paid` and `default`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.data.features import caseless, category_places, holds_text
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, to_ids, to_numbers, without_missing_words

# In sorted order, which is also that of no and yes.
_NO_AND_YES = {
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("negative", "positive"),
    ("-1", "1"),
}
_ROWS_OF_EACH, _CLEAR_SCORE, _TIMES_NEARER = 5000, 3.0, 4.0


def _words(cells: Column) -> pa.Array:
    texts = pc.utf8_rtrim(to_ids(cells), ".")
    # Among outcomes, `none` is an answer and not a gap.
    return pc.if_else(pc.equal(caseless(texts), "none"), texts, without_missing_words(texts))


def find_outcomes(source: Source, name: str, positive: str | None) -> tuple[str, str] | None:
    """The words for no and for yes. None for a column of numbers, unless `positive` names one of them."""
    if positive is None and not holds_text(*to_numbers(source.sample()[name], source), share=0.4):
        return None
    found: dict[str, str] = {}
    # A sorted file may show its second outcome late.
    for block in source.scan([name]):
        for word in pc.unique(_words(block.table[name]).drop_null()).to_pylist():
            found.setdefault(word.lower(), word)
        if len(found) > 1:
            break
    words = [found[key] for key in sorted(found)]
    if len(words) != 2:
        kind = "is constant" if len(words) < 2 else f"has {len(words):,} or more values"
        raise InputError(
            f"The target column {name!r} {kind}: {listing(words, 6)}. A target holds numbers, or two "
            "values that mean yes and no. Recode it, or name another column with data.target."
        )
    if positive is None:
        if not _say_which_is_yes(*words):
            say(f"data.positive={words[1]}: the later word. For the chance of {words[0]!r}, name that one.")
        return words[0], words[1]
    [place] = category_places(_words(pa.array([positive])), words, match_case=False)
    if place < 0:
        raise InputError(f"data.positive is {positive!r}, but {name!r} holds {words[0]!r} and {words[1]!r}.")
    return words[1 - place], words[place]


def _say_which_is_yes(first: str, second: str) -> bool:
    return (first.lower(), second.lower()) in _NO_AND_YES or first == "0" or first[:1] + second[:1] == "<>"


def has_two_values(source: Source, name: str) -> bool:
    found: set[str] = set()
    for block in source.scan([name]):
        found.update(pc.unique(caseless(_words(block.table[name])).drop_null())[:3].to_pylist())
        if len(found) > 2:
            return False
    return True


def outcome_of_chance(
    source: Source, name: str, chance: str, positive: str | None, repairing: bool
) -> str | None:
    """The value of the target `name` that column `chance` is about. None if its words say so themselves.

    An audit reports chances that run against such words, or against `positive`. A repair would turn them
    round, so it refuses.
    """
    chances = _chances_by_outcome(source, name, chance)
    if len(chances) != 2:
        return positive
    first, second = words = sorted(chances)
    other = {first: second, second: first}
    shown = [word for word in words if _is_about(chances[word], chances[other[word]])]
    evidence = (
        f"It averages {chances[first].mean():.3g} where {name!r} is {first!r}, and "
        f"{chances[second].mean():.3g} where it is {second!r}."
    )
    if positive is not None:
        for word in shown if repairing else ():
            if other[word] == positive.lower() and _lead(chances[word], chances[other[word]]) > _CLEAR_SCORE:
                raise InputError(
                    f"data.positive is {positive!r}, but column {chance!r} is the chance of {word!r}. "
                    f"{evidence} Set data.positive={word}, or give 1 minus that chance."
                )
        return positive
    if _say_which_is_yes(first, second):
        if not (repairing and shown == [first]):
            return None
    elif shown:
        say(f"data.positive={shown[0]}: column {chance!r} follows that outcome")
        return shown[0]
    raise InputError(
        f"Column {chance!r} could be the chance of {first!r} or of {second!r}. {evidence} "
        "Say which with data.positive."
    )


def _chances_by_outcome(source: Source, name: str, chance: str) -> dict[str, NDArray[np.float64]]:
    found: dict[str, NDArray[np.float64]] = {}
    for block in source.scan([name, chance]):
        words, numbers = caseless(_words(block.table[name])), to_numbers(block.table[chance], source)[0]
        for word in pc.unique(words.drop_null()).to_pylist():
            own = numbers[np.asarray(pc.equal(words, word).fill_null(False)) & np.isfinite(numbers)]
            found[word] = np.append(found.get(word, []), own)
        # A sorted file shows its second outcome late.
        if len(found) > 1 and min(map(len, found.values())) >= _ROWS_OF_EACH:
            break
    return {word: own for word, own in found.items() if len(own)}


def _lead(own: NDArray[np.float64], others: NDArray[np.float64]) -> float:
    """By how many standard errors the chances are higher on an outcome's `own` rows."""
    noise = (np.concatenate([own, others]).std() + 1e-9) * np.sqrt(1 / len(own) + 1 / len(others))
    return float((own.mean() - others.mean()) / noise)


def _is_about(own: NDArray[np.float64], others: NDArray[np.float64]) -> bool:
    """Whether the chances are higher on an outcome's `own` rows, or near its rate, and neither says no."""
    every = np.concatenate([own, others])
    mean, rate = every.mean(), len(own) / len(every)
    higher = _lead(own, others)
    near, far = (abs(mean - each) + np.sqrt(rate * (1 - rate) / len(every)) for each in (rate, 1 - rate))
    if higher > _CLEAR_SCORE:
        return bool(near < _TIMES_NEARER * far)
    return bool(higher > -_CLEAR_SCORE and _TIMES_NEARER * near < far)


def to_outcomes(cells: Column, outcomes: tuple[str, str]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """0 for no, 1 for yes and NaN for anything else; and True where that was not a gap."""
    words = _words(cells)
    places = category_places(words, outcomes, match_case=False)
    return np.where(places < 0, np.nan, places), (places < 0) & np.asarray(words.is_valid())
