"""Counts over the past. The baselines and the mixture are weighted sums of their terms."""
