"""The LightningModule that both tasks extend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from lightning_ccf.core.batches import Batch, seed_of
from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.registry import import_object
from lightning_ccf.core.tensors import seed_device, to_device
from lightning_ccf.core.term import Term


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class TaskModule(pl.LightningModule, ABC):
    """Minimises a weighted sum of means over the global batch, however its rows fall among the ranks.

    A step never waits for the device.
    """

    def __init__(self, model: nn.Module, train: TrainConfig) -> None:
        super().__init__()
        self.model = model
        self.train_config = train
        self.term_names: list[str] = []
        # Row 0 holds each term's total since the epoch began, and row 1 its number of rows.
        self.term_totals: Tensor | None = None
        self.validation_scores: dict[str, float] = {}
        # The arguments of `lightning_ccf.modules` that made this module, as plain values.
        self.made_with: dict[str, Any] = {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["made_with"] = self.made_with

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", *, trust_code: bool = False, **_: Any
    ) -> "TaskModule":
        """The module that your own Trainer saved. The prepared data that it trained on must still be there.

        Components of your own are imported only with `trust_code=True`.
        """
        checkpoint = torch.load(checkpoint_path, map_location, weights_only=True)
        # Building a module takes a task, and tasks lie above this layer.
        module = import_object("lightning_ccf.workflows.modules:rebuilt")(checkpoint["made_with"], trust_code)
        module.load_state_dict(checkpoint["state_dict"])
        return module

    @property
    def saved_model(self) -> nn.Module:
        """The weights that validation scores, and that are kept from the best epoch."""
        return self.model

    @abstractmethod
    def terms(self, batch: Batch) -> Mapping[str, Term]:
        """The same names at every step."""

    @abstractmethod
    def update_validation(self, batch: Batch) -> None:
        """Add a batch to the metrics, with no collective: ranks have different numbers of batches."""

    @abstractmethod
    def finish_validation(self) -> dict[str, float]:
        """Compute the metrics over all ranks, and reset them."""

    def observe(self, means: Tensor) -> None:
        """Called at each step with the global mean of each of `term_names`."""

    def training_step(self, batch: Batch, batch_index: int = 0) -> Tensor:
        seed_device(self.device, seed_of(batch))
        terms = self.terms(batch)
        self.term_names = list(terms)
        totals = torch.stack(
            [term.total.detach().float() for term in terms.values()]
            + [self._as_count(term.rows) for term in terms.values()]
        ).view(2, -1)
        ranks = world_size()
        if ranks > 1:
            dist.all_reduce(totals)
        rows = totals[1].clamp(min=1)
        # DDP averages the ranks' gradients, and the sum is what is wanted.
        shares = ranks / rows
        parts = [
            t.total * (shares[i] * t.weight) for i, t in enumerate(terms.values()) if t.weight is not None
        ]
        self.term_totals = totals.double() if self.term_totals is None else self.term_totals + totals
        self.observe(totals[0] / rows)
        return sum(parts[1:], parts[0])

    def _as_count(self, rows: Tensor | int) -> Tensor:
        return rows.float() if isinstance(rows, Tensor) else torch.full((), float(rows), device=self.device)

    def term_means(self) -> dict[str, float]:
        if self.term_totals is None:
            return {}
        means = self.term_totals[0] / self.term_totals[1].clamp(min=1)
        return dict(zip(self.term_names, means.tolist(), strict=True))

    def on_train_epoch_end(self) -> None:
        self._log_scores("train", self.term_means())
        self.term_totals = None

    def validation_step(self, batch: Batch, batch_index: int = 0) -> None:
        with torch.autocast(self.device.type, enabled=False):
            self.update_validation(batch)

    def on_validation_epoch_end(self) -> None:
        self.validation_scores = self.finish_validation()
        self._log_scores("validation", self.validation_scores)

    def _log_scores(self, prefix: str, scores: Mapping[str, float]) -> None:
        self.log_dict({f"{prefix}/{name}": value for name, value in scores.items()})

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int = 0) -> Batch:
        return to_device(batch, device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            [parameter for parameter in self.parameters() if parameter.requires_grad],
            lr=self.train_config.learning_rate,
            weight_decay=self.train_config.weight_decay,
            fused=self.device.type != "meta",
        )
