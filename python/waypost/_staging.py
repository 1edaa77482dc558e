"""The life of a directory that the user fills."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def removed_unless_taken(directory: str) -> Iterator[str]:
    import shutil

    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
