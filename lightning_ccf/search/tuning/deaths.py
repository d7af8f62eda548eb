"""Counts how often a trial's process has died in a row, as when the system kills it for its memory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lightning_ccf.core.errors import LccfError, WorkersLostError
from lightning_ccf.core.storage import Location


class DeathCount:
    """A launch counts as a death until it ends in any orderly way. Progress forgives the earlier ones."""

    def __init__(self, trial_folder: Location) -> None:
        self._file = trial_folder / "deaths.json"
        self._earlier = self._file.read_json() if self._file.exists() else 0

    @contextmanager
    def launch(self, most: int) -> Iterator[None]:
        try:
            if self._earlier > most:
                raise WorkersLostError(
                    f"Its process died {self._earlier} times with no progress in between, which usually "
                    "means that it ran out of memory."
                )
            self._file.write_json(self._earlier + 1)
            yield
        finally:
            with suppress(LccfError):
                self._file.delete()

    def note_progress(self) -> None:
        if self._earlier:
            self._earlier = 0
            self._file.write_json(1)
