"""Failures that the command line tells in a few lines, each with its exit status."""


class LccfError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1


class InputError(LccfError, ValueError):
    """A mistake in the config or the input."""

    exit_status = 2


class UnusableFileError(InputError):
    """A file is damaged or out of reach. No other setting would do better."""


class DivergedError(LccfError):
    """A loss or a score stopped being finite."""


class WorkersLostError(LccfError):
    """Workers died again and again, with no progress in between."""
