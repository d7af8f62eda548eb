"""Measures of calibration and sharpness, with bounded state that merges across ranks and shards."""
