"""Interaction logs: which column plays which role, and rows as events."""
