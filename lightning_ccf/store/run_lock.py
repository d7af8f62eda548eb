"""Keeps two runs off one folder. A run that was killed leaves no lock that anyone has to clear."""

import ctypes
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from lightning_ccf.core.errors import InputError, LccfError
from lightning_ccf.core.storage import Location
from lightning_ccf.store.run_folder import LOCK_FILE

_HEARTBEAT_SECONDS = 2.0
_MISSED_HEARTBEATS = 4


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    with (_file_lock if folder.is_local else _lease)(folder / LOCK_FILE):
        yield


def _in_use(file: Location) -> InputError:
    return InputError(f"Another run is using {file.parent}. Wait for it, or give --out another folder.")


@contextmanager
def _file_lock(file: Location) -> Iterator[None]:
    lock = filelock.FileLock(file.path, blocking=False)
    try:
        with file.explained("write"):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise _in_use(file) from None
        yield
    finally:
        lock.release()


@contextmanager
def _lease(file: Location) -> Iterator[None]:
    """Stores have no locks, so the holder keeps rewriting a file. One that stays the same is taken over.

    A holder that was only cut off for that long finds another's name or none when it is back, and stops.
    """
    owner = _taken(file)
    released, lost, holder = threading.Event(), threading.Event(), threading.get_ident()

    def is_own() -> bool:
        return file.exists() and file.read_bytes().startswith(owner)

    def beat() -> None:
        while not lost.is_set() and not released.wait(_HEARTBEAT_SECONDS):
            # The run's own writes report a store that is out of reach.
            with suppress(LccfError):
                if is_own():
                    file.write_bytes(b"%s %f" % (owner, time.time()))
                else:
                    lost.set()
                    _interrupt(holder)

    heart = threading.Thread(target=beat, name="lccf-lease", daemon=True)
    heart.start()
    try:
        try:
            yield
        finally:
            released.set()
            heart.join()
            with suppress(LccfError):
                if is_own():
                    file.delete()
    except KeyboardInterrupt:
        if not lost.is_set():
            raise
        raise LccfError(
            f"Another run took over {file.parent} while this one could not reach it, so this one has "
            "stopped. Let the other finish, or run the same command again if it has stopped too."
        ) from None


def _taken(file: Location) -> bytes:
    """Write a new owner's name to the file, once nobody else is seen to use it."""
    if file.exists():
        seen = file.read_bytes()
        for _ in range(_MISSED_HEARTBEATS):
            time.sleep(_HEARTBEAT_SECONDS)
            if file.exists() and file.read_bytes() != seen:
                raise _in_use(file)
    owner = uuid.uuid4().hex.encode()
    file.write_bytes(owner)
    # Of two runs that start together, the one that wrote last goes on.
    time.sleep(_HEARTBEAT_SECONDS / 4)
    if file.read_bytes() != owner:
        raise _in_use(file)
    return owner


def _interrupt(thread: int) -> None:
    """As Ctrl-C does, which ends a run's workers too. A signal would miss a run in another thread."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
