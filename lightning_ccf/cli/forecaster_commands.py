"""The forecaster commands."""
