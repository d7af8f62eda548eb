"""From users' histories to scores, and from scores to lists."""
