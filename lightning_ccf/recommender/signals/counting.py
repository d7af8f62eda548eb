"""Counts a log's signals at a cut-off, a shard at a time."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from lightning_ccf.data.log.prepared import PreparedLog, Sequences
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.signals.activity import ActivityCounts
from lightning_ccf.recommender.signals.attributes import Attributes
from lightning_ccf.recommender.signals.cut_off import CutOff
from lightning_ccf.recommender.signals.neighbours import MOST_LIKES, Ease, ItemKnn, gram_of
from lightning_ccf.recommender.signals.own_items import OwnItems
from lightning_ccf.recommender.signals.rates import Rates, expected_likes
from lightning_ccf.recommender.signals.repeats import Repeats
from lightning_ccf.recommender.signals.segments import Segments
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.tastes import Tastes
from lightning_ccf.recommender.signals.terms import Floats, UserSignal
from lightning_ccf.recommender.signals.trend import TrendCounts, now_of


def catalogue_at(log: PreparedLog, cut: CutOff, inherited: Catalogue | None = None) -> Catalogue:
    """The items that are known at the cut-off, the commonest at that time first."""
    counts = np.zeros((2, log.manifest["items"]), np.int64)
    for users in map(cut.counted, map(log.sequences, range(log.shards))):
        np.add.at(counts[0], users.items, 1)
        np.add.at(counts[1], users.items[users.liked], 1)
    catalogue = Catalogue.of(log, inherited, counts)
    if cut == CutOff(cut.through):
        return catalogue
    # The log's own numbers follow later counts, and so must not break ties.
    return Catalogue(
        catalogue.table.sort_by([("events", "descending"), ("id", "ascending")]).combine_chunks()
    )


class Counts:
    """The sums over all shards that the signals are made from. Their size does not depend on the events.

    Nearest neighbours and segments are taken from `sample`, the likes of the first shards' users.
    """

    def __init__(
        self, log: IndexedLog, cut: CutOff, half_lives: list[float], ease_items: int, with_rates: bool = False
    ) -> None:
        self._log = log
        size, self._head = len(log.catalogue), min(ease_items, log.catalogue.trained)
        self.gram: Floats = np.zeros((self._head, self._head), np.float32)
        shards = map(cut.counted, map(log.sequences, range(log.log.shards)))
        # Users are hashed to shards, so the first is a random sample of them.
        first = next(shards)
        now = now_of(first) if half_lives else 0
        activity, trend = ActivityCounts(size, half_lives, now), TrendCounts(size, half_lives, now)
        sample: list[Sequences] = []
        self._expected = np.zeros(size) if with_rates else None
        for users in chain([first], shards):
            own = OwnItems.among(users, size)
            self.gram += gram_of(users, own, self._head)
            activity.add(users, own)
            if self._expected is not None:
                np.add.at(self._expected, users.items, expected_likes(users, log.catalogue.like_rate))
            if half_lives:
                trend.add(users, own)
            if sum(len(part.items) for part in sample) < MOST_LIKES:
                sample.append(users.only(users.liked))
        self.activity, self._trend = activity.activity(), trend.trend() if half_lives else None
        self.sample = Sequences.join(sample)

    def signals(self, settings: Mapping[str, Any]) -> Signals:
        """Of `had`, `item_knn` and `ease`, those are made that the `settings` name."""
        catalogue, of_users = self._log.catalogue, dict[str, UserSignal]()
        if self.sample.features is not None:
            of_users["segments"] = Segments.fit(self.sample, self._head)
        if "had" in settings:
            of_users["had"] = Repeats.of(catalogue, self.activity, settings["had"])
        if "item_knn" in settings:
            # In a long tail, an item with one event has only that user's other items for neighbours.
            of_users["item_knn"] = ItemKnn.fit(
                self.sample, max(self._head, int((catalogue.events > 1).sum())), settings["item_knn"]
            )
        if "ease" in settings:
            of_users["ease"] = Ease.fit(self.gram, settings["ease"])
        attributes = Attributes.of(self._log)
        return Signals(
            catalogue,
            self._trend,
            None,
            of_users,
            self.activity,
            attributes,
            Tastes.of(self.gram),
            None if self._expected is None else Rates.of(catalogue, self._expected, attributes),
        )
