"""The interface through which the engine uses a storage library."""

import abc
import os
import re
from collections.abc import Sequence
from typing import Any

from waypost._util.background_call import BackgroundCall

_SECRET_NAMES = re.compile(
    r"^(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD|SAS|CONNECTION_STRING)"
)
_MAX_MESSAGE = 600


class Backend(abc.ABC):
    """The Python side of the engine's `ObjectStore`. The engine retries what fails.

    A backend that can send memory without copying it also has `put_parts(key, views)`.
    """

    @abc.abstractmethod
    def get(self, key: str) -> bytes | None: ...
    @abc.abstractmethod
    def download(self, key: str, path: str) -> bool: ...
    @abc.abstractmethod
    def copy(self, source: str, target: str) -> bool: ...
    @abc.abstractmethod
    def put(self, key: str, data: bytes) -> None: ...
    @abc.abstractmethod
    def put_if_absent(self, key: str, data: bytes) -> bool: ...
    @abc.abstractmethod
    def upload(self, key: str, path: str) -> None: ...
    @abc.abstractmethod
    def list(self, directory: str) -> Sequence[tuple[str, int, str]]: ...
    @abc.abstractmethod
    def remove(self, keys: Sequence[str]) -> None: ...
    @abc.abstractmethod
    def diagnose(self, error: Exception) -> tuple[str, bool]:
        """A message for the error, and whether trying again may help."""

    def bytes_sent(self, key: Any, *_: Any) -> int:
        """About how much of its upload the call with these arguments has sent."""
        return 0

    def is_link_moving(self) -> bool:
        """Whether some long transfer to or from the storage is known to be moving right now."""
        return False

    def start(self, method: str, *arguments: Any) -> BackgroundCall:
        return BackgroundCall(getattr(self, method), *arguments)

    def explain(self, error: Exception) -> tuple[str, bool]:
        """The result of `diagnose` with credentials removed, since it goes into the journal."""
        message, is_transient = self.diagnose(error)
        message = re.sub(r"\?[^\s)\"']+", "", message)
        for name, value in os.environ.items():
            if _SECRET_NAMES.match(name) and len(value) >= 8:
                message = message.replace(value, "...")
        return " ".join(message.split())[:_MAX_MESSAGE], is_transient
