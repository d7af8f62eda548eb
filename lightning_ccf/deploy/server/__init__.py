"""The HTTP server behind `lccf serve`."""
