"""The saved model, and how a run writes and checks it."""
