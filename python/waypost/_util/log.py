"""The `waypost` logger, for messages outside a search's own display."""

import contextlib
import functools
import logging

from waypost import _core
from waypost._util import output

logger = logging.getLogger("waypost")


def _make_harmless(record: logging.LogRecord) -> bool:
    """A message may quote users' text, and usually ends up on a terminal."""
    with contextlib.suppress(Exception):  # The handler reports a record that cannot be formatted.
        record.msg, record.args = _core.terminal_text(record.getMessage()), ()
    return True


logger.addFilter(_make_harmless)


def _call_handlers(record: logging.LogRecord) -> None:
    """A message before or after a search must not wait for a reader either."""
    with output.all_unblocked() if output.would_block() else contextlib.nullcontext():
        logging.Logger.callHandlers(logger, record)


logger.callHandlers = _call_handlers  # type: ignore[method-assign]


@functools.lru_cache(maxsize=1)
def warn_once(message: str) -> None:
    """Log a warning, unless it repeats the last one that was logged this way."""
    logger.warning("%s", message)
