"""First item vectors from which items follow which. They spare the network its first epochs."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_ccf.data.log.prepared import TRAIN, PreparedLog
from lightning_ccf.recommender.network.batching.ragged import owners

# Every rank does this work, so it is bounded: the first shards' events on the commonest items.
_MOST_EVENTS = 2_000_000
_MOST_ITEMS = 100_000
_WINDOW = 4
_ITERATIONS = 3
# Added to each item's count as a share of the mean, or small closed groups would take the leading vectors.
_SMOOTHING = 0.5
_LENGTH = 0.5


def neighbour_vectors(log: PreparedLog, dim: int) -> tuple[Tensor, Tensor]:
    """Items [N] and their vectors [N, D], from the leading eigenvectors of their normalised pair counts."""
    pairs = _pair_counts(log)
    counts = pairs.sum(1)
    items = np.flatnonzero(counts)
    if len(items) <= dim:
        return torch.zeros(0, dtype=torch.int64), torch.zeros(0, dim)
    scale = sparse.diags_array((counts[items] + _SMOOTHING * counts[items].mean()) ** -0.5)
    normalised = scale @ pairs[items][:, items] @ scale
    vectors = torch.from_numpy(normalised @ torch.randn(len(items), dim).numpy())
    for _ in range(_ITERATIONS):
        vectors = torch.from_numpy(normalised @ torch.linalg.qr(vectors).Q.numpy())
    return torch.from_numpy(items), torch.nn.functional.normalize(vectors - vectors.mean(0)) * _LENGTH


def _pair_counts(log: PreparedLog) -> sparse.csr_array:
    """Two training events of one user that are d apart count 1 / d, both ways."""
    size, events = min(log.trained_items, _MOST_ITEMS), 0
    pairs = sparse.csr_array((size, size), dtype=np.float32)
    for shard in range(log.shards):
        users = log.sequences(shard).learned(TRAIN)
        users = users.only(users.items < size)
        items, owner = users.items, owners(users)
        for distance in range(1, _WINDOW + 1):
            first = np.flatnonzero(owner[distance:] == owner[:-distance])
            weights = np.full(len(first), 1 / distance, np.float32)
            pairs += sparse.csr_array((weights, (items[first], items[first + distance])), (size, size))
        if (events := events + len(items)) >= _MOST_EVENTS:
            break
    return pairs + pairs.T
