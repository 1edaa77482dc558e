"""Shortens the lists of names in messages."""

from collections.abc import Sequence


def first_and_count(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def first_and_dots(names: Sequence[str], most: int) -> str:
    """Such as "a, b, ..."."""
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
