"""From prepared events to the typed batches of a step."""
