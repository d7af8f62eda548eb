"""What the lists are for, and so which requests a model is trained and scored on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import mix
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.counting import occurrences_before
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.data.log.prepared import TEST, TRAIN, VALIDATION, PreparedLog, Sequences
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.network.batching.ragged import owners
from lightning_ccf.recommender.ranking.config import NEXT, spelled

USERS_PER_BLOCK = 512
# Randomized rows are of use once they hold so many likes, and as many others. To choose an epoch takes more.
LEAST_RANDOMIZED, _LEAST_TO_CHOOSE_BY = 10, 100
_SPLITS = {"leave_one_out": "holds out each user's next like", "random": "holds out events at random"}


@dataclass(frozen=True)
class Horizon:
    """The horizon of one log. Times are in nanoseconds.

    Attributes:
        split: How the log is split: `time`, `leave_one_out` or `random`.
        window: Under a split by time, how long a list must last. None stands for the next visit.
        starts: When each held-out split starts, where that is known.
        limit: How much of a held-out split is scored. None stands for all.
        baskets: Whether a user's events at one time are one visit.
        randomized: The splits that are judged by their randomized rows alone, where rated items are ranked.
        daily: Whether what is asked of a user in one day, in UTC, is one request.
    """

    split: str = "random"
    window: int | None = None
    starts: tuple[int, ...] = ()
    limit: int | None = None
    baskets: bool = True
    randomized: tuple[int, ...] = ()
    daily: bool = False

    @classmethod
    def of(cls, config: RecommenderConfig, log: PreparedLog) -> "Horizon":
        rarer = [min(counts) for counts in log.randomized or [[0]] * len(SPLIT_NAMES)]
        sampled = rarer[VALIDATION] * min(1, config.evaluation.sample_users / log.users)
        enough = {VALIDATION: sampled >= _LEAST_TO_CHOOSE_BY, TEST: rarer[TEST] >= LEAST_RANDOMIZED}
        return replace(
            cls._in_time(config, log), randomized=tuple(split for split in enough if enough[split])
        )

    @classmethod
    def _in_time(cls, config: RecommenderConfig, log: PreparedLog) -> "Horizon":
        how, wanted = log.manifest["split"], config.ranker.horizon
        split = log.manifest["settings"]["data.split"]
        if split != "time":
            if wanted and (wanted, split) != (NEXT, "leave_one_out"):
                cause = f"data.split={split} {_SPLITS[split]}" if log.has_time else "this log has no times"
                raise InputError(
                    f"ranker.horizon={wanted} needs a split by time, and {cause}. Leave it unset."
                )
            return cls(split)
        keys = (key for key in ("validation_from", "test_from") if key in how)
        starts = tuple(int(np.datetime64(how[key].removesuffix("Z"), "ns").astype(np.int64)) for key in keys)
        horizon = cls(split, config.ranker.window, starts, config.ranker.window, config.data.baskets)
        if wanted == NEXT or (wanted and not starts):
            return horizon
        # Users are hashed to shards, so the first is a random sample of them.
        users = log.sequences(0)
        assert users.times is not None
        if wanted:
            horizon._check(users, wanted)
            return horizon
        times = users.times[users.split < TEST] if log.randomized_test else users.times
        # An update has no validation window, and takes a tenth of the log as a new run would.
        start, end = (*starts, int(times.max()))[:2] if starts else np.quantile(times, [0.9, 1]).astype(int)
        return replace(horizon, window=max(1, int(end - start)))

    def _check(self, users: Sequences, wanted: str) -> None:
        assert users.times is not None and self.window is not None
        span = self.starts[0] - users.times[users.split == TRAIN].min(initial=self.starts[0])
        if self.window > span:
            raise InputError(
                f"ranker.horizon={wanted} is longer than the {spelled(span)} that the training rows last. "
                "Shorten it, or give a longer log."
            )
        if not (
            users.liked & (users.split == VALIDATION) & (users.times < self.starts[0] + self.window)
        ).any():
            raise InputError(f"The first {wanted} of the validation rows hold no like. Raise ranker.horizon.")

    @property
    def by_time(self) -> bool:
        return self.split == "time"

    @property
    def rolls(self) -> bool:
        """Whether each visit is asked for apart, from all of the user's events before it."""
        return self.by_time and self.window is None

    @property
    def day_by_day(self) -> "Horizon":
        """For rows that were shown in a list of the day, which was made from all earlier events."""
        return replace(self, window=None, limit=None, daily=True)

    def start_of(self, split: int) -> int | None:
        return self.starts[split - VALIDATION] if split - VALIDATION < len(self.starts) else None

    def requests(
        self,
        users: Sequences,
        earlier: NDArray[np.bool_],
        asked: NDArray[np.bool_],
        moment: int | None,
        visits: int,
    ) -> Iterator[tuple[Sequences, Sequences]]:
        """Blocks of histories, each with the `asked` events that are to be found from it.

        A user makes one request at the `moment`, from their `earlier` events. Where histories roll, they make
        one at each of up to `visits` of their visits.
        """
        owner = owners(users)
        if self.rolls:
            yield from self._rolling(users, owner, asked, visits)
            return
        rows = np.unique(owner[asked])
        for start in range(0, len(rows), USERS_PER_BLOCK):
            block = rows[start : start + USERS_PER_BLOCK]
            history, later = (users.only(flags).take(block) for flags in (earlier, asked))
            yield replace(history, moments=None if moment is None else np.full(len(block), moment)), later

    def _rolling(
        self, users: Sequences, owner: NDArray[np.int64], asked: NDArray[np.bool_], most: int
    ) -> Iterator[tuple[Sequences, Sequences]]:
        assert users.times is not None
        begins = (
            (np.diff(owner, prepend=-1) != 0) | (np.diff(users.times, prepend=0) != 0) | (not self.baskets)
        )
        borders = np.append(np.flatnonzero(begins), len(owner))
        visits = np.unique(np.cumsum(begins)[asked] - 1)
        first, ends = borders[visits], borders[1:].copy()
        if self.daily and len(visits):
            days = users.times[first] // DAY
            opens = np.append(True, (np.diff(owner[first]) != 0) | (np.diff(days) != 0))
            ends[visits[opens]] = ends[visits[np.append(opens[1:], True)]]
            visits, first = visits[opens], first[opens]
        order = np.argsort(mix(users.keys[owner[first]], first - users.offsets[owner[first]]), kind="stable")
        visits = np.sort(visits[order][occurrences_before(owner[first][order]) < most])
        # A user's requests stay in one block, since the intervals sum them there.
        whose = owner[borders[visits]]
        cuts = np.unique(np.searchsorted(whose, whose[::USERS_PER_BLOCK]))[1:]
        for part in np.split(visits, cuts) if len(visits) else ():
            first, end = borders[part], ends[part]
            block = users.take(owner[first])
            request = owners(block)
            event = np.arange(len(request)) + (users.offsets[owner[first]] - block.offsets[:-1])[request]
            history = replace(block.only(event < first[request]), moments=users.times[first])
            yield history, block.only((event >= first[request]) & (event < end[request]) & asked[event])
