"""Whether the ids of an update are the log's kind of ids. If they are not, every user would be a newcomer."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.reading.values import canonical

# An update is refused from these shares of its ids.
_RESPELLED_SHARE, _SWAPPED_SHARE, _STRANGE_SHARE, _RELABELLED_SHARE = 0.1, 0.2, 0.7, 0.8
_LEAST_IDS, _LEAST_RELABELLED = 5, 20
_SHAPES_SAMPLED = 2000
_LONG = 16
_REMEDY = "Export them as the log has them. If they really are new, set data.check_ids=false."


@dataclass
class IdMatches:
    """How a sample of an update's ids of both roles compares with the log's ids of one role.

    `known` are those that the log has. `respelled` maps those that it has in another spelling to that one,
    and `relabelled` those whose number it has under other letters. `shapes` counts the shapes of some of
    the log's own ids, and `example` is one of them.
    """

    known: set[str] = field(default_factory=set)
    respelled: dict[str, str] = field(default_factory=dict)
    relabelled: dict[str, str] = field(default_factory=dict)
    shapes: Counter[str] = field(default_factory=Counter)
    example: str = ""

    @classmethod
    def of(cls, new: pa.Array, old: pa.Array) -> "IdMatches":
        old = canonical(old)

        def alike(reduced: Callable[[pa.Array], pa.Array]) -> dict[str, str]:
            stored = old.take(pc.index_in(reduced(new), reduced(old), skip_nulls=True)).to_pylist()
            return {
                given: each for given, each in zip(new.to_pylist(), stored, strict=True) if each is not None
            }

        some = old.take(np.arange(0, len(old), len(old) // _SHAPES_SAMPLED + 1))
        known = set(new.filter(pc.is_in(new, old)).to_pylist())
        example = old[0].as_py() if len(old) else ""
        return cls(known, alike(_bare), alike(_number), Counter(_shapes(some).tolist()), example)

    def merge(self, other: "IdMatches") -> None:
        self.known |= other.known
        self.respelled |= other.respelled
        self.relabelled |= other.relabelled
        self.shapes += other.shapes
        self.example = self.example or other.example


def _number(ids: pa.Array) -> pa.Array:
    """Of an id that holds exactly one."""
    return pc.struct_field(pc.extract_regex(ids, r"^\D*0*(?P<number>\d+)\D*$"), "number")


def _bare(ids: pa.Array) -> pa.Array:
    """Without what exports lose or add: case, punctuation, and the zeros that lead a number."""
    letters = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(ids, "NFKC")), r"[^\pL\pN]", "")
    return pc.replace_substring_regex(letters, r"(^|\pL)0+(\d)", r"\1\2")


def _shapes(ids: pa.Array) -> NDArray[np.str_]:
    """`u17` and `new2` are `a`, `17` is `9`, `ann@x.org` is `a@a.a`, and a long id is marked."""
    words = pc.replace_substring_regex(ids, r"[\pL\pN]*\pL[\pL\pN]*", "a")
    shapes = np.array(pc.replace_substring_regex(words, r"\pN+", "9").to_pylist(), str)
    return np.char.add(shapes, np.where(np.asarray(pc.utf8_length(ids)) >= _LONG, "…", ""))


def check_ids(path: str, new: Mapping[str, Iterable[str]], matches: Mapping[str, IdMatches]) -> None:
    """`new` is a sample of the update's ids, and `matches` compares them with the log's. Both are by role."""
    users, items = set(new["user"]), set(new["item"])

    gains = [
        len(ids & matches[other].known) - len(ids & matches[own].known)
        for ids, own, other in ((users, "user", "item"), (items, "item", "user"))
    ]
    if min(gains) >= 0 and sum(gains) >= max(_LEAST_IDS, _SWAPPED_SHARE * (len(users) + len(items))):
        raise InputError(
            f"The users of {path} are the log's items, and its items the log's users. Check data.user and "
            f"data.item. {_REMEDY}"
        )
    for role, ids in (("user", users), ("item", items)):
        log = matches[role]
        unknown = sorted(ids - log.known)
        respelled = [each for each in unknown if each in log.respelled]
        if len(respelled) > _RESPELLED_SHARE * len(ids):
            raise InputError(
                f"{len(respelled) / len(ids):.0%} of the {role} ids of {path} differ from the log's only in "
                f"spelling, such as {respelled[0]!r} for {log.respelled[respelled[0]]!r}. {_REMEDY}"
            )
        relabelled = [each for each in unknown if each in log.relabelled]
        if len(relabelled) >= max(_LEAST_RELABELLED, _RELABELLED_SHARE * len(ids)):
            raise InputError(
                f"Hardly any {role} id of {path} is in the log, which has their numbers under other letters, "
                f"such as {log.relabelled[relabelled[0]]!r} for {relabelled[0]!r}. {_REMEDY}"
            )
        shapes = _shapes(pa.array(unknown, pa.string()))
        strange = [each for each, shape in zip(unknown, shapes, strict=True) if shape not in log.shapes]
        # Where ids are names or titles, many have a shape of their own, and so will many new ones.
        varied = sum(count == 1 for count in log.shapes.values()) / log.shapes.total()
        if len(strange) >= max(_LEAST_IDS, (_STRANGE_SHARE + 5 * varied) * len(ids)):
            raise InputError(
                f"{len(strange) / len(ids):.0%} of the {role} ids of {path} look unlike the log's: "
                f"{strange[0]!r} against {log.example!r}. {_REMEDY}"
            )
