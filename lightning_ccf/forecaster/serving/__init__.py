"""Saved models, and their answers to new rows."""
