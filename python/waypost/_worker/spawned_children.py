"""Gives the script's definitions to the processes that a trial starts by spawn or forkserver.

multiprocessing would run the script in them, and with it the search. They load the payload instead.
"""

import functools
import os
import sys
from typing import Any

from waypost._script import import_watch, relaunch
from waypost._worker import payload

# The child runs this as it unpickles its instructions, which is before it has the parent's path.
_PROGRAM = (
    "import sys; sys.path[:] = path; "
    "from waypost._worker.spawned_children import enter; enter(source, directory)"
)


class _Entry:
    def __init__(self, descriptor: int, directory: str) -> None:
        self._descriptor, self._directory = descriptor, directory

    def __reduce__(self) -> tuple[Any, ...]:
        # The trial's process outlives its children, so they can all read the payload from it.
        source = _source or f"/proc/{os.getpid()}/fd/{self._descriptor}"
        return exec, (_PROGRAM, {"path": sys.path, "source": source, "directory": self._directory})


_source = ""


def prepare(descriptor: int) -> None:
    entry = _Entry(descriptor, os.getcwd())
    import_watch.once_imported("multiprocessing.spawn", functools.partial(_replace_script, entry))


def _replace_script(entry: _Entry, spawn: Any) -> None:
    usual = spawn.get_preparation_data

    @functools.wraps(usual)
    def get_preparation_data(name: str) -> dict[str, Any]:
        data = {k: v for k, v in usual(name).items() if not k.startswith("init_main_")}
        return {"waypost": entry, **data}

    spawn.get_preparation_data = get_preparation_data


def enter(source: str, directory: str) -> None:
    """Run in the child. multiprocessing then takes it to the trial's working directory."""
    global _source
    _source = source
    os.chdir(directory)
    descriptor = os.open(source, os.O_RDONLY)
    index = payload.load_index(descriptor)
    prepare(descriptor)
    relaunch.forbid(index.script.argv, index.script.file)
    payload.load(index, lambda *_: None, descriptor)  # The trial has given the warnings.
