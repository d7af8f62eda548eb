"""Multicalibration: correct, without noise, every group that can be found to be off."""
