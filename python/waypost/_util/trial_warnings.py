"""Warnings from a trial to the user, who sees each once for the whole search."""

import os
from collections.abc import Callable

from waypost import _core
from waypost._util.log import warn_once

_SILENCE = "WAYPOST_SILENCE"

# The running trial's connection, which its Session sets.
client: _core.TrialClient | None = None
# Under `check_resume`, this takes the kind and the message of every warning, even a silenced one.
recorder: Callable[[str, str], None] | None = None


def warn(kind: str, message: str, subject: str = "") -> None:
    """Warn of one `kind` of problem, once for each `subject`, such as a variable's name."""
    topic = f"{kind}:{subject}" if subject else kind
    if recorder:
        recorder(kind, message)
    if is_silenced(kind) or is_silenced(topic):
        return
    message = f"{message} {_SILENCE}={topic} silences this."
    if client:
        client.notify({"op": "warning", "topic": topic, "message": message})
    else:
        warn_once(message)


def is_silenced(topic: str) -> bool:
    return topic in map(str.strip, os.environ.get(_SILENCE, "").split(","))
