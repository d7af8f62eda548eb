"""Keeps a process that works through many shards from growing with their number."""

from collections.abc import Callable

import pyarrow as pa

from lightning_ccf.core.task import Item, Result


def tidily(function: Callable[[Item], Result], item: Item) -> Result:
    """An item's work leaves gaps in the C heap that the next one does not fill, so their pages go back."""
    result = function(item)
    pa.system_memory_pool().release_unused()
    return result
