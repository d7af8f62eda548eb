import numpy as np
import pytest

from lightning_ccf.data.log.order_statistics import Sketch, Window, bounds_of, value_at


@pytest.mark.parametrize("distinct", [1, 3, 500, 2**62])
def test_finds_exactly_what_a_full_sort_does(distinct):
    random = np.random.default_rng(0)
    buckets = [random.integers(-distinct, distinct, size) for size in (0, 1, 30_011, 4_097, 90_000)]
    everything, sketches = np.sort(np.concatenate(buckets)), [Sketch.of(values) for values in buckets]
    for rank in (0, 1, *random.integers(len(everything), size=12), len(everything) - 1):
        windows = [Window.of(values, bounds_of(rank, sketches)) for values in buckets]
        assert value_at(rank, windows) == everything[rank]
        assert sum(len(window.values) for window in windows) < len(everything) / 200
