"""The recommenders that make the log. They see a user's history, and never the user's taste.

Each follows a block of users at once. The users still active at a step are the block's first rows.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.data.simulator.world import DIMENSION, Catalogue, Floats


class Logger(Protocol):
    def scores(self, candidates: NDArray[np.int32]) -> Floats:
        """[users, candidates] logits of being shown."""

    def observe(self, shown: NDArray[np.int32], liked: NDArray[np.bool_]) -> None: ...


class EmbeddingLogger:
    """Like the models that we train: an item's vector times a recency-weighted state of the history."""

    def __init__(self, items: Catalogue, users: int) -> None:
        self.vectors = items.vectors
        self.state = np.zeros((users, DIMENSION), np.float32)

    def scores(self, candidates: NDArray[np.int32]) -> Floats:
        state = self.state[: len(candidates)]
        direction = state / np.maximum(np.linalg.norm(state, axis=1, keepdims=True), 1e-6)
        return 2 * (self.vectors.take(candidates, axis=0) @ direction[:, :, None])[:, :, 0]

    def observe(self, shown: NDArray[np.int32], liked: NDArray[np.bool_]) -> None:
        state = self.state[: len(shown)]
        state *= 0.8
        state += np.where(liked, 1.0, -0.5)[:, None] * self.vectors[shown]


class RuleLogger:
    """A shop's rules, with no vectors: more of the genre last liked, less of the one last disliked."""

    def __init__(self, items: Catalogue, users: int) -> None:
        self.genre = items.genre
        self.last_liked = np.full(users, -1, np.int8)
        self.last_disliked = np.full(users, -1, np.int8)

    def scores(self, candidates: NDArray[np.int32]) -> Floats:
        genre, active = self.genre[candidates], len(candidates)
        more, less = genre == self.last_liked[:active, None], genre == self.last_disliked[:active, None]
        return (4 * more - 2 * less).astype(np.float32)

    def observe(self, shown: NDArray[np.int32], liked: NDArray[np.bool_]) -> None:
        np.copyto(self.last_liked[: len(shown)], self.genre[shown], where=liked)
        np.copyto(self.last_disliked[: len(shown)], self.genre[shown], where=~liked)


class MixedLogger:
    """Halfway between the other two: the mean of their scores."""

    def __init__(self, items: Catalogue, users: int) -> None:
        self.embedding, self.rules = EmbeddingLogger(items, users), RuleLogger(items, users)

    def scores(self, candidates: NDArray[np.int32]) -> Floats:
        return (self.embedding.scores(candidates) + self.rules.scores(candidates)) / 2

    def observe(self, shown: NDArray[np.int32], liked: NDArray[np.bool_]) -> None:
        self.embedding.observe(shown, liked)
        self.rules.observe(shown, liked)


_LOGGERS: dict[str, Callable[[Catalogue, int], Logger]] = {
    "embedding": EmbeddingLogger,
    "mixed": MixedLogger,
    "rules": RuleLogger,
}


def make_logger(name: str, items: Catalogue, users: int) -> Logger:
    return _LOGGERS[name](items, users)
