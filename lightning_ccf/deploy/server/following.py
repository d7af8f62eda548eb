"""Keeps a server's model and stock list up to date. A new model answers only once it is whole and warm."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lightning_ccf.core.errors import InputError
from lightning_ccf.core.progress import say
from lightning_ccf.core.storage import Location
from lightning_ccf.data.reading.id_lists import read_id_list
from lightning_ccf.store.formats import MANIFEST
from lightning_ccf.store.run_folder import RunFolder

_LOCAL_SECONDS, _STORE_SECONDS = 0.25, 2.0
# What failed to load is tried again after so many looks.
_LOOKS_BETWEEN_TRIES = 20
_NICENESS = 10


@dataclass(frozen=True)
class Served:
    """One loaded model. A request takes it once, and so is answered by that model alone."""

    name: str
    task: str
    model: Any
    stamp: Any


class Follower:
    """`problem` says why the newest model or stock list is not the one in use."""

    def __init__(self, run: Location, load: Callable[[str], Any], stock: Location | None = None) -> None:
        self._run, self._load, self._stock = run, load, stock
        self._in_stock: Any = None
        self._stock_stamp: Any = None
        self.problem: str | None = None
        self.swaps = 0
        self._read_stock(None)
        self.served = self._loaded(RunFolder.open(run))

    @contextmanager
    def following(self) -> Iterator[None]:
        stopped = threading.Event()

        def follow() -> None:
            if sys.platform == "linux":
                # There this holds for the one thread, so that requests go before the loading of a model.
                os.nice(_NICENESS)
            seconds = _LOCAL_SECONDS if self._run.is_local else _STORE_SECONDS
            while not stopped.wait(seconds * (_LOOKS_BETWEEN_TRIES if self.problem else 1)):
                self.look()

        (thread := threading.Thread(target=follow, name="lccf-follower", daemon=True)).start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def look(self) -> None:
        """Take up what has changed. Whatever goes wrong, the model in use goes on answering."""
        problem = None
        for step in (self._swap, lambda: self._read_stock(self.served.model)):
            try:
                step()
            except Exception as error:
                problem = str(error) or type(error).__name__
        if problem and problem != self.problem:
            say(f"Warning: the server goes on with what it has. {problem}")
        self.problem = problem

    def _swap(self) -> None:
        # Two promotions in a row may remove a model while it is loaded. The newest is then tried at once.
        while _stamp((run := RunFolder.at(self._run)).model / MANIFEST) != self.served.stamp:
            try:
                self.served = self._loaded(run)
            except Exception:
                if RunFolder.at(self._run) == run:
                    raise
            else:
                self.swaps += 1
                say(f"Serving {run.root}.")
                # A model refers to itself, so only a collection frees the old one.
                gc.collect()

    def _loaded(self, run: RunFolder) -> Served:
        stamp, task, model = (
            _stamp(run.model / MANIFEST),
            run.settings()["task"],
            self._load(run.root.address),
        )
        if task == "recommender":
            model.set_stock(self._in_stock)
            model.warm_up()
        elif self._stock is not None:
            raise InputError(f"{run.root} is a {task}'s run, and only a recommender has a stock list.")
        return Served(run.root.name, task, model, stamp)

    def _read_stock(self, model: Any) -> None:
        if self._stock is None or (stamp := _stamp(self._stock)) == self._stock_stamp:
            return
        in_stock = read_id_list(self._stock.address, "item")
        # A file that is still being written is read again at the next look.
        if model is None or _stamp(self._stock) == stamp:
            if model is not None:
                model.set_stock(in_stock)
            self._in_stock, self._stock_stamp = in_stock, stamp


def _stamp(file: Location) -> tuple[Any, ...]:
    info = file.info()
    return file, info.size, info.mtime_ns
