"""From what the user asked for to a provider."""

from waypost._cluster import machine
from waypost._cluster.executors import RayExecutor, SlurmExecutor
from waypost._cluster.provider import Provider


def provider_for(executor: RayExecutor | SlurmExecutor) -> Provider:
    if isinstance(executor, SlurmExecutor):
        from waypost._cluster.slurm_provider import slurm_provider

        return slurm_provider(executor)
    machine.import_ray()
    from waypost._cluster.ray_provider import RayProvider

    return RayProvider(executor)
