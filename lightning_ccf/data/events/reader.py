"""A log as blocks of events. Every row becomes an event or is rejected, with its reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ccf.core.errors import InputError
from lightning_ccf.data.events.config import CONTEXT_PREFIX, EVENT_TYPE, ORIGIN, UNDOES, EventConfig
from lightning_ccf.data.events.ids import doubtful_ids, refuse_nested
from lightning_ccf.data.events.likes import among, flags, has_type, like_guesses, outcome_columns, verdicts
from lightning_ccf.data.events.origins import origins
from lightning_ccf.data.events.roles import Roles
from lightning_ccf.data.events.time_guessing import days_of, guess_time_parser, zone_named_by
from lightning_ccf.data.events.times import TimeParser
from lightning_ccf.data.reading.blocks import Block, Part
from lightning_ccf.data.reading.guess import Guess
from lightning_ccf.data.reading.rejections import (
    ANONYMOUS,
    GIVEN_TWICE,
    IGNORED_EVENT,
    NO_USER,
    STRAY_TIME,
    in_line_order,
    rejected_rows,
)
from lightning_ccf.data.reading.source import Source, open_source
from lightning_ccf.data.reading.values import (
    Column,
    canonical,
    plain,
    to_ids,
    to_labels,
    to_numbers,
    to_text,
)


@dataclass(frozen=True)
class EventBlock:
    rows: pa.Table  # the events and, as the log allows, ORIGIN and UNDOES
    rejected: pa.Table  # file, line, reason, text
    file: str
    lost: Counter[str]  # likes, by the column that took them away

    @property
    def events(self) -> pa.Table:
        """user, item, liked; and time, rating, propensity, randomized and context if the log has them."""
        return self.rows.select([name for name in self.rows.column_names if name not in (ORIGIN, UNDOES)])


@dataclass(frozen=True)
class EventSource:
    source: Source
    config: EventConfig
    columns: dict[str, str]  # by role
    times: TimeParser
    guesses: list[Guess]
    context: dict[str, str]  # further columns that are kept as text, by the name that they are stored under
    outcomes: list[str]  # further columns that can make an event no like
    zone: str  # of later times that name none
    # The health check sets these: the range outside which a time is stray, and files that were given twice.
    usual_times: tuple[int, int] | None = None
    copies: frozenset[str] = frozenset()

    @property
    def parts(self) -> Sequence[Part]:
        return self.source.parts

    @property
    def has_time(self) -> bool:
        return "time" in self.columns

    @property
    def time_unit(self) -> str | None:
        return self.times.label if self.has_time else None

    @property
    def has_rating(self) -> bool:
        return "rating" in self.columns

    @property
    def has_propensity(self) -> bool:
        return "propensity" in self.columns

    def read(self, part: Part) -> Iterator[EventBlock]:
        return map(self._events_of, self.source.read(part))

    def scan(self) -> Iterator[EventBlock]:
        """The whole log in order, for a reader that works alone."""
        return map(self._events_of, self.source.scan())

    @property
    def other_columns(self) -> list[str]:
        """Those that are not stored. They only tell a row from its like, such as by an order's number."""
        stored = (*self.columns.values(), *self.context.values())
        return [name for name in self.source.columns if name not in stored]

    def is_stray(self, times: np.ndarray) -> np.ndarray:
        assert self.usual_times is not None
        return times != times.clip(*self.usual_times)

    def _events_of(self, block: Block) -> EventBlock:
        config, raw = self.config, {role: block.table[name] for role, name in self.columns.items()}
        try:
            events = {role: canonical(to_ids(raw[role], self.source.decimal)) for role in ("user", "item")}
            numbers = {
                role: to_numbers(raw[role], self.source) for role in ("rating", "propensity") if role in raw
            }
        except InputError as error:
            raise InputError(f"{block.file}: {error}") from error
        rows = len(block.lines)
        # A row is rejected for the first fault that it has.
        faults = {GIVEN_TWICE: np.full(rows, block.file in self.copies)}
        if config.ignored_events:
            faults[IGNORED_EVENT] = has_type(raw["event"], config.ignored_events)
        faults[ANONYMOUS] = among(events["user"].fill_null(""), config.anonymous_users)
        faults[NO_USER] = _is_null(events["user"])
        faults["no item"] = _is_null(events["item"])
        if config.positive_events is not None:
            faults["no event type"] = _is_null(to_text(raw["event"]))
        if self.has_time:
            events["time"], faults["no time"], faults["unreadable time"] = self.times.parse(_stamps(raw))
        if self.usual_times is not None:
            faults[STRAY_TIME] = self.is_stray(events["time"])
        if self.has_rating:
            rating, unreadable = numbers["rating"]
            faults["unreadable rating"] = unreadable | (np.abs(rating) > np.finfo(np.float32).max)
            events["rating"] = np.where(faults["unreadable rating"], 0, rating).astype(np.float32)
            if config.positive_from is not None:
                faults["no rating"] = np.isnan(rating)
        if self.has_propensity:
            chance, unreadable = numbers["propensity"]
            faults["propensity not in (0, 1]"] = unreadable | (chance <= 0) | (chance > 1)
            events["propensity"] = np.clip(chance, np.finfo(np.float32).tiny, 1).astype(np.float32)
        if "randomized" in raw:
            events["randomized"], faults["randomized neither yes nor no"] = flags(raw["randomized"])
        for name, column in self.context.items():
            events[CONTEXT_PREFIX + name] = to_labels(block.table[column], self.source.decimal)
        outcomes = {name: block.table[name] for name in self.outcomes}
        is_kept = ~np.logical_or.reduce(list(faults.values()))
        found = verdicts(config, is_kept, events.get("rating"), raw.get("event"), outcomes)
        if outcomes or "event" in raw:
            events[UNDOES] = found.undoes
        if others := self.other_columns:
            events[ORIGIN] = origins(block.table.select(others))
        ids = {role: events.pop(role) for role in ("user", "item")}
        table = pa.table({**ids, "liked": found.liked, **events})
        kept, rejected = _without_faults(
            table, faults, replace(block, table=block.table.drop_columns(others))
        )
        return EventBlock(kept, rejected, block.file, found.lost)


