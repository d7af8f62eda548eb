"""The networks, with their batches and LightningModules."""
