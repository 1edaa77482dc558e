"""Warnings of what the user probably did not mean. docs/warnings.md lists their kinds."""

from collections.abc import Callable

from waypost import _core
from waypost._util.log import logger, warn_once

# The running trial's connection, which its Session sets.
client: _core.TrialClient | None = None
# Under `check_resume`, this takes the kind and the message of every warning, even a silenced one.
recorder: Callable[[str, str], None] | None = None


def warn(kind: str, message: str, subject: str = "") -> None:
    """Warn from a trial, once in the search for each `subject`, such as a variable's name."""
    if recorder:
        recorder(kind, message)
    topic, text = _core.word_warning(kind, subject, message)
    if text is None:
        return
    if client:
        client.notify({"op": "warning", "topic": topic, "message": text})
    else:
        warn_once(text)


def warn_of_input(kind: str, message: str, subject: str = "") -> None:
    """Warn of an argument. It is shown at each call, so check an argument only once."""
    _, text = _core.word_warning(kind, subject, message)
    if text is not None:
        logger.warning("%s", text)
