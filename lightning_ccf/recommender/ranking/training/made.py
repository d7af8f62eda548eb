"""The files of a run's groundwork. They are removed once the run's models are saved."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from lightning_ccf.core.storage import Location
from lightning_ccf.core.task import STAGE_RESULT, StageWeights
from lightning_ccf.data.log.layout import write_table
from lightning_ccf.recommender.catalogue import Catalogue
from lightning_ccf.recommender.ranking.features import Names
from lightning_ccf.recommender.ranking.kinds import AnyRanker, ranker_class
from lightning_ccf.recommender.ranking.training.lists import Lists, PastLists
from lightning_ccf.recommender.ranking.training.shown_lists import ShownLists
from lightning_ccf.recommender.signals.signal_set import Signals
from lightning_ccf.store.tensor_file import read_tensors, write_tensors

# The names of the groundwork, and of the stage that trains the first model's ranker.
COUNTING, RANKER = "counts", "ranker"


def lists_class(of_likes: bool) -> type[PastLists]:
    return ShownLists if of_likes else Lists


@dataclass(frozen=True)
class Made:
    folder: Location

    @classmethod
    def among(cls, earlier: StageWeights) -> "Made":
        return cls(earlier[COUNTING])

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `Counting.lay` returned."""
        return (self.folder.parent / STAGE_RESULT).read_json()

    @property
    def names(self) -> Names:
        return Names(**self.summary["features"])

    def lists(self, through: int) -> list[int]:
        """How many lists in each shard's file are of use to a model that learns up to this split."""
        return [counts[through] for counts in self.summary["lists"]]

    def lists_file(self, shard: int) -> Location:
        return self.folder / f"lists-{shard}.safetensors"

    def read_lists(self, shard: int) -> PastLists:
        return lists_class(self.names.of_likes).read(self.lists_file(shard))

    def ranker(self, weights: Location | None) -> AnyRanker:
        """The ranker that a stage ended with, or the untrained one if the stage was skipped."""
        return ranker_class(self.names).from_weights(
            self.names, read_tensors(weights)[0] if weights else None
        )

    def write_signals(self, through: int, signals: Signals) -> None:
        settings, arrays = signals.stored()
        tensors = {name: torch.from_numpy(each) for name, each in arrays.items()}
        write_tensors(self._file(through, "safetensors"), tensors, settings, compact=True)
        write_table(signals.catalogue.table, self._file(through, "parquet"))

    def signals(self, through: int) -> Signals:
        """Those of the model that learns up to this split."""
        tensors, settings = read_tensors(self._file(through, "safetensors"))
        items = pq.ParquetFile(pa.BufferReader(self._file(through, "parquet").read_bytes())).read(
            use_threads=False
        )
        arrays = {name: each.numpy() for name, each in tensors.items()}
        return Signals.restored(Catalogue(items.combine_chunks()), settings, arrays)

    def _file(self, through: int, suffix: str) -> Location:
        return self.folder / f"signals-{through}.{suffix}"
