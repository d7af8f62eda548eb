"""The simulated users and items. Each is a pure function of the seed and its number, so none is stored.

A stored truth is only a seed: changing anything here needs a new version of its format.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed, uniform

Floats = NDArray[np.float32]

DIMENSION = 8
GENRES = 12
GROUP_SHARES = (0.4, 0.3, 0.2, 0.1)
_GROUP_GENEROSITY = np.array([-0.3, 0.5, -1.0, 0.0], np.float32)
_TASTE_WEIGHT = np.float32(1.5 / DIMENSION**0.5)
# The latent score at which a rating reaches 2, 3, 4 and 5 stars. A like is a score above 0.
_STAR_THRESHOLDS = np.array([-2.4, -1.2, 0.0, 1.4], np.float32)
_SLOTS_PER_ITEM = 8
USER_PREFIX, ITEM_PREFIX = "u", "i"


def normals(seed: int, stream: str, numbers: NDArray[np.integer], width: int) -> Floats:
    """[len(numbers), width] standard normal draws (Box-Muller)."""
    columns = []
    for column in range(width):
        radius, angle = (uniform(derive_seed(seed, stream, column, part), numbers) for part in range(2))
        columns.append((np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)).astype(np.float32))
    return np.stack(columns, axis=1)


def ids(prefix: str, numbers: NDArray[np.integer]) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


@dataclass(frozen=True, eq=False)
class Users:
    group: NDArray[np.int64]
    taste: Floats
    generosity: Floats

    @classmethod
    def of(cls, seed: int, numbers: NDArray[np.integer]) -> "Users":
        group = user_groups(seed, numbers)
        centres = normals(seed, "group taste", np.arange(len(GROUP_SHARES)), DIMENSION)
        taste = 0.6 * centres[group] + 0.8 * normals(seed, "taste", numbers, DIMENSION)
        generosity = _GROUP_GENEROSITY[group] + 0.3 * normals(seed, "generosity", numbers, 1)[:, 0]
        return cls(group, taste * _TASTE_WEIGHT, generosity)


def user_groups(seed: int, numbers: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.searchsorted(np.cumsum(GROUP_SHARES[:-1]), uniform(derive_seed(seed, "group"), numbers))


@dataclass(frozen=True, eq=False)
class Catalogue:
    genre: NDArray[np.int8]
    vectors: Floats
    appeal: Floats
    popularity: Floats

    @cached_property
    def by_popularity(self) -> NDArray[np.int32]:
        """A uniform draw from this table is a draw by popularity. Every item is in it."""
        slots = np.maximum(1, np.rint(_SLOTS_PER_ITEM * self.popularity / self.popularity.mean()))
        return np.repeat(np.arange(len(slots), dtype=np.int32), slots.astype(np.int64))


@lru_cache(maxsize=1)
def catalogue(seed: int, items: int) -> Catalogue:
    numbers = np.arange(items)
    genre = (uniform(derive_seed(seed, "genre"), numbers) * GENRES).astype(np.int8)
    centres = normals(seed, "genre vector", np.arange(GENRES), DIMENSION)
    vectors = 0.8 * centres[genre] + 0.6 * normals(seed, "item vector", numbers, DIMENSION)
    quality, luck = normals(seed, "quality", numbers, 2).T
    return Catalogue(genre, vectors, 0.5 * quality, np.exp(0.5 * quality + 1.2 * luck))


def like_logits(
    users: Users,
    rows: NDArray[np.integer],
    items: Catalogue,
    shown: NDArray[np.integer],
    moods: Floats | None = None,
) -> Floats:
    """One for each pair of a user's row and an item. `moods` [pairs, 8] are added to the tastes."""
    tastes = users.taste[rows] if moods is None else users.taste[rows] + moods
    return np.einsum("nd,nd->n", tastes, items.vectors[shown]) + users.generosity[rows] + items.appeal[shown]


def stars_of(noisy_logits: NDArray[np.floating]) -> NDArray[np.int8]:
    """With logistic noise, the chance of 4 stars or more is exactly the sigmoid of the logit."""
    return (1 + np.searchsorted(_STAR_THRESHOLDS, noisy_logits)).astype(np.int8)
