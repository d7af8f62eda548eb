"""Protocols, ranking, metrics and diagnostics."""
