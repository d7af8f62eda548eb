"""Causal collaborative filtering: rules that edit a history, selection, gaps and constraints."""
