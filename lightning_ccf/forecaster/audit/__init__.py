"""All the measures over a set of rows, as JSON and as a page."""
