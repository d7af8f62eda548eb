"""All that a stage needs to go on after an interruption, in files that hold no code.

`step-N.safetensors` has the position and the small tensors. With several ranks, the large tensors are
divided by rows, and each rank writes its `Share` of them as a file under `parts/`. The first file is written
last, so a checkpoint that has it is whole.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from lightning_ccf.core.errors import UnusableFileError
from lightning_ccf.core.module import TaskModule
from lightning_ccf.core.ranks import Share, joined_blocks
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.job import STEP, STEP_PARTS
from lightning_ccf.store.formats import CHECKPOINT
from lightning_ccf.store.tensor_file import InBlocks, read_tensors, write_tensors

# The one before the newest stays, in case the newest is damaged later.
_KEPT = 2
_DIVIDED_FROM_BYTES = 2**22


@dataclass
class Position:
    """The next step to take. Random state is derived from it, so none is stored."""

    epoch: int = 0
    step: int = 0
    total_steps: int = 0
    seconds: float = 0.0
    best_epoch: int | None = None
    curve: list[dict[str, float]] = field(default_factory=list)
    # How this epoch's steps were divided: [first step, *ShardSampler.layout], once more for each change.
    layouts: list[list[int]] = field(default_factory=list)
    # The part of `seconds` that the mean rank spent waiting for batches.
    seconds_waited: float = 0.0

    def continue_with(self, sampler: ShardSampler) -> None:
        if not self.step:
            self.layouts = []
        if not self.layouts or self.layouts[-1][1:] != sampler.layout:
            self.layouts.append([self.step, *sampler.layout])


@dataclass
class Held:
    """Tensors as one rank has them. Of those named in `lengths`, it has only its share of so many rows."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)

    @classmethod
    def copied(cls, tensors: Mapping[str, Tensor], shared: Mapping[str, int]) -> "Held":
        """A copy on the host of this rank's share. `shared` names the tensors that are a share already."""
        held, share = cls(), Share.of_this_rank()
        for name, tensor in tensors.items():
            if name in shared:
                held.lengths[name] = shared[name]
            elif _is_divided(tensor.nbytes):
                held.lengths[name], tensor = len(tensor), share.of(tensor)
            held.tensors[name] = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return held

    def write_whole(self, file: Location) -> None:
        """All ranks must call this. Rank 0 writes, and holds one block of the others' rows at a time."""
        whole: dict[str, Tensor | InBlocks] = dict(self.tensors)
        for name, rows in self.lengths.items():
            part = self.tensors[name]
            shape = torch.Size([rows, *part.shape[1:]])
            whole[name] = InBlocks(shape, part.dtype, joined_blocks(part, rows))
        if Share.of_this_rank().rank == 0:
            write_tensors(file, whole, compact=True)
        else:
            for tensor in whole.values():
                for _ in tensor.blocks if isinstance(tensor, InBlocks) else ():
                    pass


