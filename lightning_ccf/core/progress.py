"""Notices and progress bars. Both go to standard error, and the logger `lightning_ccf` silences both."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _StandardError(logging.Handler):
    """Looks the stream up for each notice, since notebooks and Ray's workers replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


_logger = logging.getLogger("lightning_ccf")
# A level or a handler that the application set before this import is left as it is.
_logger.setLevel(_logger.level or logging.INFO)
if not _logger.handlers:
    _logger.addHandler(_StandardError())
    _logger.propagate = False

_topics_told: set[str] = set()


def say(message: str, once: str | None = None) -> None:
    """Log a notice: at the level WARNING if it starts with "Warning", and otherwise at INFO.

    Code that runs for every request names its topic in `once`. A process then shows the first notice on
    that topic, and logs the later ones at DEBUG.
    """
    level = logging.WARNING if message.startswith("Warning") else logging.INFO
    _logger.log(logging.DEBUG if once in _topics_told else level, message, stacklevel=2)
    if once:
        _topics_told.add(once)


def say_relayed(output: str) -> None:
    """Say here what a worker wrote to its standard error, so that this process's log level holds for it."""
    for line in filter(None, output.splitlines()):
        say(line)


def forget_topics() -> None:
    """Let each `once` notice be shown again, as at the start of a command."""
    _topics_told.clear()


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `show(label, done, total)`. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty() or not _logger.isEnabledFor(logging.INFO):
        yield lambda label, done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda label, done, total: bar.update(
            task, description=escape(label), completed=done, total=total
        )
