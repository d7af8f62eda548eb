"""Stores a user's Ray data set as Parquet files. Ray's workers write them, and no row comes here."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
from ray.data import Dataset, Datasink
from ray.data.block import BlockAccessor

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading import blocks
from lightning_ccf.runtime.ray.node_survey import problems
from lightning_ccf.runtime.ray.nodes import on_this_node, survey_nodes


def write_data_set(dataset: Dataset, write: Callable[[pa.Table, Location], None], folder: Location) -> None:
    """The files do not depend on the data set's blocks, so a run knows them again on another cluster."""
    parts = dataset.repartition(target_num_rows_per_block=blocks.PART_ROWS, strict=True)
    options, sink, placement = parts.context.execution_options, _Parts(write, folder), {}
    # Only a folder that other nodes are seen to share can be left to any node.
    if folder.is_local and (len(nodes := survey_nodes([folder])) == 1 or problems(nodes)):
        placement = {"num_cpus": 0, "label_selector": on_this_node()}
    # The order of the rows breaks ties in time, and Ray keeps it only when asked.
    before, options.preserve_order = options.preserve_order, True
    try:
        parts.write_datasink(sink, ray_remote_args=placement)
    finally:
        options.preserve_order = before
    if {file.name for file in folder.children()} != sink.names:
        raise InputError(f"A node cannot see {folder}. Use a shared folder or an object store.")


class _Parts(Datasink):
    def __init__(self, write: Callable[[pa.Table, Location], None], folder: Location) -> None:
        self.names: set[str] = set()
        self._write, self._folder = write, folder

    def write(self, blocks: Iterable[Any], ctx: Any) -> list[str]:
        names: list[str] = []
        for table in filter(len, (BlockAccessor.for_block(block).to_arrow() for block in blocks)):
            names.append(f"part-{ctx.task_idx:07}-{len(names):03}.parquet")
            self._write(table.combine_chunks(), self._folder / names[-1])
        return names

    def on_write_complete(self, write_result: Any) -> None:
        self.names = {name for names in write_result.write_returns for name in names}
