"""What Waypost says outside a search, through the `waypost` logger."""

import functools
import logging

logger = logging.getLogger("waypost")


@functools.lru_cache(maxsize=1)
def warn_once(message: str) -> None:
    """For a message that is repeated during a wait."""
    logger.warning("%s", message)
