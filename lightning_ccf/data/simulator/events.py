"""The logged and the randomized events of a range of users."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lightning_ccf.core.seeds import derive_seed
from lightning_ccf.data.simulator import world
from lightning_ccf.data.simulator.audience import Audience, Graph
from lightning_ccf.data.simulator.config import Simulation

RANDOMIZED_USERS = 100_000
RANDOMIZED_ITEMS = 10
_START = 1_704_067_200  # 2024-01-01, in seconds
_YEAR = 365 * 86_400
# Users are followed in blocks whose state fits the processor's cache.
_BLOCK_USERS = 4096


def graph_of(simulation: Simulation) -> Graph:
    return Graph(simulation.seed, simulation.items, simulation.logger, simulation.strengths)


def logged_events(simulation: Simulation, users: range) -> pa.Table:
    """In order of time."""
    blocks = [users[start : start + _BLOCK_USERS] for start in range(0, len(users), _BLOCK_USERS)]
    columns = [np.concatenate(parts) for parts in zip(*(_follow(simulation, b) for b in blocks), strict=True)]
    order = np.argsort(columns[-1], kind="stable")
    return _table(*(column[order] for column in columns))


def randomized_events(simulation: Simulation, users: range) -> pa.Table:
    """Ratings of items that are drawn uniformly, each in one of the user's typical moods."""
    random = np.random.default_rng(derive_seed(simulation.seed, "randomized", users.start))
    numbers, size = np.arange(users.start, users.stop), simulation.items
    shown = np.concatenate([random.choice(size, RANDOMIZED_ITEMS, replace=False) for _ in users])
    rows = np.repeat(np.arange(len(users)), RANDOMIZED_ITEMS)
    people, items = world.Users.of(simulation.seed, numbers), world.catalogue(simulation.seed, size)
    moods = None
    if simulation.strengths.mood:
        typical = graph_of(simulation).typical_moods(numbers)
        moods = typical[rows, random.integers(typical.shape[1], size=len(rows))]
    logits = world.like_logits(people, rows, items, shown, moods)
    stars = world.stars_of(logits + random.logistic(size=len(logits)))
    times = _START + _YEAR + np.tile(np.arange(RANDOMIZED_ITEMS), len(users))
    return _table(numbers[rows], shown, stars, times)


def _follow(simulation: Simulation, users: range) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    random = np.random.default_rng(derive_seed(simulation.seed, "log", users.start))
    lengths = _lengths(simulation, users, random)
    longest_first = np.argsort(-lengths, kind="stable")
    numbers, lengths = users.start + longest_first, lengths[longest_first]
    audience = Audience(graph_of(simulation), numbers, random)
    starts = np.cumsum(lengths) - lengths
    shown, stars = np.empty(lengths.sum(), np.int32), np.empty(lengths.sum(), np.int8)
    for step, active in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0]))):
        shown[starts[:active] + step], stars[starts[:active] + step] = audience.log_event(active)
    return np.repeat(numbers, lengths), shown, stars, _times(lengths, random)


def _lengths(simulation: Simulation, users: range, random: np.random.Generator) -> NDArray[np.int64]:
    """Log-normal activity, adding up to exactly these users' share of the rows."""
    first, stop = (simulation.rows * user // simulation.users for user in (users.start, users.stop))
    activity = random.lognormal(sigma=0.6, size=len(users))
    return 1 + random.multinomial(stop - first - len(users), activity / activity.sum())


def _times(lengths: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
    """A user joins in the first half of the year, and is active until its end."""
    joined = np.repeat(random.integers(_YEAR // 2, size=len(lengths)), lengths)
    user = np.repeat(np.arange(len(lengths)), lengths)
    return _START + np.sort(user * _YEAR + random.integers(joined, _YEAR)) % _YEAR


def _table(users: NDArray, items: NDArray, stars: NDArray, times: NDArray) -> pa.Table:
    user, item = world.ids(world.USER_PREFIX, users), world.ids(world.ITEM_PREFIX, items)
    return pa.table({"user": user, "item": item, "rating": stars, "timestamp": times})
