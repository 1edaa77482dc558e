"""The parts of a search that run in Python, and their pickles for `Tuner.restore`."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from waypost import _core
from waypost._callbacks.callback import Callback
from waypost._callbacks.reporters import ProgressReporter
from waypost._driver.syncing.remote import Upload
from waypost._policies.schedulers.base import TrialScheduler
from waypost._policies.schedulers.resizing import ResourceChangingScheduler
from waypost._policies.searchers.base import Searcher
from waypost._policies.stoppers import Stopper
from waypost._policies.trial import Trial
from waypost._util.errors import UsageError

_FILE_NAME = "user_code.pkl"
_MAX_BYTES = 64 << 20


@dataclass
class UserCode:
    """The parts of a search that run in Python.

    A field is empty if the engine needs no help there.
    """

    scheduler: TrialScheduler | None = None
    resizer: ResourceChangingScheduler | None = None
    search_alg: Searcher | None = None
    stop: Stopper | None = None
    callbacks: list[Callback] = field(default_factory=list)
    progress_reporter: ProgressReporter | None = None
    trial_name_creator: Callable[[Trial], str] | None = None
    trial_dirname_creator: Callable[[Trial], str] | None = None
    syncer: Upload | None = None

    def names(self) -> list[str]:
        return [name for name, part in vars(self).items() if part is not None and part != []]

    def pickled(self) -> dict[str, list[bytes]]:
        """Pickle each part by reference, so that edits to its code take effect, and by value."""
        forms: dict[str, list[bytes]] = {}
        for name in self.names():
            for pickler in (pickle.Pickler, cloudpickle.Pickler):
                with contextlib.suppress(Exception):
                    pickler(sink := _BoundedSink()).dump(getattr(self, name))
                    forms.setdefault(name, []).append(bytes(sink.contents))
        return forms

    def complete_from(self, experiment: str, names: list[str]) -> None:
        """Unpickle each part in `names` that this object lacks."""
        missing = [name for name in names if name not in self.names()]
        forms: Mapping[str, list[bytes]] = {}
        path = os.path.join(experiment, _FILE_NAME)
        if missing:
            _core.fetch_file(path)
        if missing and os.path.isfile(path):
            with open(path, "rb") as file, contextlib.suppress(pickle.UnpicklingError, EOFError):
                forms = pickle.load(file)
        for name in missing:
            cause = "could not be stored"
            for form in forms.get(name, []):
                try:
                    setattr(self, name, pickle.loads(form))
                    break
                except Exception as error:
                    cause = f"cannot be loaded ({error!r})"
            if name not in self.names() and name != "progress_reporter":
                raise UsageError(
                    f"This experiment's {name} {cause}. Run its first script again with "
                    "RunConfig(resume=True), in place of Tuner.restore."
                )


def store(forms: dict[str, list[bytes]], experiment: str) -> None:
    _core.replace_file(path := os.path.join(experiment, _FILE_NAME), pickle.dumps(forms))
    _core.send_file(path)


class _BoundedSink:
    """A file in memory that refuses to grow past the limit for one pickle."""

    def __init__(self) -> None:
        self.contents = bytearray()

    def write(self, data: Any) -> None:
        if len(self.contents) + memoryview(data).nbytes > _MAX_BYTES:
            raise OverflowError
        self.contents += memoryview(data).tobytes()
