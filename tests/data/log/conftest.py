import pytest

from lightning_ccf.data.log import buckets, counting, order_statistics, scatter, vocabulary


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Makes a log of 2,000 rows take the path of a large one: many shards, buckets, batches and merges."""
    monkeypatch.setattr(buckets, "EVENTS_PER_SHARD", 150)
    monkeypatch.setattr(buckets, "SHARDS_PER_BUCKET", 3)
    # Buckets so small hold too few users to tell who is unusually busy.
    monkeypatch.setattr(counting, "_LEAST_USERS", 100)
    monkeypatch.setattr(scatter, "_TABLE_ROWS", 1)
    monkeypatch.setattr(order_statistics, "_SAMPLES", 16)
    monkeypatch.setattr(vocabulary, "_MERGE_ROWS", 1)
