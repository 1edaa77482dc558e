"""Search spaces: their distributions, and their encoding for the engine."""
