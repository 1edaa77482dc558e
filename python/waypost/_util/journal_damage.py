"""Lets the reading commands show what precedes damage to a journal.

The library raises instead, because a program would take a part of the results for the whole.
"""

import contextlib
from collections.abc import Callable, Iterator

# While this is set, the engine's readers call it with the damage, and end there.
listener: Callable[[str], None] | None = None


@contextlib.contextmanager
def tolerated(tell: Callable[[str], None]) -> Iterator[set[str]]:
    """Yield the damage that has been met so far. `tell` hears of each once."""
    global listener
    met: set[str] = set()

    def note(damage: str) -> None:
        if damage not in met:
            met.add(damage)
            tell(damage)

    listener = note
    try:
        yield met
    finally:
        listener = None
