"""Event fields: what the network reads of an event beside its item and its sign."""
