"""The neural network: its item table, fields, losses, batches and LightningModule."""
