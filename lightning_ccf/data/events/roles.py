"""Which column is the user, the item, the rating, the time and the event type."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.config import HOW_SHOWN, EventConfig
from lightning_ccf.data.events.time_guessing import days_of, holds_clock_times, holds_dates, holds_times
from lightning_ccf.data.reading.config import NO_COLUMN
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.names import USUAL_NAMES, folded, listing
from lightning_ccf.data.reading.source import Source
from lightning_ccf.data.reading.values import matches, to_numbers, to_text, without_missing_words

_REQUIRED = ("user", "item")
_FEW_VALUES = 21
_ABSENT = {
    "rating": "no column looks like ratings",
    "time": "no column looks like times",
}
_TIME_WORD = re.compile(r"time|date|epoch|(^|[^a-z])(ts|at)($|[^a-z])", re.IGNORECASE)
_NOTE = re.compile(r"\s*[(\[].*[)\]]$|\s*[*:]$")  # as in "Rating (1-5)"
_NAMES = USUAL_NAMES | {"propensity": ({"propensity"},)}
_NO_CHANCES = "unset, since the column of that name has values outside (0, 1]"
_UNMARKED = "unset; name the column `randomized` to serve calibrated chances of a like if shown"
_MATRIX = (
    "looks like a matrix with a row for each user and a column for each item. A log has a row for each "
    "event. To reshape it in pandas, with the users as the index, and no event in a gap or a 0:\n"
    '  matrix.rename_axis(index="user", columns="item").stack().dropna().loc[lambda r: r != 0]'
    '.rename("rating").to_csv("log.csv")\n'
    "If it is a log already, set data.user and data.item."
)


class NoSuchRole(InputError):
    """No column looks like users, or like items: the input may be no log at all."""


class Roles:
    """`columns` maps the log's roles to their columns. The role `clock` is a time of day beside a date."""

    def __init__(self, source: Source, config: EventConfig, sample: pa.Table) -> None:
        self._source, self._sample = source, sample
        self.columns: dict[str, str] = {}
        self.guesses: list[Guess] = []
        self._open = []
        for role in (*USUAL_NAMES, *HOW_SHOWN):
            wanted = getattr(config, role)
            if wanted is None and role != "randomized":
                self._open.append(role)
            elif wanted is not None and (role in _REQUIRED or str(wanted).lower() != NO_COLUMN):
                self._assign(role, source.column(wanted, f"data.{role}"))
        if len(source.columns) < 2:
            raise NoSuchRole(
                f"{source.path} has one column, and a log needs a user and an item. Check data.separator."
            )
        numbered = source.columns == [str(position) for position in range(len(source.columns))]
        if source.has_names and not numbered:
            self._by_name()
        else:
            self._by_position()
        for role in self._open:
            if role in _REQUIRED and self._is_matrix():
                raise NoSuchRole(f"{source.path} {_MATRIX}")
            if role in _REQUIRED:
                raise NoSuchRole(f"Cannot tell which column is the {role}. Set data.{role}. {self._help()}")
            if role in _ABSENT:
                self.guesses.append(Guess(f"data.{role}", NO_COLUMN, _ABSENT[role]))
        self._join_date_and_clock()
        if config.randomized is None and "randomized" in source.columns and self._is_from_our_lists:
            self.guesses.append(Guess("data.randomized", None, _UNMARKED))

    def _help(self) -> str:
        hint = " If these are values and not names, set data.header=false." if self._source.has_names else ""
        ids = [to_text(self._sample[self.columns[role]]) for role in _REQUIRED if role in self.columns]
        if self._source.has_names and ids and len(pc.unique(ids[0])) == len(ids[0]):
            key = "user_groups" if "user" in self.columns else "item_features"
            hint = f" A table that describes {key[:4]}s is no log; give it as data.{key}, beside one."
        elif self.columns:
            hint = ""
        return self._source.describe_columns() + hint

    def _is_matrix(self) -> bool:
        """After the first row and column, which may hold ids: numbers on one small scale, or mostly gaps."""
        columns = self._sample[1:500].columns[1:500]
        if len(columns) < 3 or len(self._sample) < 2 or self.columns.keys() - {"user"}:
            return False
        cells = without_missing_words(pa.concat_arrays([to_text(column) for column in columns]))
        filled = cells.drop_null()
        is_sparse = 2 * np.sum(~matches(filled, r"^0([.,]0*)?$")) < len(cells)
        is_scale = len(pc.unique(filled)) <= min(_FEW_VALUES, len(filled) / 2)
        return bool(matches(filled, r"^-?\d+([.,]\d*)?$").all() and (is_sparse or is_scale))

    def _free(self) -> list[str]:
        return [name for name in self._source.columns if name not in self.columns.values()]

    def _assign(self, role: str, column: str) -> None:
        for other, taken in self.columns.items():
            if taken == column:
                raise InputError(f"data.{other} and data.{role} are both the column {column}. Change one.")
        self.columns[role] = column

    def _choose(self, role: str, candidates: list[str], reason: str) -> None:
        if role not in self._open or not candidates:
            return
        if len(candidates) > 1:
            other = "" if role in _REQUIRED else f", or to {NO_COLUMN}"
            raise InputError(
                f"In {self._source.path}, any of these columns may be the {role}: {listing(candidates)}. "
                f"Set data.{role} to one of them{other}."
            )
        self._assign(role, candidates[0])
        self._open.remove(role)
        self.guesses.append(Guess(f"data.{role}", candidates[0], reason))

    def _by_name(self) -> None:
        for role in list(self._open):
            for names in _NAMES[role]:
                found = {name: folded(_NOTE.sub("", name)) for name in self._free()}
                found = {name: bare for name, bare in found.items() if bare in names}
                # Beside `product_id`, `product` is its description.
                candidates = [name for name, bare in found.items() if bare + "id" not in found.values()]
                if role == "time" and len(candidates) > 1:
                    candidates = [
                        n for n in candidates if not holds_clock_times(self._sample[n])
                    ] or candidates
                if role == "rating":
                    candidates = [
                        n for n in candidates if names is _NAMES[role][0] or self._may_be_ratings(n)
                    ]
                if role == "propensity" and candidates and not self._may_be_propensities(candidates[0]):
                    self.guesses.append(Guess("data.propensity", None, _NO_CHANCES))
                elif role != "event" or len(candidates) == 1:
                    self._choose(role, candidates, "by its name")
        if "time" in self._open:
            dated = [
                name
                for name in self._free()
                if (holds_times if _TIME_WORD.search(name) else holds_dates)(self._sample[name])
            ]
            self._choose("time", dated, "it holds times")

    def _by_position(self) -> None:
        """The order of MovieLens: user, item, and then what the values look like."""
        reason = "without a header, the order is taken to be user, item, rating, time"
        texts = [name for name in self._free() if not self._is_numeric(name)]
        clocks = [name for name in texts if holds_clock_times(self._sample[name])]
        self._choose("time", [name for name in texts if holds_dates(self._sample[name])], "it holds dates")
        slots = len(set(self._open) - {"event", "propensity"}) + bool(set(texts) & set(self._free()[2:]))
        if len(self._free()) > slots and set(_REQUIRED) & set(self._open) and not clocks:
            return
        if "user" in self._open and "time" in self._open and len(self._free()) > 2:
            first, *later = (holds_times(self._sample[name]) for name in self._free())
            if first and not any(later):
                return  # the first column may be times, or long ids
        for role in _REQUIRED:
            self._choose(role, self._free()[:1], reason)
        if "time" in self._open:
            self._choose("time", [name for name in self._free() if holds_times(self._sample[name])], reason)
        numeric = [name for name in self._free() if self._is_numeric(name)]
        if len(numeric) == 2 and {"rating", "time"} <= set(self._open):
            self._choose("rating", [name for name in numeric[:1] if self._is_scale(name)] or numeric, reason)
            self._choose("time", numeric[1:], reason)
        elif "rating" not in self._open:
            self._choose("time", numeric, reason)
        elif numeric and "time" in self._open and not self._is_scale(numeric[0]):
            raise NoSuchRole(
                f"Column {numeric[0]} of {self._source.path} may hold ratings or times. "
                f"Set data.rating={numeric[0]} or data.time={numeric[0]}, or both keys to {NO_COLUMN}. "
                f"{self._source.describe_columns()}"
            )
        else:
            self._choose("rating", [name for name in numeric if self._is_scale(name)], reason)
        words = [name for name in self._free() if name in texts and name not in clocks]
        if len(words) == 1 and len(pc.unique(to_text(self._sample[words[0]]))) <= _FEW_VALUES:
            self._choose("event", words, "it holds a few different words")

    def _may_be_ratings(self, name: str) -> bool:
        """In a log that was made from `lccf recommend`'s lists, `score` is the model's own."""
        is_ours = name == "score" and self._is_from_our_lists
        return self._is_numeric(name) and not is_ours

    def _may_be_propensities(self, name: str) -> bool:
        """The name also serves for such things as a propensity to buy, on any scale."""
        chances, unreadable = to_numbers(self._sample[name], self._source)
        return self._is_from_our_lists or not (unreadable | (chances <= 0) | (chances > 1)).any()

    @property
    def _is_from_our_lists(self) -> bool:
        return len({"rank", "fallback", "propensity", "randomized"} & set(self._source.columns)) > 1

    def _is_numeric(self, name: str) -> bool:
        texts = to_text(self._sample[name]).drop_null()
        return bool(2 * np.sum(matches(texts, r"(?i)^([-+]?[\d.,]+(e[-+]?\d+)?|true|false)$")) > len(texts))

    def _is_scale(self, name: str) -> bool:
        """Numbers up to 10, or a few different ones below 1,000."""
        texts = to_text(self._sample[name]).drop_null()
        whole = r"\d{0,3}" if len(pc.unique(texts)) <= _FEW_VALUES else r"(10|\d)?"
        return bool(matches(texts, rf"(?i)^(-?{whole}([.,]\d*)?|true|false)$").mean() > 0.8)

    def _join_date_and_clock(self) -> None:
        chosen = self.columns.get("time")
        if chosen is None:
            return
        if holds_clock_times(self._sample[chosen]):
            clocks, days = [chosen], [name for name in self._free() if holds_dates(self._sample[name])]
        elif holds_dates(self._sample[chosen]) and not matches(days_of(self._sample[chosen]), ":").any():
            named = [n for n in self._free() if not self._source.has_names or _TIME_WORD.search(n)]
            clocks, days = [name for name in named if holds_clock_times(self._sample[name])], [chosen]
        else:
            return
        if len(clocks) == len(days) == 1:
            self.columns |= {"time": days[0], "clock": clocks[0]}
            self.guesses.append(
                Guess("data.time", None, f"the date in {days[0]} is joined to the time in {clocks[0]}")
            )
