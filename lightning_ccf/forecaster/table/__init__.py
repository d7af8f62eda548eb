"""From a table as it was saved to typed rows, and on to a prepared data set."""
