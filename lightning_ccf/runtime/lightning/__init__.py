"""The one Trainer, with its checkpoints and logs."""
