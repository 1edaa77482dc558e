"""Adapters that bring the engine nodes from Ray and Slurm."""
