"""The run commands."""
