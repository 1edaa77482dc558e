"""Where trials run, other than on this machine. For `TuneConfig(executor=)`."""

from waypost._cluster.executors import RayExecutor, SlurmExecutor

__all__ = ["RayExecutor", "SlurmExecutor"]
