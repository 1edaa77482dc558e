"""What the commands do on a CheckpointManager's directory."""
