"""The ranking losses."""
