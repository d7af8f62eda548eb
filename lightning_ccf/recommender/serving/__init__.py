"""Recommendations from a saved model, and its export."""
