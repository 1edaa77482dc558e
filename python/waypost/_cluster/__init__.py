"""Where trials run: the executors, and the providers that get nodes from Ray and Slurm."""
