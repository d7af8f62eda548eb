"""What `tune` and `compare` run."""
