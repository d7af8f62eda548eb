"""Keeps two runs off one folder. A run that was killed leaves no lock that anyone has to clear."""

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
    """S3 has no locks, so the holder keeps rewriting a file, and one that stays the same is taken over."""
    if file.exists():
        seen = file.read_bytes()
        for _ in range(_MISSED_HEARTBEATS):
            time.sleep(_HEARTBEAT_SECONDS)
            if file.exists() and file.read_bytes() != seen:
                raise _in_use(file)
    owner = uuid.uuid4().hex
    file.write_bytes(owner.encode())
    # Of two runs that start together, the one that wrote last goes on.
    time.sleep(_HEARTBEAT_SECONDS / 4)
    if file.read_bytes() != owner.encode():
        raise _in_use(file)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_HEARTBEAT_SECONDS):
            # The run's own writes report a store that is out of reach.
            with suppress(LccfError):
                file.write_bytes(f"{owner} {time.time()}".encode())

    heart = threading.Thread(target=beat, name="lccf-lease", daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        with suppress(LccfError):
            file.delete()
