"""`search.variant_generator`, under the path that Ray 1.x has."""

from waypost.tune.search.variant_generator import grid_search, parse_spec_vars

__all__ = ["grid_search", "parse_spec_vars"]
