"""All that a stage needs to go on after an interruption, in one file that holds no code."""

from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from lightning_ccf.artifacts.tensor_file import read_tensors, write_tensors
from lightning_ccf.core.formats import CHECKPOINT
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.storage import Location

_PREFIX = "step-"
# The one before the newest stays, in case the newest is damaged later.
_KEPT = 2


@dataclass
class Position:
    """The next step to take. Random state is derived from it, so none is stored."""

    epoch: int = 0
    step: int = 0
    total_steps: int = 0
    seconds: float = 0.0
    best_epoch: int | None = None
    curve: list[dict[str, float]] = field(default_factory=list)
    # How this epoch's steps were divided: [first step, ranks, batch size], once more for each change.
    layouts: list[list[int]] = field(default_factory=list)
    # The part of `seconds` that the mean rank spent waiting for batches.
    seconds_waited: float = 0.0

    def continue_with(self, ranks: int, batch_size: int) -> None:
        if not self.step:
            self.layouts = []
        if not self.layouts or self.layouts[-1][1:] != [ranks, batch_size]:
            self.layouts.append([self.step, ranks, batch_size])


@dataclass
class Checkpoint:
    position: Position = field(default_factory=Position)
    module: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    term_totals: Tensor | None = None

    @classmethod
    def newest(cls, folder: Location) -> "Checkpoint":
        """An empty checkpoint where there is none."""
        files = _files(folder)
        if not files:
            return cls()
        tensors, note = read_tensors(files[-1])
        position = Position(**CHECKPOINT.check(note, files[-1])["position"])
        parts = (_part(tensors, name) for name in ("module", "optimizer", "best"))
        module, optimizer, best = parts
        return cls(position, module, optimizer, best, tensors.get("term_totals"))

    def capture(self, module: TaskModule, optimizer: torch.optim.Optimizer) -> None:
        self.module = module.state_dict()
        self.term_totals = module.term_totals if self.position.step else None
        self.optimizer = {
            f"{index}/{name}": value
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, module: TaskModule, optimizer: torch.optim.Optimizer) -> None:
        if not self.module:
            return
        module.load_state_dict(self.module)
        module.term_totals = None if self.term_totals is None else self.term_totals.to(module.device)
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in self.optimizer.items():
            index, _, name = key.partition("/")
            state.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        self.module, self.optimizer = {}, {}

    def write(self, folder: Location) -> None:
        parts = {"module": self.module, "optimizer": self.optimizer, "best": self.best}
        tensors = {f"{part}/{name}": value for part, named in parts.items() for name, value in named.items()}
        if self.term_totals is not None:
            tensors["term_totals"] = self.term_totals
        file = folder / f"{_PREFIX}{self.position.total_steps:012d}.safetensors"
        write_tensors(file, tensors, CHECKPOINT.stamp({"position": asdict(self.position)}))
        for old in _files(folder)[:-_KEPT]:
            old.delete()


def _files(folder: Location) -> list[Location]:
    return [file for file in folder.children() if file.name.startswith(_PREFIX)]


def _part(tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}/"
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
