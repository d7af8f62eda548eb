"""The checks of a log as a whole, which `inspect`, `train` and `update` share.

A row alone cannot show that its time is stray, or that its file was delivered before. So a first reading
takes a census, and where that finds such rows, a second reading rejects them by file and line.
"""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import mix
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.events.reader import EventBlock, EventSource
from lightning_ccf.data.log.keys import user_keys, words_of
from lightning_ccf.data.reading.values import to_numbers

_SAMPLED_IDS = 2048
_LAST_KEY = 2**64 - 1
_KEY_BITS = 44
_DAYS = pa.schema({"day": pa.int64(), "users": pa.int64(), "low": pa.uint64(), "high": pa.uint64()})
# A silence sets rows apart if it is this many times the mean one between two days with events.
_SILENCES = 10
# Later rows must also be this many days and this share of the log's span apart. Early rows do less harm,
# and many logs start thinly.
_LATE, _EARLY = (30, 0.05), (5 * 365, 1.0)
_STRAY_SHARE = 0.01
_LEAST_TO_JUDGE = 20
_LEAST_BUSY = 25
_YEAR_1971, _YEAR_1980 = 365, 3652
_MOST_ITEMS_A_USER = 8


@dataclass
class Census:
    """What is known of a log's events in bounded memory. The censuses of its parts merge.

    `days` counts each day's users, with their lowest and highest key. `files` has each file's sum of row
    hashes, which does not depend on format or order. `ids` holds the users and items with the lowest keys.
    `likes` counts the rows that are likes, and `lost` the likes that each guessed column took away.
    """

    days: pa.Table = field(default_factory=_DAYS.empty_table)
    files: dict[str, int] = field(default_factory=dict)
    ids: dict[str, dict[int, str]] = field(default_factory=lambda: {"user": {}, "item": {}})
    likes: int = 0
    lost: Counter[str] = field(default_factory=Counter)

    def add(self, block: EventBlock) -> None:
        events = block.rows
        if not len(events):
            return
        keys = {role: user_keys(events[role]) for role in self.ids}
        rows = mix(*keys.values(), *words_of(events.drop_columns(list(keys))))
        part = Census(
            files={block.file: int(rows.sum())}, likes=int(np.count_nonzero(events["liked"])), lost=block.lost
        )
        for role, sample in self.ids.items():
            last = max(sample) if len(sample) == _SAMPLED_IDS else _LAST_KEY
            lower = np.flatnonzero(keys[role] <= np.uint64(last))
            chosen = lower[np.unique(keys[role][lower], return_index=True)[1][:_SAMPLED_IDS]]
            part.ids[role] = dict(
                zip(keys[role][chosen].tolist(), events[role].take(chosen).to_pylist(), strict=True)
            )
        if "time" in events.column_names:
            part.add_times(keys["user"], events["time"].to_numpy())
        self.merge(part)

    def add_times(self, users: NDArray[np.uint64], times: NDArray[np.int64]) -> None:
        if not len(times):
            return
        # A day and the top of a user's key fit one word, and such words sort faster than pairs group.
        days = times // DAY
        visits = np.sort((days << _KEY_BITS) | (users >> np.uint64(64 - _KEY_BITS)).astype(np.int64))
        visits = visits[np.append(True, visits[1:] != visits[:-1])]
        days, firsts, counts = np.unique(visits >> _KEY_BITS, return_index=True, return_counts=True)
        low, high = (visits[at] & (2**_KEY_BITS - 1) for at in (firsts, firsts + counts - 1))
        self.merge(Census(pa.table([days, counts, low, high], schema=_DAYS)))

    def merge(self, other: "Census") -> None:
        days = pa.concat_tables([self.days, other.days]).group_by("day", use_threads=False)
        summed = days.aggregate([("users", "sum"), ("low", "min"), ("high", "max")])
        self.days = pa.table(summed.columns, schema=_DAYS).sort_by("day")
        self.likes, self.lost = self.likes + other.likes, self.lost + other.lost
        for file, total in other.files.items():
            self.files[file] = (self.files.get(file, 0) + total) & _LAST_KEY
        for role, sample in other.ids.items():
            if sample:
                self.ids[role] = dict(sorted((self.ids[role] | sample).items())[:_SAMPLED_IDS])

    def distinct(self, role: str) -> float:
        """An estimate, once there are more than the sample holds."""
        sample = self.ids[role]
        return len(sample) if len(sample) < _SAMPLED_IDS else _SAMPLED_IDS * _LAST_KEY / max(sample)

    @property
    def deliveries(self) -> dict[str, str]:
        """For each file, a name for its rows."""
        return {file: f"{total:016x}" for file, total in self.files.items()}

    @property
    def middle_day(self) -> int:
        return self.days["day"][self._middle].as_py() if len(self.days) else 0

    @property
    def _middle(self) -> int:
        visits = np.cumsum(self.days["users"])
        return int(np.searchsorted(visits, visits[-1] / 2))

    def usual_times(self, reached: int = 0) -> tuple[int, int] | None:
        """The first and last time that is no stray, or None if no time is one.

        Strays lie beyond a long silence, and are few, of one user, in the future, or placeholders such as
        1970. The log has gone on to the day `reached`, and to any day with a fifth of a usual day's users.
        """
        if not len(self.days):
            return None
        days, middle, today = self.days["day"].to_numpy(), self._middle, time.time_ns() // DAY + 1
        is_future = (days > today) & (days[middle] <= today)
        users = self.days["users"].to_numpy()
        is_busy = (users >= max(np.median(users) / 5, _LEAST_BUSY)) & ~is_future
        late = _usual_count(self.days, middle, _LATE, is_future, days <= days[is_busy].max(initial=reached))
        is_placeholder = (days < _YEAR_1971) & (days[middle] > _YEAR_1980)
        backwards = np.arange(late)[::-1]
        early = late - _usual_count(
            self.days.take(backwards), late - 1 - middle, _EARLY, is_placeholder[backwards], np.False_
        )
        if late - early == len(days):
            return None
        return int(days[early]) * DAY, (int(days[late - 1]) + 1) * DAY - 1