def _without_faults(
    events: pa.Table, faults: dict[str, np.ndarray], block: Block
) -> tuple[pa.Table, pa.Table]:
    keep, rejected = np.ones(len(events), bool), [block.rejected]
    for reason, faulty in faults.items():
        if len(rows := np.flatnonzero(faulty & keep)):
            cells = [to_text(plain(column).take(rows)).fill_null("") for column in block.table.columns]
            text = pc.binary_join_element_wise(*cells, ",")
            rejected.append(rejected_rows(block.file, block.lines[rows], reason, text))
            keep[rows] = False
    return (events, block.rejected) if keep.all() else (events.filter(keep), in_line_order(rejected))


def _stamps(raw: dict[str, Column]) -> Column:
    if "clock" not in raw:
        return raw["time"]
    return pc.binary_join_element_wise(days_of(raw["time"]), to_text(raw["clock"]).fill_null(""), " ")


def _is_null(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


def open_events(config: EventConfig, path: str | None = None) -> EventSource:
    """Work out how the log is to be read, or say which key has to settle it."""
    source = open_source(config, path)
    sample = source.sample()
    roles = Roles(source, config, sample)
    columns, guesses = roles.columns, [*source.guesses, *roles.guesses]
    context = {name: source.column(name, "data.context") for name in config.context}
    if "event" in columns and columns["event"] not in context.values():
        context[EVENT_TYPE] = columns["event"]
    source.require(list(dict.fromkeys([*columns.values(), *context.values()])))
    refuse_nested(columns | context, sample)
    times, zone = TimeParser(), config.time_zone
    if "time" in columns:
        times, time_guesses = guess_time_parser(source, config, columns["time"], sample[columns["time"]])
        guesses += time_guesses
        zone = zone_named_by(sample[columns["time"]]) if zone == "UTC" else zone
    outcomes = outcome_columns(source, config, columns, sample)
    guesses += [
        *like_guesses(source, config, columns, outcomes, sample),
        *doubtful_ids(config, columns, sample),
    ]
    return EventSource(source, config, columns, times, guesses, context, outcomes, zone)
