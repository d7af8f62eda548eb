"""Simulated users as they go through a session: what they are shown, how they rate it, and their mood."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.seeds import mix, uniform
from lightning_ccf.data.simulator import world
from lightning_ccf.data.simulator.config import ALL_ZERO, Strengths
from lightning_ccf.data.simulator.loggers import make_logger

LIKE_FROM = 4
_CANDIDATES = 16
# What a user has seen is remembered modulo this, which at worst passes over an unseen candidate.
_SEEN_SLOTS = 2048
_MOOD_MEMORY = np.float32(0.7)
# At strength 1 a mood moves the logit as much as taste does.
_MOOD_WEIGHT = 1.5
_TYPICAL_MOODS = 32
_EVENTS_BEFORE_A_TYPICAL_MOOD = 16
_USERS_AT_ONCE = 128


class KeyedDraws:
    """Stands in for numpy's Generator. A row's draws follow from its key, whatever rows are beside it."""

    def __init__(self, keys: NDArray[np.uint64]) -> None:
        self._keys, self._calls = keys, 0

    def random(self, size: tuple[int, ...]) -> NDArray[np.float64]:
        self._calls += 1
        columns = np.arange(np.prod(size[1:], dtype=int))
        return uniform(self._keys[: size[0], None], self._calls, columns).reshape(size)

    def integers(self, high: int, size: tuple[int, ...]) -> NDArray[np.int64]:
        return (self.random(size) * high).astype(np.int64)

    def standard_exponential(self, size: tuple[int, ...], dtype: type[np.float32]) -> world.Floats:
        return -np.log(self.random(size)).astype(dtype)

    def logistic(self, size: tuple[int, ...]) -> NDArray[np.float64]:
        draws = self.random(size)
        return np.log(draws / (1 - draws))


@dataclass(frozen=True)
class Graph:
    """Everything that decides how events come about."""

    seed: int
    items: int
    logger: str = "embedding"
    strengths: Strengths = ALL_ZERO

    @property
    def catalogue(self) -> world.Catalogue:
        return world.catalogue(self.seed, self.items)

    def typical_moods(self, numbers: NDArray[np.integer]) -> world.Floats:
        """[users, 32, 8]: draws from P(mood | user), each at the end of a history of its own."""
        parts = [np.zeros((0, world.DIMENSION), np.float32)]
        for start in range(0, len(numbers), _USERS_AT_ONCE):
            users = numbers[start : start + _USERS_AT_ONCE]
            keys = mix(self.seed, users[:, None], np.arange(_TYPICAL_MOODS)).ravel()
            audience = Audience(self, np.repeat(users, _TYPICAL_MOODS), KeyedDraws(keys))
            for _ in range(_EVENTS_BEFORE_A_TYPICAL_MOOD):
                audience.log_event(len(keys))
            parts.append(audience.moods(len(keys)))
        return np.concatenate(parts).reshape(len(numbers), _TYPICAL_MOODS, world.DIMENSION)


class Audience:
    """A block of users. Each method acts on the block's first rows, which are the users still active."""

    def __init__(
        self, graph: Graph, numbers: NDArray[np.integer], random: np.random.Generator | KeyedDraws
    ) -> None:
        self._strengths, self._random = graph.strengths, random
        self._users, self._items = world.Users.of(graph.seed, numbers), graph.catalogue
        self._logger = make_logger(graph.logger, self._items, len(numbers))
        self._seen = np.zeros(len(numbers) * _SEEN_SLOTS, bool)
        self._recent = np.zeros((len(numbers), world.DIMENSION), np.float32)

    def moods(self, active: int) -> world.Floats:
        """[active, 8]: what the recent items add to each user's taste just now."""
        recent = self._recent[:active]
        length = np.maximum(np.linalg.norm(recent, axis=1, keepdims=True), 1e-6)
        return recent * (np.float32(_MOOD_WEIGHT * self._strengths.mood) / length)

    def log_event(self, active: int) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """One event for each active user under the logging recommender: its item and its stars."""
        candidates = self._popular((active, _CANDIDATES))
        gumbel = -np.log(self._random.standard_exponential(candidates.shape, np.float32) + np.float32(1e-30))
        seen = self._seen[self._slots(candidates)]
        return self.respond(candidates, self._logger.scores(candidates) + gumbel - np.float32(1000) * seen)

    def respond(
        self, candidates: NDArray[np.int32], priorities: NDArray[np.floating]
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """Each user rates one of the [active, n] candidates: without selection, the first by priority."""
        rows = np.arange(len(candidates))
        if self._strengths.selection:
            # Under Gumbel noise, adding a log weight is the same as rating with a chance in proportion to it.
            every_rating = self._stars(candidates)
            choice = np.argmax(priorities + self._strengths.selection / 2 * every_rating, axis=1)
            items, stars = candidates[rows, choice], every_rating[rows, choice]
        else:
            items = candidates[rows, np.argmax(priorities, axis=1)]
            stars = self._stars(items[:, None])[:, 0]
        if self._strengths.accidents:
            strays = self._popular((len(rows), 1))
            accidental = self._random.random((len(rows),)) < self._strengths.accidents
            accidental &= ~self._seen[self._slots(strays)[:, 0]]
            items = np.where(accidental, strays[:, 0], items)
            stars = np.where(accidental, np.int8(LIKE_FROM), stars)
        self._observe(items, stars)
        return items, stars

    def _popular(self, size: tuple[int, int]) -> NDArray[np.int32]:
        return self._items.by_popularity[self._random.integers(len(self._items.by_popularity), size=size)]

    def _slots(self, items: NDArray[np.int32]) -> NDArray[np.int64]:
        return np.arange(len(items))[:, None] * _SEEN_SLOTS + (items & (_SEEN_SLOTS - 1))

    def _stars(self, items: NDArray[np.int32]) -> NDArray[np.int8]:
        rows = np.repeat(np.arange(len(items)), items.shape[1])
        moods = self.moods(len(items))[rows] if self._strengths.mood else None
        logits = world.like_logits(self._users, rows, self._items, items.ravel(), moods)
        return world.stars_of(logits.reshape(items.shape) + self._random.logistic(size=items.shape))

    def _observe(self, items: NDArray[np.int32], stars: NDArray[np.int8]) -> None:
        self._logger.observe(items, stars >= LIKE_FROM)
        self._seen[self._slots(items[:, None])] = True
        if self._strengths.mood:
            recent = self._recent[: len(items)]
            recent *= _MOOD_MEMORY
            recent += self._items.vectors[items]
