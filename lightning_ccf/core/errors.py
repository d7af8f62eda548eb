"""Failures that the command line tells in a few lines, each with its exit status."""

import re


class LccfError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1

    def __init__(self, message: object) -> None:
        # Azure's errors quote the request's address, with the signature of a shared access token.
        super().__init__(re.sub(r"(?<=[?&]sig=)[^&'\"\s]+", "…", str(message)))


class InputError(LccfError, ValueError):
    """A mistake in the config or the input."""

    exit_status = 2


class UnusableFileError(InputError):
    """A file is damaged or out of reach. No other setting would do better."""


class DivergedError(LccfError):
    """A loss or a score stopped being finite."""


class WorkersLostError(LccfError):
    """Workers died again and again, with no progress in between."""
