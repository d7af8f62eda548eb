"""Which events are for training, validation and the test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.seeds import derive_seed, mix
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.events.dates import DAY
from lightning_ccf.data.log.buckets import Bucket
from lightning_ccf.data.log.config import LogConfig
from lightning_ccf.data.log.layout import TEST, TRAIN, VALIDATION
from lightning_ccf.data.log.order_statistics import Sketch, Window, bounds_of, value_at
from lightning_ccf.data.log.sequences import offsets_of


def split_method(config: LogConfig, has_time: bool) -> str:
    if config.split == "time" and not has_time:
        raise InputError(
            f"data.split=time needs times, and {config.path} has none. "
            "Name their column with data.time, or set data.split=random."
        )
    return config.split or ("time" if has_time else "random")


@dataclass(frozen=True)
class CutSplit:
    """Cuts the log where a clock reaches its `cuts`. The clock is the time, or with a seed a random draw.

    Events at the same moment fall on the same side, the later one.
    """

    validation_share: float
    test_share: float
    seed: int | None
    cuts: tuple[int, ...] = ()

    def sketch(self, bucket: Bucket) -> Sketch:
        return Sketch.of(self._counted_clock(bucket))

    def settled(self, sketches: Sequence[Sketch], buckets: Sequence[Location], engine: Engine) -> "CutSplit":
        events = sum(sketch.count for sketch in sketches)
        later = [self.validation_share + self.test_share, self.test_share]
        ranks = [events - held_out for share in later if (held_out := round(share * events))]
        bounds = [bounds_of(rank, sketches) for rank in ranks]
        if all(low == high for low, high in bounds):
            return replace(self, cuts=tuple(low for low, _ in bounds))
        windows = zip(*engine.map(partial(self._windows, bounds), buckets, "Finding the cuts"), strict=True)
        return replace(self, cuts=tuple(map(value_at, ranks, windows)))

    def labels(self, bucket: Bucket) -> NDArray[np.int8]:
        clock = self._clock(bucket)
        labels = np.full(len(clock), TRAIN, np.int8)
        for cut in self.cuts:
            labels += clock >= cut
        labels[bucket.column("appended")] = TEST
        return labels

    def described(self) -> dict[str, Any]:
        if self.seed is not None:
            return {"method": "random"}
        moments = (f"{np.datetime64(cut, 'ns')}Z" for cut in self.cuts)
        return {"method": "time", **dict(zip(("validation_from", "test_from"), moments, strict=False))}

    def remedy(self, starved: int) -> str:
        shares = "Raise data.validation_share" if starved == VALIDATION else "Lower the held-out shares"
        if self.seed is not None:
            return f"{shares}, or use a larger log."
        return f"{shares}, or set data.split to leave_one_out or random, which suit logs with few times."

    def _windows(self, bounds: Sequence[tuple[int, int]], folder: Location) -> list[Window]:
        clock = self._counted_clock(Bucket.load(folder))
        return [Window.of(clock, each) for each in bounds]

    def _counted_clock(self, bucket: Bucket) -> NDArray[np.int64]:
        return self._clock(bucket)[bucket.column("counted") & ~bucket.column("appended") & ~bucket.randomized]

    def _clock(self, bucket: Bucket) -> NDArray[np.int64]:
        if self.seed is None:
            return bucket.column("time")
        user = bucket.column("user")
        position = np.arange(len(user)) - bucket.offsets[user]
        keys = bucket.users["key"].to_numpy()[user]
        return mix(derive_seed(self.seed, "split"), keys, position).view(np.int64)


@dataclass(frozen=True)
class LeaveOneOut:
    """Each held-out like takes the dislikes that follow it along, so that none of them is trained on.

    A user with one like to spare gives it to the test, or to validation when the test is a separate log.
    """

    keep_first_likes: int
    holds_out_test: bool

    def sketch(self, bucket: Bucket) -> Sketch:
        return Sketch.of(np.zeros(0, np.int64))

    def settled(
        self, sketches: Sequence[Sketch], buckets: Sequence[Location], engine: Engine
    ) -> "LeaveOneOut":
        return self

    def labels(self, bucket: Bucket) -> NDArray[np.int8]:
        user, appended = bucket.column("user"), bucket.column("appended")
        running = offsets_of(bucket.column("liked") & ~appended & ~bucket.randomized)
        likes_so_far = running[1:] - running[bucket.offsets[user]]
        likes_to_come = running[bucket.offsets[user + 1]] - running[1:]
        last = TEST if self.holds_out_test else VALIDATION
        labels = np.where(
            likes_so_far > self.keep_first_likes, np.maximum(last - likes_to_come, TRAIN), TRAIN
        )
        return np.where(appended, TEST, labels).astype(np.int8)

    def described(self) -> dict[str, Any]:
        return {"method": "leave_one_out"}

    def remedy(self, starved: int) -> str:
        if starved == TRAIN:
            return "Raise data.keep_first_likes."
        return (
            f"No user has {self.keep_first_likes + 1 + self.holds_out_test} likes. "
            "Lower data.keep_first_likes, or set data.split to time or random."
        )


@dataclass(frozen=True)
class RandomizedHeldOut:
    """Keeps the rows that were shown at random out of training, and half or more of them out of the test.

    The `logged` rule splits the others. By time, whole lists join the test from the untied time `lists_from`:
    the test's first day, or that of the middle randomized row if it is later.
    """

    logged: CutSplit | LeaveOneOut
    holds_out_test: bool
    lists_from: int | None = None

    @classmethod
    def around(
        cls, logged: CutSplit | LeaveOneOut, holds_out_test: bool, buckets: Sequence[Location], engine: Engine
    ) -> "RandomizedHeldOut":
        if not isinstance(logged, CutSplit) or logged.seed is not None:
            return cls(logged, holds_out_test)
        if len(logged.cuts) < 2:
            return cls(logged, False)
        sketches = list(engine.map(_randomized_times, buckets, "Finding the cuts"))
        rows, (validation_from, test_from) = sum(sketch.count for sketch in sketches), logged.cuts
        middle = bounds_of(rows // 2, sketches)[1] if rows else test_from
        later = replace(logged, cuts=(validation_from, max(test_from, middle)))
        return cls(later, True, max(test_from // DAY * DAY, middle))

    def labels(self, bucket: Bucket) -> NDArray[np.int8]:
        labels, is_moved = self.logged.labels(bucket), bucket.randomized
        if self.lists_from is None:
            is_test = (_user_draws(bucket) % 2 == 1) & self.holds_out_test
        else:
            is_test = _untied_times(bucket) >= self.lists_from
            if "propensity" in bucket.events.column_names:
                # An estimate from explored traffic needs the whole of each list.
                is_moved = is_moved | ((bucket.column("propensity") > 0) & (is_test | (labels == TEST)))
        return np.where(is_moved, VALIDATION + is_test, labels).astype(np.int8)

    def described(self) -> dict[str, Any]:
        return self.logged.described()

    def remedy(self, starved: int) -> str:
        return self.logged.remedy(starved)


def _user_draws(bucket: Bucket) -> NDArray[np.int64]:
    """For each event, its user's number below 1,000."""
    return (mix(bucket.users["key"].to_numpy()) % np.uint64(1000)).astype(np.int64)[bucket.column("user")]


def _untied_times(bucket: Bucket) -> NDArray[np.int64]:
    """The day's start and under a microsecond, so that a cut can divide a day's users and no list."""
    return bucket.column("time") // DAY * DAY + _user_draws(bucket)


def _randomized_times(folder: Location) -> Sketch:
    bucket = Bucket.load(folder)
    return Sketch.of(_untied_times(bucket)[bucket.randomized])


SplitRule = CutSplit | LeaveOneOut | RandomizedHeldOut


def split_rule(config: LogConfig, has_time: bool, seed: int) -> CutSplit | LeaveOneOut:
    method = split_method(config, has_time)
    if method == "leave_one_out":
        return LeaveOneOut(config.keep_first_likes, config.test_path is None)
    test_share = config.test_share if config.test_path is None else 0.0
    return CutSplit(config.validation_share, test_share, seed if method == "random" else None)
