"""A yes-or-no target that is written in words, such as `paid` and `default`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.features import caseless, category_places, holds_text
from lightning_ccf.data.reading.names import listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, to_ids, to_numbers, without_missing_words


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
        return words[0], words[1]
    [place] = category_places(_words(pa.array([positive])), words, match_case=False)
    if place < 0:
        raise InputError(f"data.positive is {positive!r}, but {name!r} holds {words[0]!r} and {words[1]!r}.")
    return words[1 - place], words[place]


def to_outcomes(cells: Column, outcomes: tuple[str, str]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """0 for no, 1 for yes and NaN for anything else; and True where that was not a gap."""
    words = _words(cells)
    places = category_places(words, outcomes, match_case=False)
    return np.where(places < 0, np.nan, places), (places < 0) & np.asarray(words.is_valid())
