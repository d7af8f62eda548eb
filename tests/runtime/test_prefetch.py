import threading
from itertools import count, islice

import pytest

from lightning_ccf.core.pipeline import DataStep, Pipeline
from lightning_ccf.runtime.lightning.prefetch import in_threads, prefetching, with_models_here


def test_batches_keep_their_order_and_closing_ends_the_threads():
    fetches = count()
    stream = prefetching(in_threads, gpu=None)(lambda fetch: [{"step": fetch}], fetches)
    assert [batch["step"] for (batch,) in islice(stream, 30)] == list(range(30))
    stream.close()
    assert next(fetches) < 45
    assert not [
        thread for thread in threading.enumerate() if thread.name.startswith(("lccf-feed", "lccf-prefetch"))
    ]


def test_an_error_in_the_feed_reaches_the_trainer():
    with pytest.raises(ZeroDivisionError):
        list(prefetching(in_threads, gpu=None)(lambda fetch: [{"step": 1 / fetch}], iter([1, 0])))


@pytest.mark.parametrize(("holds_model", "made"), [(True, [[1], [2]]), (False, ["elsewhere"])])
def test_only_a_pipeline_with_a_model_stays_beside_the_gpu(holds_model, made):
    stream = with_models_here(lambda *_: iter(["elsewhere"]))
    assert list(stream(Pipeline([DataStep("select", list, holds_model)]), iter([1, 2]))) == made
