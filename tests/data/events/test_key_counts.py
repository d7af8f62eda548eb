import numpy as np
import pytest

from lightning_ccf.core.seeds import mix
from lightning_ccf.data.events.key_counts import KeyCounts


@pytest.mark.parametrize(("capacity", "tolerance"), [(10**5, 0), (4096, 0.06)])
def test_counts_are_exact_within_the_capacity_and_close_past_it(capacity, tolerance):
    values = np.random.default_rng(0).integers(0, 60_000, 100_000)
    counts = KeyCounts(capacity)
    for piece in np.array_split(values, 37):
        counts.add(mix(piece))
    times = np.unique(values, return_counts=True)[1]
    expected = (len(times), len(values) - len(times), times[times > 1].sum())
    assert (counts.distinct, counts.repeats, counts.shared) == pytest.approx(expected, rel=tolerance)
    assert counts.is_exact == (tolerance == 0)


def test_the_noise_of_sampling_is_not_taken_for_repeats():
    counts = KeyCounts(100)
    assert counts.distinct == 0
    counts.add(mix(np.arange(10_000)))
    assert (counts.repeats, counts.shared) == (0, 0)
