"""What shared code needs of a task, and what a task needs of the runtime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from lightning_ccf.core.batches import Batch
from lightning_ccf.core.config import RunConfig
from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.storage import Location

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    from lightning_ccf.core.module import TaskModule

Item = TypeVar("Item")
Result = TypeVar("Result")

# Maps a feed's `train_batches` over a long, lazy series of fetches, in order and not far ahead.
Stream = Callable[[Callable[[RowRange], list[Batch]], Iterator[RowRange]], Iterator[list[Batch]]]
# What a stage that has ended leaves beside its weights: its curves, and its `best` row of them.
STAGE_RESULT = "result.json"
# The validation score of the lists that would be served, where a stage trains only a part of their model.
SERVED, SERVED_METRIC = "served", "ndcg@10"
Split = Literal["validation", "test"]
# For each finished stage, the tensor file with its best weights.
StageWeights = Mapping[str, Location]
# For each stage, a row an epoch: `epoch`, `step`, `seconds`, `train/<term>` and `validation/<metric>`.
Curves = Mapping[str, Sequence[Mapping[str, float]]]


# The column of 16-bit numbers by which an engine brings rows together.
SHUFFLE_KEY = "shuffle key"


class Noted(NamedTuple):
    """Rows, which travel between processes as Arrow, and something small that was learnt of them."""

    table: "pa.Table"
    note: Any = None


class Rows(Protocol):
    """Tables that an engine has read and holds outside this process's memory."""

    @property
    def notes(self) -> Sequence[Any]:
        """Of each table, in the order of the input."""

    def by_range(
        self, starts: Sequence[int], function: Callable[[int, "pa.Table"], Result], label: str
    ) -> list[Result]:
        """Call the function with the number and the rows of each range of keys, even an empty one.

        Rows with one key keep the order of the input. The key itself is left out.
        """


class Engine(Protocol):
    """Runs a picklable function over small, picklable items: in this process, or on Ray Data."""

    @property
    def device(self) -> str:
        """The torch device that functions mapped with `on_device=True` should use."""

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, on_device: bool = False
    ) -> Iterator[Result]:
        """Results in the items' order. A function may be run again after a fault."""

    def read(
        self, reader: Callable[[Item], Iterator[Noted]], items: Sequence[Item], label: str, scratch: Location
    ) -> AbstractContextManager[Rows]:
        """Hold the tables of each item. They agree in their columns, and each is sorted by `SHUFFLE_KEY`."""


class BatchSource(Protocol):
    """A stage's data. It is picklable and knows nothing of Ray, which may run it in any process."""

    @property
    def shard_rows(self) -> Sequence[int]:
        """Training rows in each shard."""

    @property
    def rows_per_fetch(self) -> int:
        """About how many rows one call of `train_batches` should make."""

    @property
    def train_batches(self) -> Callable[[RowRange], list[Batch]]:
        """A method or a `Pipeline` that makes a range's batches: a pure function, safe in threads."""

    def validation_batches(self, rank: int, world_size: int) -> Iterator[Batch]:
        """This rank's share, which may be empty. Together the ranks see each row once."""


@runtime_checkable
class RegroupsRows(Protocol):
    """A batch source that does not fill its batches in the range's order, as when it sorts rows by length."""

    def steps_of_rows(self, rows: RowRange) -> "NDArray[np.int64]":
        """For each row, in the slices' order, the step whose batch holds it."""


@dataclass(frozen=True)
class Goal:
    metric: str
    mode: Literal["min", "max"]

    def prefers(self, value: float, other: float) -> bool:
        return value < other if self.mode == "min" else value > other


class Stage(Protocol):
    """One training run to an early stop. It is picklable."""

    @property
    def name(self) -> str: ...

    @property
    def goal(self) -> Goal:
        """The validation metric that picks the best epoch."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """All that its result depends on. Trials whose stages agree on this share one run of it."""

    def module(self, earlier: StageWeights) -> "TaskModule": ...

    def feed(self, earlier: StageWeights) -> BatchSource: ...


@dataclass(frozen=True)
class Schedule:
    """So many epochs, with no early stop. The last one's weights are kept."""

    epochs: int
    validated: bool = False


@runtime_checkable
class Scheduled(Protocol):
    def schedule(self, earlier: StageWeights) -> Schedule | None:
        """None where the stage stops early after all, and keeps its best epoch."""


@runtime_checkable
class Skippable(Protocol):
    def is_needed(self, earlier: StageWeights) -> bool:
        """Whether the stage is run. If not, it has no weights and no result."""


class Groundwork(Protocol):
    """Files that the engine makes before any training. Stages find their folder under its `name`."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """All that the files depend on."""

    @property
    def stages(self) -> Sequence[Stage]:
        """The stages that train on those files, ahead of the task's own."""

    def lay(self, folder: Location, engine: Engine) -> Mapping[str, Any]:
        """Write the files, and return a summary in JSON. It is kept beside the folder, as STAGE_RESULT."""


@runtime_checkable
class HasGroundwork(Protocol):
    def groundwork(self, prepared: Location) -> Groundwork | None: ...


@runtime_checkable
class Concludes(Protocol):
    def verdict(self, metrics: Mapping[str, Any]) -> list[str]:
        """The finding in a few sentences, from the content of metrics.json."""


@runtime_checkable
class CatchesUp(Protocol):
    """A task that trains on its held-out rows too, once every choice has been made."""

    def catch_up_stages(self, stages: Sequence[Stage]) -> Sequence[Stage]:
        """What follows the task's own `stages`. Its `save` works with or without their weights."""


def all_stages(task: "Task", prepared: Location) -> list[Stage]:
    stages = task.stages(prepared)
    return [*stages, *(task.catch_up_stages(stages) if isinstance(task, CatchesUp) else ())]


@dataclass(frozen=True)
class InputSummary:
    """`fingerprint` changes when the input's content does; `size` is roughly its bytes."""

    fingerprint: str
    size: int


@dataclass(frozen=True)
class Evaluation:
    """One split's scores. `details` is what the report needs beyond them; all of it fits in JSON."""

    metrics: dict[str, float]
    rows: int
    baselines: dict[str, dict[str, float]]
    details: dict[str, Any]
    # The scores of parts of the model. Each stands in metrics.json under its own name.
    parts: dict[str, dict[str, float]] = field(default_factory=dict)


class Task(Protocol):
    """Built from its config alone. Importing and building one loads neither torch nor Lightning."""

    @property
    def config(self) -> RunConfig: ...

    def check_input(self) -> InputSummary:
        """Look at the raw input, quickly, and raise InputError for what is plainly wrong with it."""

    def preparation_settings(self) -> dict[str, Any]:
        """The dotted keys that shape the prepared data, with their values; paths left out."""

    def prepare(self, out: Location, engine: Engine) -> None:
        """Write a prepared data set, its manifest last."""

    def stages(self, prepared: Location) -> Sequence[Stage]: ...

    def save(
        self, prepared: Location, weights: StageWeights, out: Location, engine: Engine, whole: bool = True
    ) -> None:
        """Write the saved model. A job that is not `whole`, such as a search's trial, has not caught up."""

    def evaluate(
        self, model: Location, prepared: Location, split: Split, engine: Engine, out: Location | None = None
    ) -> Evaluation:
        """Score a saved model on one split. Row-level results, if the task has any, go under `out`."""

    def report(self, metrics: Mapping[str, Any], curves: Curves) -> str:
        """The run's HTML page, from the content of metrics.json."""

    def load(self, model: Location, prepared: Location) -> Any:
        """The predictor. It imports neither Ray nor Lightning, and `prepared` may be gone."""
