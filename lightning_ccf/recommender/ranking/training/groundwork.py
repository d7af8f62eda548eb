"""What the engine makes before any training: signals at every cut-off, and the ranker's lists from them."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from operator import call
from typing import Any

from lightning_ccf.core.seeds import digest
from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import Engine
from lightning_ccf.data.log.layout import SPLIT_NAMES
from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.recommender.catalogue import Catalogue, IndexedLog
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.horizon import Horizon
from lightning_ccf.recommender.network.plan import candidates_of
from lightning_ccf.recommender.ranking.features import Features
from lightning_ccf.recommender.ranking.kinds import features_for
from lightning_ccf.recommender.ranking.training.cut_offs import cut_offs, lists_wanted
from lightning_ccf.recommender.ranking.training.lists import PastLists, lists_of, requests_at
from lightning_ccf.recommender.ranking.training.made import COUNTING, RANKER, Made, lists_class
from lightning_ccf.recommender.ranking.training.shown_lists import ShownLists
from lightning_ccf.recommender.ranking.training.stage import RankerStage
from lightning_ccf.recommender.saved.model import SavedRecommender
from lightning_ccf.recommender.signals.choosing import Validation, choose_baselines
from lightning_ccf.recommender.signals.counting import Counts, catalogue_at
from lightning_ccf.recommender.signals.cut_off import CutOff
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.recommender.signals.trend import half_lives_of

_MOST_SHARDS_WITH_LISTS = 16
# EASE costs the cube of its items, so with more cut-offs than this it covers a share of them there.
_FEW_CUT_OFFS, _EASE_SHARE = 8, 0.5


@dataclass(frozen=True)
class Counting:
    """A run's groundwork.

    Attributes:
        ends: For each saved model, the last split that it learns.
        learns: Whether there is a ranker to make lists for.
        inherited: A saved model whose items are kept.
        keeps_settings: Whether that model's settings of the signals are kept too, as in an update.
        keeps_ranker: Whether its ranker is kept as well, so that no lists are made.
    """

    config: RecommenderConfig
    log: PreparedLog
    horizon: Horizon
    ends: tuple[int, ...]
    learns: bool
    inherited: Location | None = None
    keeps_settings: bool = False
    keeps_ranker: bool = False
    name: str = COUNTING

    @property
    def settings(self) -> dict[str, Any]:
        config, manifest = self.config, self.log.manifest
        return {
            "data": [manifest["fingerprint"], manifest["settings"]],
            "horizon": asdict(self.horizon),
            "made": [
                self.ends,
                self.learns,
                self.of_likes,
                config.ranker.ease_items,
                config.train.warm_start,
            ],
            "evaluation": config.evaluation.what_validation_reads(),
        }

    @property
    def of_likes(self) -> bool:
        """Whether the ranker is the one that gives chances of a like."""
        return self.learns and candidates_of(self.config, self.log) == "rated"

    @property
    def stages(self) -> list[RankerStage]:
        """Where time does not order the splits, later ones show the ranker nothing new."""
        ends = self.ends if self.horizon.by_time else self.ends[:1]
        names = [RANKER, *(f"{RANKER}-with-{SPLIT_NAMES[end]}" for end in ends[1:])]
        counted = digest(self.settings)
        return [
            RankerStage(name, self.config, end, counted)
            for name, end in zip(names, ends, strict=True)
            if self.learns and not self.keeps_ranker
        ]

    def lay(self, folder: Location, engine: Engine) -> dict[str, Any]:
        """Write the files that `Made` reads, and return their summary. The driver sees only that."""
        (chosen,) = engine.map(self._first_signals, [folder], "Counting signals")
        past = cut_offs(self.log, self.horizon, self.stages[-1].through, self.of_likes) if self.stages else []
        shards = range(min(self.log.shards, _MOST_SHARDS_WITH_LISTS) if past else 0)
        # Two trials may lay one groundwork at once, and neither may delete the other's parts.
        parts = folder / f".parts-{uuid.uuid4().hex}"
        # A cut-off's signals are large, so its lists are made in the task that counts them.
        tasks = [partial(self._later_signals, folder, chosen, CutOff(end)) for end in self.ends[1:]]
        tasks += [partial(self._lists_at, parts, chosen, past, shards, n) for n in range(len(past))]
        list(engine.map(call, tasks, "Making lists at past cut-offs"))
        lists = list(
            engine.map(
                partial(_joined, lists_class(self.of_likes), folder, parts, len(past)),
                shards,
                "Mixing the lists",
            )
        )
        parts.delete()
        return chosen | {"cut_offs": len(past), "lists": lists}

    def features(self, signals: Signals) -> Features:
        return features_for(signals, not self.config.evaluation.excludes_seen, self.horizon.by_time)

    def _first_signals(self, folder: Location) -> dict[str, Any]:
        """Count for the first model, and settle the signals' settings for all."""
        old = SavedRecommender.open(self.inherited) if self.inherited and self.keeps_settings else None
        half_lives = half_lives_of(self.log)
        if old is not None and old.signals.trend is not None:
            # An event that has since been rejected leaves no trace, in the counts or in the log's span.
            half_lives = list(map(min, old.signals.trend.half_lives, half_lives))
        cut = CutOff(self.ends[0])
        log = self._indexed(cut)
        counts = Counts(log, cut, half_lives, self.config.ranker.ease_items, self.of_likes)
        if old is None:
            candidates = candidates_of(self.config, self.log)
            validation = Validation.of(log, candidates, self.config.evaluation, self.horizon)
            signals, baselines = choose_baselines(counts, validation)
        else:
            signals, baselines = counts.signals(old.manifest["signals"]), old.manifest["rankers"]
        Made(folder).write_signals(cut.through, signals)
        return {
            "half_lives": half_lives,
            "signals": {name: signal.settings for name, signal in signals.of_users.items()},
            "baselines": baselines,
            "features": asdict(self.features(signals).names) if self.learns else None,
        }

    def _later_signals(self, folder: Location, chosen: Mapping[str, Any], cut: CutOff) -> None:
        counts = Counts(
            self._indexed(cut), cut, chosen["half_lives"], self.config.ranker.ease_items, self.of_likes
        )
        Made(folder).write_signals(cut.through, counts.signals(chosen["signals"]))

    def _indexed(self, cut: CutOff) -> IndexedLog:
        is_past = cut != CutOff(cut.through)
        inherited = (
            SavedRecommender.open(self.inherited).catalogue if self.inherited and not is_past else None
        )
        if cut == CutOff(TRAIN):
            return IndexedLog(self.log, Catalogue.of(self.log, inherited))
        return IndexedLog(self.log, catalogue_at(self.log, cut, inherited))

    def _lists_at(
        self, folder: Location, chosen: Mapping[str, Any], past: Sequence[CutOff], shards: range, number: int
    ) -> None:
        cut, items, window = past[number], self.config.ranker.ease_items, self.horizon.window
        items = items if len(past) <= _FEW_CUT_OFFS else max(2, round(items * _EASE_SHARE))
        log = self._indexed(cut)
        counts = Counts(log, cut, chosen["half_lives"], items, self.of_likes)
        features = self.features(counts.signals(chosen["signals"]))
        make = ShownLists.of if self.of_likes else lists_of
        end = past[number + 1].moment if number + 1 < len(past) else None
        if cut.moment is not None and window is not None:
            end = cut.moment + window
        most = -(-lists_wanted(self.log) // (len(past) * len(shards)))
        for shard in shards:
            requests = requests_at(log.sequences(shard), cut, end, self.horizon, most, self.of_likes)
            if parts := [make(features, *each, window) for each in requests]:
                lists_class(self.of_likes).join(parts).write(_part(folder, shard, number))


def _part(parts: Location, shard: int, cut_off: int) -> Location:
    return parts / f"{shard}-{cut_off}.safetensors"


def _joined(kind: type[PastLists], folder: Location, parts: Location, cut_offs: int, shard: int) -> list[int]:
    """Write one file with the shard's lists of all cut-offs, so that a batch can mix them.

    The result counts the usable lists for each split that a model may learn up to.
    """
    files = (_part(parts, shard, number) for number in range(cut_offs))
    if not (found := [kind.read(file) for file in files if file.exists()]):
        return [0] * len(SPLIT_NAMES)
    (lists := kind.join(found)).write(Made(folder).lists_file(shard))
    return [len(lists.usable(through)) for through in range(len(SPLIT_NAMES))]
