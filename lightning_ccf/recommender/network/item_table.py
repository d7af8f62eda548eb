"""How a training step reads the item table, and how the table learns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from lightning_ccf.core.tensors import to_device
from lightning_ccf.recommender.network.batching.batch import SequenceBatch
from lightning_ccf.recommender.network.model import RecommenderModel
from lightning_ccf.recommender.network.row_adam import RowAdam
from lightning_ccf.recommender.network.row_exchange import Route, ShardedRows, WholeRows


class ItemTable:
    """A dense table is a parameter like any other. A sparse one learns by `row_adam`, a few rows at a time.

    The log has events for the first `trained` items.
    """

    def __init__(self, model: RecommenderModel, trained: int, row_adam: RowAdam | None) -> None:
        self._model, self._trained, self._row_adam = model, trained, row_adam
        self._exchange = ShardedRows() if model.share.ranks > 1 else WholeRows()
        # The route of each coming step, by its seed.
        self._routes: dict[int, Route] = {}
        # The table rows that this step updates, and the function that waits for their gradient.
        self._arriving: tuple[Tensor, Callable[[], Tensor]] | None = None

    def plan_routes(self, batches: Sequence[SequenceBatch]) -> None:
        """Agree with the other ranks on the rows that each of these steps will exchange."""
        if touched := [batch.touched.items for batch in batches if batch.touched]:
            routes = self._exchange.routes(touched)
            self._routes |= {batch.seed: route for batch, route in zip(batches, routes, strict=True)}

    def forget_routes(self) -> None:
        self._routes.clear()

    def rows_of(self, batch: SequenceBatch) -> Tensor:
        """The rows [items, D + 1] that the batch's items index."""
        model, exchange = self._model, self._exchange
        if batch.touched is None:
            return model.item_rows(slice(self._trained))
        planned = self._routes.pop(batch.seed, None) or exchange.routes([batch.touched.items])[0]
        route = to_device(planned, model.table.device, pin=model.table.is_cuda)

        def send(gradient: Tensor) -> None:
            self._arriving = route.rows, exchange.send(gradient, route)

        own = exchange.read(model.table, route).requires_grad_()
        # The rows' gradient then travels together with DDP's last bucket.
        own.register_hook(send)
        return model.item_rows(route.items, own)

    def update_sparse_rows(self, rate: float) -> None:
        """Wait for the gradient of the rows that the step touched, and apply it."""
        if self._row_adam is not None and self._arriving is not None:
            (rows, gradient), self._arriving = self._arriving, None
            self._row_adam.step(self._model.table, rows, gradient(), rate)

    @contextmanager
    def sparing_untrained_rows(self, weight_decay: float) -> Iterator[None]:
        """Undo the optimiser's decay of the items without events, whose rows it would wear away."""
        untrained = self._model.table.data[self._trained :]
        kept = untrained.clone() if self._row_adam is None and weight_decay else None
        yield
        if kept is not None:
            untrained.copy_(kept)
