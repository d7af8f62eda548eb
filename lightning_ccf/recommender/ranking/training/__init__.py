"""How the ranker is fitted: its lists from past cut-offs, its stages, and its blend with the network."""
