"""Writes checkpoints in a thread of each rank, while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from lightning_ccf.core.ranks import summed
from lightning_ccf.core.storage import Location
from lightning_ccf.runtime.lightning.checkpoints import Snapshot


class CheckpointWriter:
    """All ranks call `start` and `advance` together. A write that failed raises in a later `advance`.

    Broken weights never replace a good checkpoint: the next look at the loss ends the run.
    """

    def __init__(self, folder: Location, saved_steps: int, write_logs: Callable[[list], None]) -> None:
        # On rank 0, the steps that the newest complete checkpoint holds.
        self.saved_steps = saved_steps
        self._folder, self._write_logs = folder, write_logs
        self._thread = ThreadPoolExecutor(1, "lccf-checkpoint")
        self._part: tuple[Snapshot, Future[bool]] | None = None
        self._head: Future[None] | None = None

    def start(self, snapshot: Snapshot) -> None:
        if snapshot.has_parts:
            self._part = snapshot, self._thread.submit(self._write_part, snapshot)
        elif snapshot.share.rank == 0:
            self._head = self._thread.submit(
                lambda: self._write_head(snapshot) if snapshot.is_sound() else None
            )

    def advance(self, wait: bool = False) -> None:
        """Complete the checkpoint if every rank has written its part. With `wait`, wait for all of it."""
        if self._part is not None:
            snapshot, part = self._part
            is_done = wait or part.done()
            writing, broken = summed([not is_done, is_done and not part.result()])
            if not writing:
                self._part = None
                if not broken and snapshot.share.rank == 0:
                    self._head = self._thread.submit(self._write_head, snapshot)
        if self._head is not None and (wait or self._head.done()):
            head, self._head = self._head, None
            head.result()

    def close(self) -> None:
        """Let a write that has begun finish, so that an interrupted run keeps it."""
        self._thread.shutdown()

    def _write_part(self, snapshot: Snapshot) -> bool:
        if is_sound := snapshot.is_sound():
            snapshot.write_part(self._folder)
        return is_sound

    def _write_head(self, snapshot: Snapshot) -> None:
        snapshot.write_head(self._folder)
        self.saved_steps = snapshot.steps
        self._write_logs(snapshot.position["curve"])
