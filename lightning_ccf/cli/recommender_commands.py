"""The recommender commands."""
