"""What is sent about a trial, in terms that every tracker shares."""

import hashlib
import importlib.util
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from waypost._util.errors import UsageError
from waypost._util.scalars import plain_scalar

# A trial is "stopped" if the search has exited before the trial's end.
Status = Literal["running", "finished", "failed", "stopped"]

_MAX_TEXT = 6000  # MLflow's limit for a parameter.


class Row(NamedTuple):
    """One result. The steps of a trial's rows only ever go up."""

    step: int
    time: float
    values: dict[str, float]


@dataclass
class Update:
    """A trial's state, with some of its rows."""

    key: str
    name: str
    directory: str
    config: dict[str, Any]
    checkpoint: str | None
    status: Status
    rows: list[Row]


class Backend(Protocol):
    """Writes to one tracker. It lives in the sender's process."""

    def is_open(self, key: str) -> bool:
        """Whether the run can take later rows. If not, it is sent again from its first row."""

    def write(self, update: Update) -> list[str]:
        """Record what the tracker does not have yet, and return any warnings.

        Raises ConnectionError if the server is down.
        """


def run_key(experiment_id: str, trial_id: str, writer: str) -> str:
    """Names a trial's run. A trial's id would not do, since searches with one seed share ids."""
    digest = hashlib.sha256(json.dumps([experiment_id, writer]).encode()).hexdigest()
    return f"{trial_id}_{digest[:8]}"


def plain_config(config: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy with only JSON's types. Any other object is described in words."""
    return {str(key): _plain(value) for key, value in config.items()}


def _plain(value: Any) -> Any:
    value = plain_scalar(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return plain_config(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    # A default repr has an address, which would look like a change after each resume.
    if isinstance(name := getattr(value, "__qualname__", None), str):
        return name
    text = str(value)
    return type(value).__qualname__ if " at 0x" in text else text[:_MAX_TEXT]


def require(library: str) -> None:
    # Without an origin, it is only a folder of that name, such as W&B leaves.
    spec = importlib.util.find_spec(library)
    if spec is None or spec.origin is None:
        raise UsageError(f"This needs {library}. Install it with: pip install {library}")
