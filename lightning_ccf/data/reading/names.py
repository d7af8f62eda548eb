"""Column names: which spellings mean the same, and what logs usually call their columns."""

import re
import unicodedata
from collections.abc import Sequence

_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$", re.IGNORECASE)
_KINDS_OF_USER = "hh family consumer guest loyalty patron player listener viewer reader student learner"


def _ids(stems: str, others: str = "") -> frozenset[str]:
    endings = ("", "id", "idx", "key", "code", "no", "number", "uuid")
    return frozenset({stem + ending for stem in stems.split() for ending in endings} | set(others.split()))


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# For each role, the names that mean it, and then those that are taken only when the first are absent.
USUAL_NAMES = {
    "user": (
        _ids("user customer visitor member reviewer buyer shopper", "uid custid"),
        _ids("client account person profile", "username customername userpseudoid"),
        # Without an ending, most of these words are as likely to be values.
        _ids("household subscriber") | (_ids(_KINDS_OF_USER) - _words(_KINDS_OF_USER)),
        _ids("session"),
    ),
    "item": (
        _ids(
            "item product movie article book song track video game anime listing",
            "iid sku skuid asin isbn stockcode businessid contentid",
        ),
        _ids("artist", "title itemname productname movietitle parentasin"),
    ),
    "rating": (
        _words("rating ratings stars starrating overall bookrating userrating"),
        _words("score label liked"),
    ),
    "time": (
        _words("timestamp ts time datetime eventtime eventtimestamp unixtime unixreviewtime epoch"),
        _words("timestampms tsms timems date eventdate createdat created occurredat invoicedate tdat"),
    ),
    "event": (_words("event eventtype eventname action behavior behaviour behaviortype interactiontype"),),
}
_ALL_USUAL = frozenset().union(*(names for ranks in USUAL_NAMES.values() for names in ranks), {"id"})


def tidy(name: str) -> str:
    """A header cell without padding and without RecBole's type."""
    return _RECBOLE_TYPE.sub("", " ".join(name.replace("\ufeff", "").replace("\u200b", "").split()))


def folded(name: str) -> str:
    """Equal for `userId`, `USER_ID` and ` user id:token`."""
    text = unicodedata.normalize("NFKC", tidy(name)).casefold()
    return re.sub(r"[\s_.\-#]+", "", text) or text


def find_name(name: str, names: list[str]) -> int | None:
    if name in names:
        return names.index(name)
    alike = [position for position, other in enumerate(names) if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def position_of(wanted: str, names: list[str]) -> int | None:
    """The column that a key's value means. A name comes before a position; -1 is the last column."""
    if wanted in names or not wanted.removeprefix("-").isdecimal():
        return find_name(wanted, names)
    return int(wanted) if -len(names) <= int(wanted) < len(names) else None


def is_usual(name: str) -> bool:
    return folded(name) in _ALL_USUAL


def distinct(names: Sequence[str]) -> list[str]:
    """Tidy names; a missing one becomes its position, and a repeated one gets a number."""
    chosen: dict[str, None] = {}
    for position, name in enumerate(names):
        stem = candidate = tidy(name) or str(position)
        copy = 1
        while candidate in chosen:
            copy += 1
            candidate = f"{stem} ({copy})"
        chosen[candidate] = None
    return list(chosen)


def listing(names: Sequence[str], most: int = 30) -> str:
    shown = ", ".join(name[:60] if name.isprintable() else repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
