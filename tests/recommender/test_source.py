from collections import Counter
from types import SimpleNamespace

import numpy as np

from lightning_ccf.core.batches import map_leaves
from lightning_ccf.core.data_module import BatchDataModule
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.ray.blocks import from_block, to_block
from tests.recommenders import last_stage


def histories(source, layouts, stop=None):
    """How often each history is trained on in the last layout's steps, up to `stop`."""
    first, ranks, batch_size, _ = layouts[-1]
    seen = Counter()
    for rank in range(ranks):
        data = BatchDataModule(source, batch_size, 0, start=(1, first), layouts=layouts)
        data.trainer = SimpleNamespace(
            world_size=ranks, global_rank=rank, current_epoch=0, lightning_module=None
        )
        for batch in list(data.train_dataloader())[: stop and stop - first]:
            seen.update(tuple(np.trim_zeros(row, "b").tolist()) for row in batch.events.items)
    return seen


def test_an_epoch_that_changes_its_workers_twice_trains_on_each_chunk_once(prepared_log):
    source, layouts = last_stage(prepared_log).feed({}), [[0, 2, 16, 4000], [3, 3, 16, 20], [7, 1, 16, 4000]]
    whole = histories(source, [[0, 1, 16, 4000]])
    parts = [histories(source, layouts[:1], 3), histories(source, layouts[:2], 7), histories(source, layouts)]
    assert all(parts) and whole.total() == sum(source.shard_rows)
    assert sum(parts, Counter()).total() == whole.total()
    # A batch's width decides whether a chunk's last event shows, so chunks are known by their start.
    assert Counter(h[:1] for part in parts for h in part.elements()) == Counter(
        h[:1] for h in whole.elements()
    )


def test_the_steps_give_the_same_batches_through_arrow_blocks(prepared_log, recommender_run):
    def leaves(batches):
        found = []
        for batch in batches:
            map_leaves(batch, lambda leaf: found.append((np.asarray(leaf).dtype, np.asarray(leaf).tolist())))
        return found

    base = Location.of(recommender_run / "checkpoints/base/best.safetensors")
    source = last_stage(prepared_log, {"constraint.name": "discrete"}).feed({"base": base})
    rows = ShardSampler(source.shard_rows, 32, 100, 0, 2).row_ranges(0, 1)[0]
    block = to_block([rows])
    for step in source.train_batches.steps:
        block = to_block(step.function(from_block(block)))
    assert [step.holds_model for step in source.train_batches.steps] == [False, True, False]
    assert "events.items:int64" in block.column_names
    assert leaves(from_block(block)) == leaves(source.train_batches(rows))