def _usual_count(
    table: pa.Table,
    middle: int,
    apart: tuple[int, float],
    is_impossible: NDArray[np.bool_],
    is_trusted: NDArray[np.bool_] | np.bool_,
) -> int:
    """How many of these days, which may run backwards, precede the first stray after the `middle` one."""
    days, users, low, high = (column.to_numpy() for column in table.columns)
    before = np.cumsum(users) - users
    beyond = users.sum() - before
    first = min(int(np.searchsorted(before, 0.1 * before[middle])), middle)
    silence = np.abs(np.diff(days, prepend=days[0]))
    span = np.abs(days - days[first]) - silence
    is_long = silence > _SILENCES * np.maximum(span / np.maximum(np.arange(len(days)) - first - 1, 1), 1)
    is_one_user = (np.minimum.accumulate(low[::-1]) == np.maximum.accumulate(high[::-1]))[::-1]
    is_few = (is_one_user | (beyond <= np.maximum(_STRAY_SHARE * before, 2))) & (before >= _LEAST_TO_JUDGE)
    is_stray = is_long & (
        is_impossible | is_few & ~is_trusted & (silence > np.maximum(apart[0], apart[1] * span))
    )
    return middle + 1 + int(np.argmax([*is_stray[middle + 1 :], True]))


@dataclass(frozen=True)
class Past:
    """The log that an update adds to: its census, and its files' `deliveries`."""

    census: Census
    deliveries: list[str]


def without_strays(log: EventSource, census: Census, past: Past | None = None) -> EventSource:
    """A reader that also rejects what the `census` shows to be wrong, or `log` itself if nothing is."""
    if past is None:
        _check_roles(log, census)
        times = census.usual_times()
    else:
        both = Census(past.census.days)
        both.merge(census)
        # An update vouches for its own days, however few rows it has. A later one can still overrule it.
        times = both.usual_times(census.middle_day)
    times = times if log.config.check_times else None
    seen, copies = set(past.deliveries if past else ()), set()
    for file, delivery in census.deliveries.items():
        copies |= {file} if delivery in seen else set()
        seen.add(delivery)
    return replace(log, usual_times=times, copies=frozenset(copies)) if times or copies else log


def doubt_about_likes(log: EventSource, census: Census) -> str | None:
    """A column whose meaning was only guessed, and that takes most likes away, may mean something else."""
    named = log.outcomes if log.config.outcomes else []
    for name, lost in census.lost.most_common():
        column = log.columns.get(name, name)
        if name == "rating" and 2 * lost > census.likes and _may_mean_unrated(log):
            return (
                f"{lost:,} rows have the one value of 0 or less in the column {column}. If it means that an "
                "item was not rated, set data.rating=none. If not, set data.positive_from to the least like."
            )
        if name != "rating" and lost > census.likes and column not in named:
            keys = "data.ignored_events or data.positive_events" if name == "event" else "data.outcomes=none"
            return (
                f"Most events would be no likes, since the column {column} seems to mark them as returned or "
                f"declined. If that is right, set data.outcomes={column}. If it is not, set {keys}."
            )
    return None


def _may_mean_unrated(log: EventSource) -> bool:
    """Whether one value of 0 or less stands beside a scale of stars."""
    ratings = to_numbers(log.source.sample()[log.columns["rating"]], log.source)[0]
    values = np.unique(ratings[np.isfinite(ratings)])
    return bool((values <= 0).sum() == 1 and (values > 0).sum() > 2)


def _check_roles(log: EventSource, census: Census) -> None:
    """Without a header only their order tells users from items, and some exports put the item first."""
    users, items = census.distinct("user"), census.distinct("item")
    user, item = log.columns["user"], log.columns["item"]
    is_guessed = log.config.user is None and log.config.item is None and user.isdecimal()
    if is_guessed and items > max(_MOST_ITEMS_A_USER * users, 100):
        raise InputError(
            f"{log.source.path} has no header, and about {users:,.0f} different ids in column {user} and "
            f"{items:,.0f} in column {item}. Which is the user? "
            f"Set data.user={user} data.item={item}, or data.user={item} data.item={user}."
        )
