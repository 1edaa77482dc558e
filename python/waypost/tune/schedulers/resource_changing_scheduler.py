"""Changes trials' resources while they run, by a rule of the user's."""

from waypost._policies.schedulers.resizing import (
    DistributeResources,
    DistributeResourcesToTopJob,
    ResourceChangingScheduler,
)

__all__ = ["DistributeResources", "DistributeResourcesToTopJob", "ResourceChangingScheduler"]
