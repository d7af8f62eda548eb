"""Failures that the command line tells in a few lines, each with its exit status."""


class LccfError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1


class InputError(LccfError, ValueError):
    """A mistake in the config or the input."""

    exit_status = 2
