"""`BasicVariantGenerator`, under the path that Ray 1.x has."""

from waypost.tune.search import BasicVariantGenerator

__all__ = ["BasicVariantGenerator"]
