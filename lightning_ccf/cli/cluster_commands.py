"""The cluster commands."""
