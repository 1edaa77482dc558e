"""The part of `ray.util` that needs no cluster. It exists only under the alias."""
