"""`CheckpointManager`: checkpoints, and tracked training, outside a search."""
