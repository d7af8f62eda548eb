"""Makes batches in the background while the model trains."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import torch

from lightning_ccf.core.pipeline import Pipeline
from lightning_ccf.core.sampler import RowRange
from lightning_ccf.core.task import Batch, Stream
from lightning_ccf.core.tensors import to_device

_FETCHES_AHEAD = 2
_POLL_SECONDS = 0.1
_THREADS = 4


def in_threads(
    function: Callable[[RowRange], list[Batch]], fetches: Iterator[RowRange]
) -> Iterator[list[Batch]]:
    """The stream for a GPU in this process, which one thread cannot keep busy. NumPy releases the GIL."""
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
    with ThreadPoolExecutor(_THREADS, "lccf-feed", _use_gpu, (gpu,)) as pool:
        running = deque(pool.submit(function, fetch) for fetch in islice(fetches, _THREADS))
        while running:
            batches = running.popleft().result()
            running.extend(pool.submit(function, fetch) for fetch in islice(fetches, 1))
            yield batches


def with_models_here(stream: Stream) -> Stream:
    """A pipeline that runs a model does so in this process, on its GPU. `stream` makes all other batches."""

    def chosen(
        function: Callable[[RowRange], list[Batch]], fetches: Iterator[RowRange]
    ) -> Iterator[list[Batch]]:
        runs_model = isinstance(function, Pipeline) and any(step.holds_model for step in function.steps)
        return (in_threads if runs_model else stream)(function, fetches)

    return chosen


def prefetching(stream: Stream, gpu: int | None) -> Stream:
    """With a GPU's index, batches are pinned, so that their copy to it does not hold up the step."""

    def prefetched(
        function: Callable[[RowRange], list[Batch]], fetches: Iterator[RowRange]
    ) -> Generator[list[Batch], None, None]:
        ready: queue.Queue[list[Batch] | BaseException | None] = queue.Queue(_FETCHES_AHEAD)
        closed = threading.Event()

        def offer(item: list[Batch] | BaseException | None) -> bool:
            while not closed.is_set():
                with suppress(queue.Full):
                    ready.put(item, timeout=_POLL_SECONDS)
                    return True
            return False

        def produce() -> None:
            _use_gpu(gpu)
            source = stream(function, fetches)
            try:
                for batches in source:
                    if not offer(batches if gpu is None else _pinned(batches)):
                        return
                offer(None)
            except BaseException as error:
                offer(error)
            finally:
                if isinstance(source, Generator):
                    source.close()

        thread = threading.Thread(target=produce, name="lccf-prefetch", daemon=True)
        thread.start()
        try:
            while (item := ready.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            closed.set()
            thread.join(timeout=30)

    return prefetched


def _use_gpu(gpu: int | None) -> None:
    """A new thread starts on GPU 0, whichever one its rank trains on."""
    if gpu is not None:
        torch.cuda.set_device(gpu)


def _pinned(batches: list[Batch]) -> list[Batch]:
    return [to_device(batch, "cpu", pin=True) for batch in batches]
