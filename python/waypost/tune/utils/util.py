"""The helpers for dicts, under the path that Ray defines them in."""

from waypost.tune.utils import flatten_dict, unflatten_dict

__all__ = ["flatten_dict", "unflatten_dict"]
