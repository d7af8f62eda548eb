"""What `submit` sends to a cluster."""
