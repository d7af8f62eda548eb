import numpy as np
import pandas as pd
import pytest

import lightning_ccf
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.data.log import buckets, counting
from lightning_ccf.recommender.network.batching import shard_groups
from tests.recommenders import last_stage


@pytest.mark.parametrize("shard_events", [2000, 100_000])
def test_a_very_long_history_is_dealt_once_and_to_all_ranks(shard_events, monkeypatch, tmp_path):
    monkeypatch.setattr(buckets, "EVENTS_PER_SHARD", shard_events)
    monkeypatch.setattr(shard_groups, "_EVENTS_PER_PIECE", 200)
    monkeypatch.setattr(counting, "_FACTOR", 10_000)
    users = np.concatenate([np.zeros(6000, int), 1 + np.arange(12_000) // 2])
    times = np.random.default_rng(0).permutation(len(users))
    log = pd.DataFrame({"user": users, "item": times % 50, "time": times})
    stage = last_stage(lightning_ccf.prepare("recommender", data=log, out=tmp_path))
    feed = stage.feed({})
    sampler = ShardSampler(feed.shard_rows, 64, 300, 0, 4)
    targets = np.array(
        [
            sum(
                len(batch.targets.items)
                for f in sampler.row_ranges(0, rank)
                for batch in feed.train_batches(f)
            )
            for rank in range(4)
        ]
    )
    trained = log[log["time"] < 0.8 * len(log)]
    assert targets.sum() == len(trained) - trained["user"].nunique()
    assert targets.max() < 1.2 * targets.mean()
