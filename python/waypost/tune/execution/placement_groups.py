"""Resources in bundles."""

from waypost._worker.resources import PlacementGroupFactory

__all__ = ["PlacementGroupFactory"]
