"""Forecast distributions, each a rising map from the target to a standard normal."""
