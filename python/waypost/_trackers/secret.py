"""Keeps API keys and passwords out of what an experiment stores and shows."""

import re
from collections.abc import Iterable
from typing import Any

_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/\s]*@")
_PASSWORD_OPTION = re.compile(r"(?<=[?&])password=[^&\s]*&?")


class Secret:
    """A text that is lost when it is pickled, as callbacks are for `Tuner.restore`."""

    def __init__(self, text: str | None = None, was_dropped: bool = False) -> None:
        self.text, self.was_dropped = text, was_dropped

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (None, self.was_dropped or self.text is not None)

    def __deepcopy__(self, memo: object) -> "Secret":
        return self


def without_password(text: str) -> str:
    return _PASSWORD_OPTION.sub("", _PASSWORD.sub(r"\1@", text))


def redacted(message: str, secrets: Iterable[str | None]) -> str:
    message = without_password(message)
    for text in filter(None, secrets):
        message = message.replace(text, "***")
    return message
