"""The stage that trains the ranker on its lists, and that stage's batches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lightning_ccf.core.batches import Batch
from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.seeds import uniform
from lightning_ccf.core.task import Goal, Schedule, StageWeights
from lightning_ccf.recommender.config import RecommenderConfig
from lightning_ccf.recommender.evaluation.config import LIST_LENGTH
from lightning_ccf.recommender.network.batching.per_process import PerProcess
from lightning_ccf.recommender.ranking.config import RATES
from lightning_ccf.recommender.ranking.kinds import ranker_class
from lightning_ccf.recommender.ranking.training.lists import PastLists
from lightning_ccf.recommender.ranking.training.made import Made

if TYPE_CHECKING:
    from lightning_ccf.recommender.ranking.training.module import RankerModule

# With fewer lists than this, the first stage's own order is served.
LEAST_LISTS = 200
LISTS_PER_STEP = 64
_STEPS, _EPOCHS = 500, (2, 12)
_LISTS_FOR_SCALES = 2000
# A few hundred users can be told apart by their features, and learned by heart. Noise of this width, in
# standard deviations, prevents that.
_NOISE = 1.5


@dataclass(frozen=True)
class RankerStage:
    """Trains a ranker from the start, on the likes up to the split `through`. `counted` names its lists."""

    name: str
    config: RecommenderConfig
    through: int
    counted: str

    @property
    def goal(self) -> Goal:
        return Goal(f"ndcg@{LIST_LENGTH}", "max")

    @property
    def settings(self) -> dict[str, Any]:
        known = self.config.results_depend_on()
        return {
            "lists": self.counted,
            "through": self.through,
            "rates": self._rates,
            "seed": known["seed"],
            "scaling": known["scaling"],
        }

    @property
    def _rates(self) -> dict[str, float]:
        return self.config.ranker.model_dump(include=RATES)

    def is_needed(self, earlier: StageWeights) -> bool:
        return self._lists(earlier) >= max(LEAST_LISTS, self.config.scaling.max_workers)

    def schedule(self, earlier: StageWeights) -> Schedule:
        return Schedule(int(np.clip(round(_STEPS * LISTS_PER_STEP / self._lists(earlier)), *_EPOCHS)))

    def module(self, earlier: StageWeights) -> "RankerModule":
        from lightning_ccf.recommender.ranking.training.module import RankerModule

        made = Made.among(earlier)
        lists = made.read_lists(int(np.argmax(made.lists(self.through))))
        rows = lists.usable(self.through)
        ranker = ranker_class(made.names)(made.names)
        sample = lists.take(rows[:: -(-len(rows) // _LISTS_FOR_SCALES)])
        ranker.user_scale.fit(torch.from_numpy(lists.users[rows]))
        ranker.item_scale.fit(torch.from_numpy(sample.items[sample.is_real(self.through)]).float())
        steps = self.schedule(earlier).epochs * math.ceil(self._lists(earlier) / LISTS_PER_STEP)
        train = self.config.train.model_copy(update={"batch_size": LISTS_PER_STEP, **self._rates})
        return RankerModule(ranker, train, steps)

    def feed(self, earlier: StageWeights) -> "ListSource":
        return ListSource(Made.among(earlier), self.through, self.config.seed)

    def _lists(self, earlier: StageWeights) -> int:
        return sum(Made.among(earlier).lists(self.through))


@dataclass(frozen=True)
class ListSource:
    """A row is a list. A batch has `users`, `items`, the lists' labels and the users' `noise`."""

    made: Made
    through: int
    seed: int
    rows_per_fetch: int = 2048
    loaded: PerProcess = field(default_factory=PerProcess)

    @property
    def shard_rows(self) -> list[int]:
        return self.made.lists(self.through)

    def train_batches(self, rows: RowRange) -> list[Batch]:
        files, parts, keys = self.loaded.get(_opened, self), [], []
        for part in rows.slices:
            lists, usable = files[part.shard]
            parts.append(lists.take(usable[part.rows()]))
            keys.append(part.shard << 32 | np.arange(len(usable))[part.rows()])
        lists = type(parts[0]).join(parts)
        draws = uniform(self.seed, rows.epoch, np.concatenate(keys)[:, None], np.arange(lists.users.shape[1]))
        arrays = {"users": lists.users, "items": lists.items, **lists.labels(self.through)}
        arrays["noise"] = (_NOISE * (draws - 0.5)).astype(np.float32)
        cut = {name: np.split(each, np.cumsum(rows.batch_sizes)[:-1]) for name, each in arrays.items()}
        return [dict(zip(cut, batch, strict=True)) for batch in zip(*cut.values(), strict=True)]

    def validation_batches(self, rank: int, world_size: int) -> Iterator[Batch]:
        return iter(())


def _opened(source: ListSource) -> dict[int, tuple[PastLists, np.ndarray]]:
    """Each shard's mapped lists, and the rows of them that are usable."""
    shards = (shard for shard, rows in enumerate(source.shard_rows) if rows)
    files = {shard: source.made.read_lists(shard) for shard in shards}
    return {shard: (lists, lists.usable(source.through)) for shard, lists in files.items()}
