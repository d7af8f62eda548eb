"""The LightningModule that both tasks extend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from lightning_ccf.core.batches import Batch, seed_of
from lightning_ccf.core.config import TrainConfig
from lightning_ccf.core.ranks import summed, world_size
from lightning_ccf.core.registry import import_object
from lightning_ccf.core.tensors import seed_device, to_device
from lightning_ccf.core.term import Term


class TaskModule(pl.LightningModule, ABC):
    """Minimises a weighted sum of means over the global batch, however its rows fall among the ranks.

    A step never waits for the device. Once `agree_on` has seen its batch, it does not wait for the other
    ranks either until its gradients are ready.
    """

    # Whether `observe` must be called. That takes an exchange of the terms, beside the backward pass.
    observes = False
    # Whether every rank must be given every validation batch, because each holds only part of the model.
    validates_together = False
    # The share of the stage's epochs that is done, where `train.max_epochs` is unset and the rate is to fall.
    share_done: float | None = None

    def __init__(self, model: nn.Module, train: TrainConfig) -> None:
        super().__init__()
        self.model = model
        self.train_config = train
        self.term_names: list[str] = []
        # Row 0 holds each term's total since the epoch began, and row 1 its number of rows.
        self.term_totals: Tensor | None = None
        # This rank's totals of the steps since `settle_terms`.
        self._unsettled: Tensor | None = None
        # For each coming step, by its seed: the rows of its terms over all ranks.
        self._agreed_rows: dict[int, dict[str, float]] = {}
        self._observing: tuple[dist.Work, Tensor] | None = None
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

    def judged_by(self, goal: str) -> str:
        """The validation score that picks the best epoch. It is as good high or low as the stage's `goal`."""
        return goal

    def last_progress(self, curve: Sequence[Mapping[str, float]], best: int) -> int:
        """The epoch from which patience is counted. `best` is the best epoch of the `curve`."""
        return best

    def observe(self, means: Tensor) -> None:
        """If `observes` is set, called at each step with the global mean of each of `term_names`."""

    def rows_ahead(self, batch: Batch) -> Mapping[str, float]:
        """The `rows` of the terms that are minimised, as far as a batch tells them before its step."""
        return {}

    def shared_tables(self) -> Mapping[str, int]:
        """The tensors of which this rank holds only a `Share`, each with its whole length.

        They are named as in the `state_dict` of the module, and again as in that of `saved_model`.
        """
        return {}

    def agree_on(self, batches: Sequence[Batch]) -> None:
        """Tell the other ranks, for several steps at once, what each of those steps would have to ask."""
        ahead = [self.rows_ahead(batch) for batch in batches]
        if ahead[0]:
            totals = summed([list(rows.values()) for rows in ahead]).tolist()
            for batch, rows in zip(batches, totals, strict=True):
                self._agreed_rows[seed_of(batch)] = dict(zip(ahead[0], rows, strict=True))

    def training_step(self, batch: Batch, batch_index: int = 0) -> Tensor:
        seed_device(self.device, seed_of(batch))
        terms = self.terms(batch)
        self.term_names = list(terms)
        totals = torch.stack(
            [term.total.detach().float() for term in terms.values()]
            + [self._as_count(term.rows) for term in terms.values()]
        ).view(2, -1)
        minimised = {name: term for name, term in terms.items() if term.weight is not None}
        ranks, agreed = world_size(), self._agreed_rows.pop(seed_of(batch), {})
        rows: Mapping[str, Any]
        if minimised.keys() <= agreed.keys():
            rows = {name: max(count, 1.0) for name, count in agreed.items()}
            if self.observes:
                self._observing = dist.all_reduce(totals, async_op=True), totals
            else:
                self._unsettled = _added(self._unsettled, totals)
        else:
            if ranks > 1:
                dist.all_reduce(totals)
            rows = dict(zip(terms, totals[1].clamp(min=1), strict=True))
            self._record(totals)
        # DDP averages the ranks' gradients, and the sum is what is wanted.
        parts = [term.total * (ranks / rows[name] * term.weight) for name, term in minimised.items()]
        return sum(parts[1:], parts[0])

    def on_after_backward(self) -> None:
        if self._observing is not None:
            (exchange, totals), self._observing = self._observing, None
            exchange.wait()
            self._record(totals)

    def _record(self, totals: Tensor) -> None:
        self.term_totals = _added(self.term_totals, totals)
        if self.observes:
            self.observe(totals[0] / totals[1].clamp(min=1))

    def settle_terms(self) -> None:
        """Bring `term_means` up to date with the latest steps. All ranks must call this together."""
        if self._unsettled is not None:
            dist.all_reduce(self._unsettled)
            self.term_totals, self._unsettled = _added(self.term_totals, self._unsettled), None

    def _as_count(self, rows: Tensor | int) -> Tensor:
        return rows.float() if isinstance(rows, Tensor) else torch.full((), float(rows), device=self.device)

    def term_means(self) -> dict[str, float]:
        if self.term_totals is None:
            return {}
        means = self.term_totals[0] / self.term_totals[1].clamp(min=1)
        return dict(zip(self.term_names, means.tolist(), strict=True))

    def on_train_epoch_end(self) -> None:
        self.settle_terms()
        self._agreed_rows.clear()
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


def _added(totals: Tensor | None, more: Tensor) -> Tensor:
    return more.double() if totals is None else totals + more
