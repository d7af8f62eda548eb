import threading
import time
from dataclasses import replace
from itertools import count, islice

import pytest

from lightning_ccf.core.pipeline import DataStep, Pipeline
from lightning_ccf.core.sampler import ShardSampler
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.lightning.prefetch import in_threads, prefetching, with_models_here
from tests.recommenders import last_stage, module_and_batches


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


def test_threads_that_make_batches_load_the_base_model_once(prepared_log, tmp_path):
    settings, loads = {"constraint.name": "discrete", "constraint.select": True}, []
    module_and_batches(prepared_log, tmp_path, settings)
    source = last_stage(prepared_log, settings).feed({"base": Location.of(tmp_path / "base-0.safetensors")})

    def slowly():
        loads.append(time.sleep(0.3))
        return source.base()

    fetches = list(ShardSampler(source.shard_rows, 8, 8, 0, 1).row_ranges(0, 0))[:4]
    assert len(list(in_threads(replace(source, base=slowly).train_batches, iter(fetches)))) == 4
    assert len(loads) == 1
