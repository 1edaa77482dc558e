"""Random and grid search, which is the default."""

from waypost._policies.searchers.basic_variant import BasicVariantGenerator

__all__ = ["BasicVariantGenerator"]
