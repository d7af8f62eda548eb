"""The item table, the event encoder and the model that joins them to a backbone."""
