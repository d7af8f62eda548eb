"""Ranking losses, a file each."""
