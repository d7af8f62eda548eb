"""Which events are likes: by the user's keys, and by what the rows themselves say."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.config import EventConfig
from lightning_ccf.data.reading.config import NO_COLUMN
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import folded, listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import Column, matches, plain, to_ids, to_text, without_missing_words

Flags = NDArray[np.bool_]

# The names of outcome columns, by how their cells are read.
_OF = r"(item|line|unit|product|order|sales?|purchased?|transaction|txn|invoice|payment|net|gross|total)*"
_QUANTITY = re.compile(rf"{_OF}(quantity|qty|units)(sold|ordered|purchased|shipped|kg|pcs)?")
_MONEY = re.compile(
    rf"{_OF}(amount|amt|price|revenue|sales|total|salesvalue)(paid|net|gross|usd|eur|gbp|local)?"
)
_KIND = re.compile(rf"[a-z]*(status|state)|{_OF}(activity|record)?type|interaction|activity|reaction")
_YES = re.compile(
    r"(is|was|has)?(click|clicks|clicked|like|liked|purchase|purchased|bought|converted|conversion|relevant"
    r"|recommended|positive)|label|target|response|feedback|reward|vote"
)
_NO = re.compile(
    r"(is|was|has|item|order)?(return|refund|cancell?|dislike?|hate|skipp?|retoure|storno)(ed)?"
    r"(flag|ind|indicator|yn|qty|quantity|amount)?"
)

# What undoes a purchase, what undoes a lesser like such as a place in the cart, and what was never a like.
_UNDOING = (
    r"refund(s|ed)?|return(s|ed)?|cancel(l?ed|l?ation)?|chargeback|void(ed)?|revers(al|ed)|credit ?note"
    r"|retoure?|storno"
)
_REMOVING = r"removed?|deleted?|(remove|delete)from[a-z]+|un ?(like|follow|subscribe|favou?rite|save)d?"
_DECLINING = (
    r"disliked?|thumbs? ?down|down ?voted?|skip(ped)?|hide|dismiss(ed)?|impression|failed|declined|rejected"
    r"|no[tn]? ?(interested|liked?|click(ed)?|purchased?)"
)
_ANY_NO = f"{_UNDOING}|{_REMOVING}|{_DECLINING}"
_NEGATIVE = r"^[^\pL\d]*[-\x{2212}(][^\pL]*[1-9]|[1-9][\d.,]*-$"
_ZERO = r"^[^\pL1-9]*0[^\pL1-9]*$"
_FALSE = r"(?i)^(false|f|no|n|0([.,]0*)?)$"
_TRUE = r"(?i)^(true|t|yes|y|0*[1-9][\d.,]*|0[.,]\d*[1-9]\d*)$"


@dataclass(eq=False)
class Verdicts:
    """Which events are likes, and which take the user's last like of the item back, as a return does.

    `lost` counts the likes that each column took away where no key had said how to read it.
    """

    is_kept: Flags
    liked: Flags
    undoes: Flags
    lost: Counter[str] = field(default_factory=Counter)

    def take_away(self, column: str, is_no: Flags | np.bool_, undoes: Flags | np.bool_ = np.False_) -> None:
        undoes = undoes & self.is_kept
        # An undoing event is no like itself, and costs an earlier one too.
        self.lost[column] += int((self.liked & is_no & ~undoes).sum() + 2 * (undoes & ~self.undoes).sum())
        self.liked &= ~(is_no | undoes)
        self.undoes |= undoes


def among(array: pa.Array, wanted: Sequence[str]) -> Flags:
    if not wanted:
        return np.zeros(len(array), bool)
    return pc.is_in(array, pa.array(wanted, pa.string())).to_numpy(zero_copy_only=False)


def has_type(column: Column, types: Sequence[str]) -> Flags:
    return among(_event_types(column), [name.lower() for name in types])


def _event_types(column: Column) -> pa.Array:
    return pc.utf8_lower(to_ids(column))


def verdicts(
    config: EventConfig,
    is_kept: Flags,
    ratings: NDArray[np.float32] | None,
    types: Column | None,
    outcomes: Mapping[str, Column],
) -> Verdicts:
    """For the rows that are kept. In `lost`, the ratings and the types are called `rating` and `event`."""
    found = Verdicts(is_kept, is_kept.copy(), np.zeros_like(is_kept))
    if ratings is not None and config.positive_from is not None:
        found.liked &= ~(ratings < np.float32(config.positive_from))
    elif ratings is not None:
        found.take_away("rating", ratings <= 0)
    # Among several kinds of response, such as a click and a purchase, any one makes a like.
    if refusals := [
        _where(cells, _is_no) for name, cells in outcomes.items() if _YES.fullmatch(folded(name))
    ]:
        found.liked &= ~np.logical_and.reduce(refusals)
    if types is not None and config.positive_events is not None:
        found.liked &= (wanted := has_type(types, config.positive_events))
        found.take_away("event", np.False_, _where(types, _says(_UNDOING)) & ~wanted)
    elif types is not None:
        found.liked &= ~_where(types, _says(_ANY_NO))
        found.take_away("event", np.False_, _where(types, _says(f"{_UNDOING}|{_REMOVING}")))
    for column, cells in outcomes.items():
        if _NO.fullmatch(name := folded(column)):
            found.take_away(
                column, _where(cells, lambda texts: matches(texts, _TRUE) | _says(_UNDOING)(texts))
            )
        elif _KIND.fullmatch(name):
            # A status describes the purchase in its own row, and not an earlier one.
            undoes = _where(cells, _says(_UNDOING)) & (not name.endswith(("status", "state")))
            found.take_away(column, _where(cells, _says(_ANY_NO)), undoes)
        elif not _YES.fullmatch(name):
            # What costs nothing was still wanted.
            is_no = _where(cells, _is_no) & (not _MONEY.fullmatch(name))
            found.take_away(column, is_no, _where(cells, lambda texts: matches(texts, _NEGATIVE)))
    return found


def flags(cells: Column) -> tuple[Flags, Flags]:
    """Which cells say yes, and which say neither yes nor no. A gap is a no."""
    yes = _where(cells, lambda texts: matches(texts, r"(?i)^(true|t|yes|y|1([.,]0*)?|random(i[sz]ed)?)$"))
    no = _where(cells, lambda texts: matches(without_missing_words(texts).fill_null("no"), _FALSE))
    return yes, ~(yes | no)


def _where(cells: Column, test: Callable[[pa.Array], Flags]) -> Flags:
    """The test is made on the text of each distinct value."""
    encoded = plain(cells).dictionary_encode(null_encoding="encode")
    return test(to_text(encoded.dictionary))[encoded.indices.to_numpy()]


def _is_no(texts: pa.Array) -> Flags:
    return matches(texts, rf"(?i){_NEGATIVE}|{_ZERO}|^(false|f|no|n|negative|down)$") | _says(_ANY_NO)(texts)


def _says(words: str) -> Callable[[pa.Array], Flags]:
    """A test for one of the words in a value, as in `remove_from_cart` or `OrderRefunded`."""

    def test(texts: pa.Array) -> Flags:
        spaced = pc.replace_substring_regex(texts, r"(\p{Ll})(\p{Lu})|[_\W]+", r"\1 \2")
        return matches(spaced, rf"(?i)\b({words})\b") & ~matches(
            spaced, rf"(?i)\bno[tn]? ({_UNDOING}|skip)|visit"
        )

    return test


def outcome_columns(
    source: Source, config: EventConfig, roles: Mapping[str, str], sample: pa.Table
) -> list[str]:
    """The further columns whose cells can say that an event is no like."""
    if config.outcomes is not None:
        named = [name for name in config.outcomes if name.lower() != NO_COLUMN]
        return [source.column(name, "data.outcomes") for name in named]
    kinds = [_QUANTITY, _MONEY, _KIND, _NO]
    if config.rating is None and "rating" not in roles and config.positive_events is None:
        kinds.append(_YES)
    return [
        name
        for name in source.columns
        if name not in roles.values()
        and not pa.types.is_nested(sample[name].type)
        and any(kind.fullmatch(folded(name)) for kind in kinds)
    ]


def like_guesses(
    source: Source, config: EventConfig, columns: dict[str, str], outcomes: list[str], sample: pa.Table
) -> Iterable[Guess]:
    """Refuses keys about likes that the log cannot meet, and says what counts as a like."""
    needs = {"positive_from": "rating", "positive_events": "event", "ignored_events": "event"}
    for key, role in needs.items():
        if getattr(config, key) not in (None, []) and role not in columns:
            raise InputError(
                f"data.{key} is set, but the log has no {role} column. Set data.{role}, or data.{key}=null. "
                f"{source.describe_columns()}"
            )
    if "rating" in columns and config.positive_from is None:
        yield Guess("data.positive_from", None, "unset, so any rating above 0 is a like")
    if config.positive_events is not None:
        _check_events_occur(source, columns["event"], config.positive_events)
    elif "event" in columns:
        types = pc.unique(_event_types(sample[columns["event"]])).drop_null().sort()
        liked = verdicts(config, np.ones(len(types), bool), None, types, {}).liked
        but = "" if liked.all() else f" but {listing(types.filter(~liked).to_pylist(), 8)}"
        others = listing(types.filter(liked).to_pylist(), 8)
        yield Guess("data.positive_events", None, f"unset, so every type{but} is a like: {others}")
    if outcomes and config.outcomes is None:
        yield Guess("data.outcomes", ",".join(outcomes), "a return, a 0 or a no there makes an event no like")
    for key in ("positive_events", "ignored_events"):
        named = getattr(config, key) or ()
        if unseen := [name for name in named if not has_type(sample[columns["event"]], [name]).any()]:
            yield Guess(f"data.{key}", None, f"not among the first rows' types: {listing(unseen)}")


def _check_events_occur(source: Source, column: str, wanted: Sequence[str]) -> None:
    seen: set[str] = set()
    for block in source.scan([column]):
        types = pc.unique(_event_types(block.table[column])).drop_null()
        if has_type(types, wanted).any():
            return
        seen.update(types[:30].to_pylist())
    raise InputError(
        f"No event of {source.path} has a type in data.positive_events ({listing(wanted)}). "
        f"Its types: {listing(sorted(seen))}."
    )
