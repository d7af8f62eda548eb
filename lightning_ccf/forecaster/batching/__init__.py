"""From a prepared table to batches."""
