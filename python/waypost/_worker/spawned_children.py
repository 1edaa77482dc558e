"""Gives the script's definitions to the processes that a trial starts by spawn or forkserver.

multiprocessing would run the script in them, and with it the search. They load the payload instead.
"""

import functools
import os
from typing import Any

from waypost._script import import_watch, relaunch
from waypost._worker import payload, spawn_hook

_source = ""


def prepare(descriptor: int) -> None:
    replace = functools.partial(_replace_script, descriptor, os.getcwd())
    import_watch.once_imported(
        "multiprocessing.spawn", lambda spawn: spawn_hook.edit_instructions(spawn, replace)
    )


def _replace_script(descriptor: int, directory: str, usual: dict[str, Any]) -> dict[str, Any]:
    # The trial's process outlives its children, so they can all read the payload from it.
    source = _source or f"/proc/{os.getpid()}/fd/{descriptor}"
    kept = {key: value for key, value in usual.items() if not key.startswith("init_main_")}
    return {"waypost": spawn_hook.Call(enter, source, directory), **kept}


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
