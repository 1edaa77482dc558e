"""The `waypost` logger, for messages outside a search's own display."""

import functools
import logging

logger = logging.getLogger("waypost")


@functools.lru_cache(maxsize=1)
def warn_once(message: str) -> None:
    """Log a warning, unless it repeats the last one that was logged this way."""
    logger.warning("%s", message)
