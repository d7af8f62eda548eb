"""How a step reads the rows of a sparse item table, and how their gradients reach the rows' holders.

Which rows travel where is worked out by the hosts for several steps at once, as a `Route` for each. The
step itself then sends only floats, in amounts that every rank knows already.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from lightning_ccf.core.batches import Array, Arrays
from lightning_ccf.core.ranks import traded, world_size
from lightning_ccf.recommender.network.batching.ragged import distinct

Items = NDArray[np.int64]


@dataclass
class Route(Arrays):
    """The way of a step's rows: it reads the distinct `items`, and updates the distinct `rows` of this rank.

    `places` says to which of those each gradient that arrives belongs. For a sharded table, `by_owner` sorts
    the items by their rank and `by_item` undoes that; `asked` are the rows that the ranks want from this
    one; and `outgoing` and `incoming` count, rank by rank, the items and the asked rows.
    """

    items: Array
    rows: Array
    places: Array = None
    by_owner: Array = None
    by_item: Array = None
    asked: Array = None
    outgoing: list[int] = field(default_factory=list)
    incoming: list[int] = field(default_factory=list)


class WholeRows:
    """The exchange when each rank holds the whole table. It all-reduces the gradient of the touched rows."""

    def routes(self, touched: Sequence[Items]) -> list[Route]:
        """A route for each of some steps, from the sorted items that each touches on this rank."""
        if world_size() == 1:
            return [Route(items, items) for items in touched]
        routes, rank = [], dist.get_rank()
        for by_rank in zip(*traded([touched] * world_size()), strict=True):
            rows, places = distinct(np.concatenate(by_rank))
            before = sum(map(len, by_rank[:rank]))
            routes.append(Route(by_rank[rank], rows, places[before : before + len(by_rank[rank])]))
        return routes

    def read(self, table: Tensor, route: Route) -> Tensor:
        """Fetch the rows [items, width] of the route's items."""
        return table.index_select(0, route.items)

    def send(self, gradient: Tensor, route: Route) -> Callable[[], Tensor]:
        """Start sending the items' gradient. The function waits for that of `rows`, as a mean over ranks."""
        if world_size() == 1:
            return lambda: gradient
        total = gradient.new_zeros(len(route.rows), gradient.shape[1]).index_copy_(0, route.places, gradient)
        exchange = dist.all_reduce(total, async_op=True)

        def arrived() -> Tensor:
            exchange.wait()
            return total.div_(world_size())

        return arrived


class ShardedRows:
    """The same exchange when each rank holds a `Share`. Rows and their gradients go by all-to-all."""

    def routes(self, touched: Sequence[Items]) -> list[Route]:
        ranks = world_size()
        # Sixteen bits make NumPy choose a radix sort.
        owners = [(items % ranks).astype(np.uint16) for items in touched]
        orders = [np.argsort(each, kind="stable") for each in owners]
        counts = [np.bincount(each, minlength=ranks) for each in owners]
        wanted = [
            np.split(items[order] // ranks, np.cumsum(count)[:-1])
            for items, order, count in zip(touched, orders, counts, strict=True)
        ]
        routes = []
        for step, by_rank in enumerate(zip(*traded(list(zip(*wanted, strict=True))), strict=True)):
            asked, by_item = np.concatenate(by_rank), np.empty_like(orders[step])
            by_item[orders[step]] = np.arange(len(by_item))
            sizes = counts[step].tolist(), list(map(len, by_rank))
            routes.append(Route(touched[step], *distinct(asked), orders[step], by_item, asked, *sizes))
        return routes

    def read(self, table: Tensor, route: Route) -> Tensor:
        received = table.new_empty(len(route.items), table.shape[1])
        dist.all_to_all_single(received, table.index_select(0, route.asked), route.outgoing, route.incoming)
        return received.index_select(0, route.by_item)

    def send(self, gradient: Tensor, route: Route) -> Callable[[], Tensor]:
        received = gradient.new_empty(len(route.asked), gradient.shape[1])
        sent = gradient.index_select(0, route.by_owner)
        exchange = dist.all_to_all_single(received, sent, route.incoming, route.outgoing, async_op=True)

        def arrived() -> Tensor:
            exchange.wait()
            total = received.new_zeros(len(route.rows), received.shape[1])
            return total.index_add_(0, route.places, received).div_(world_size())

        return arrived