@dataclass(frozen=True)
class Snapshot:
    """One rank's copy of the state, which training no longer changes and a thread can write."""

    position: dict[str, Any]
    groups: dict[str, Held]
    term_totals: Tensor | None
    share: Share

    @classmethod
    def of(
        cls, position: Position, module: TaskModule, optimizer: torch.optim.Optimizer, best: Held
    ) -> "Snapshot":
        moments = {
            f"{index}/{name}": value
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        weights = Held.copied(module.state_dict(), module.shared_tables())
        groups = {"module": weights, "optimizer": Held.copied(moments, {}), "best": best}
        return cls(
            asdict(position), groups, module.term_totals if position.step else None, Share.of_this_rank()
        )

    @property
    def steps(self) -> int:
        return int(self.position["total_steps"])

    @property
    def has_parts(self) -> bool:
        return any(held.lengths for held in self.groups.values())

    def is_sound(self) -> bool:
        # Infinity alone is no sign of broken weights: a backbone's attention mask may hold it.
        return not any(value.sum().isnan() for value in self.groups["module"].tensors.values())

    def write_part(self, folder: Location) -> None:
        write_tensors(_part_file(folder, self.steps, self.share), self._tensors(divided=True))

    def write_head(self, folder: Location) -> None:
        """For rank 0, once every part is written. Older checkpoints are removed."""
        tensors, note = self._tensors(divided=False), {"position": self.position}
        if self.term_totals is not None:
            tensors["term_totals"] = self.term_totals
        if self.has_parts:
            described = {
                f"{group}/{name}": [rows, *held.tensors[name].shape[1:]]
                for group, held in self.groups.items()
                for name, rows in held.lengths.items()
            }
            note["parts"] = {"ranks": self.share.ranks, "shapes": described}
        write_tensors(folder / f"{STEP}{self.steps:012d}.safetensors", tensors, CHECKPOINT.stamp(note))
        heads = _files(folder)
        for old in heads[:-_KEPT]:
            old.delete()
        oldest = heads[-_KEPT:][0].name.partition(".")[0]
        for part in (folder / STEP_PARTS).children():
            if part.name < oldest:
                part.delete()

    def _tensors(self, divided: bool) -> dict[str, Tensor]:
        return {
            f"{group}/{name}": tensor
            for group, held in self.groups.items()
            for name, tensor in held.tensors.items()
            if (name in held.lengths) == divided
        }


@dataclass
class Checkpoint:
    """A stored checkpoint. It loads on any number of ranks, with the item table sharded or not."""

    position: Position = field(default_factory=Position)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    parts: dict[str, Any] = field(default_factory=dict)
    file: Location | None = None

    @classmethod
    def newest(cls, folder: Location) -> "Checkpoint":
        """An empty checkpoint where there is none."""
        files = _files(folder)
        if not files:
            return cls()
        tensors, note = read_tensors(files[-1], mapped=True)
        position = Position(**CHECKPOINT.check(note, files[-1])["position"])
        return cls(position, tensors, note.get("parts", {}), files[-1])

    def restore(self, module: TaskModule, optimizer: torch.optim.Optimizer) -> Held:
        """Put the state into the module and the optimiser, and return the best weights so far."""
        if self.file is None:
            return Held()
        groups = self._read(module)
        module.load_state_dict(groups["module"].tensors)
        totals = self.tensors.get("term_totals")
        module.term_totals = None if totals is None else totals.to(module.device, copy=True)
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in groups["optimizer"].tensors.items():
            index, _, name = key.partition("/")
            state.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        self.tensors = {}
        return groups["best"]

    def _read(self, module: TaskModule) -> dict[str, Held]:
        """Rows go from the mapped files straight into the module's own tensors."""
        groups = {group: Held() for group in ("module", "optimizer", "best")}
        live, shared, own = module.state_dict(), module.shared_tables(), Share.of_this_rank()

        def take(key: str, stored: Tensor, share: Share, shape: torch.Size) -> None:
            group, _, name = key.partition("/")
            held = groups[group]
            if not shape:
                held.tensors[name] = stored.clone()
                return
            is_large = group == "best" and _is_divided(shape.numel() * stored.element_size())
            wanted = own if is_large or name in shared else Share()
            if name not in held.tensors:
                size = (wanted.count(shape[0]), *shape[1:])
                fits = group == "module" and name in live and live[name].shape == size
                held.tensors[name] = live[name] if fits else stored.new_empty(size)
                if wanted.ranks > 1:
                    held.lengths[name] = shape[0]
            _copy_common_rows(stored, share, held.tensors[name], wanted)

        for key, tensor in self.tensors.items():
            if key != "term_totals":
                take(key, tensor, Share(), tensor.shape)
        for share in self._shares_needed(shared):
            for key, tensor in self._part(share).items():
                take(key, tensor, share, torch.Size(self.parts["shapes"][key]))
        return groups

    def _shares_needed(self, shared: Mapping[str, int]) -> list[Share]:
        ranks, own = self.parts.get("ranks", 0), Share.of_this_rank()
        all_shared = all(key.partition("/")[2] in shared for key in self.parts.get("shapes", ()))
        period = math.gcd(ranks, own.ranks) if all_shared else 1
        return [Share(rank, ranks) for rank in range(own.rank % period, ranks, period)]

    def _part(self, share: Share) -> dict[str, Tensor]:
        assert self.file is not None
        part = _part_file(self.file.parent, self.position.total_steps, share)
        if not part.exists():
            raise CHECKPOINT.damaged(self.file, f"its part {STEP_PARTS}/{part.name} is missing")
        try:
            return read_tensors(part, mapped=True)[0]
        except UnusableFileError as error:
            raise CHECKPOINT.damaged(
                self.file, f"its part {STEP_PARTS}/{part.name} cannot be read"
            ) from error


def _is_divided(size: int) -> bool:
    return size >= _DIVIDED_FROM_BYTES and Share.of_this_rank().ranks > 1


def _copy_common_rows(source: Tensor, held: Share, target: Tensor, wanted: Share) -> None:
    """Two shares of a table have every lcm-th row in common, or none."""
    period = math.lcm(held.ranks, wanted.ranks)
    for first in filter(wanted.owns, range(held.rank, period, held.ranks)):
        rows = source[first // held.ranks :: period // held.ranks]
        target[first // wanted.ranks :: period // wanted.ranks] = rows


def _files(folder: Location) -> list[Location]:
    return [file for file in folder.children() if file.name.startswith(STEP)]


def _part_file(folder: Location, steps: int, share: Share) -> Location:
    return folder / STEP_PARTS / f"{STEP}{steps:012d}-{share.rank}-of-{share.ranks}.safetensors"
