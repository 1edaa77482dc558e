"""Hands a search to the engine, and shows its progress until it ends."""

import os
import sys
import time
from dataclasses import dataclass
from typing import Any

from waypost import _core, _function_code
from waypost._display import open_display
from waypost._display.summary import print_summary
from waypost._errors import UsageError
from waypost._machine import declared_resources
from waypost._space_codec import bind_config, compute_config, tags_in
from waypost._worker import payload
from waypost.tune._in_trial import steps
from waypost.tune._result_grid import ResultGrid
from waypost.tune._trainable import Demand, Trainable, plain_demand

_REFRESH_SECONDS = 0.1


@dataclass
class Search:
    path: str
    function: Trainable
    resources: Demand | None
    space: dict[str, Any] | None
    settings: dict[str, Any]
    resume: bool
    resume_unfinished: bool = True
    resume_errored: bool = False
    restart_errored: bool = False


def run_search(search: Search) -> ResultGrid:
    if payload.is_loading:
        raise UsageError(
            "Importing the trainable's module starts a search. "
            "Put that call under `if __name__ == '__main__':`."
        )
    began = time.monotonic()
    verbose = search.settings["verbose"]
    with open_display(search.path, search.settings) as display:
        running = _start(search, display.warn_once)
        try:
            while not running.wait(_REFRESH_SECONDS):
                display.update(running.progress())
        except BaseException:
            running.halt()
            display.warn_once(f"Stopping. {_how_to_continue(search)}")
            while not running.wait(_REFRESH_SECONDS):
                pass
            raise
        display.update(running.progress())
    results = running.outcome()
    if verbose:
        print_summary(results, search.path, time.monotonic() - began, sys.stdout)
    return ResultGrid(results, search.path, search.space)


def _how_to_continue(search: Search) -> str:
    if search.resume:
        return "Run this again to continue."
    return f"To continue: Tuner.restore({search.path!r}, trainable).fit()"


def _start(search: Search, on_wait: Any) -> _core.Running:
    space, resources = search.space, search.resources
    tags = tags_in(search.settings["space"])
    settings = {
        **search.settings,
        "code": _function_code.fingerprint(search.function),
        "resources": None if callable(resources) else resources,
        "lenient_metrics": os.environ.get("TUNE_DISABLE_STRICT_METRIC_CHECKING") == "1",
    }
    for_workers = payload.Payload(
        function=search.function,
        space=space if tags & {"$object", "$computed"} else None,
        imports=_function_code.imports_to_preload(search.function),
        chdir=settings["chdir"],
        mentions_steps=_function_code.mentions(search.function, steps, "tune"),
    )
    environment = {**os.environ, "TUNE_ORIG_WORKING_DIR": os.getcwd()}
    with payload.stored(for_workers) as descriptor:
        return _core.Running(
            {
                "path": search.path,
                "settings": settings,
                "resume": search.resume,
                "resume_unfinished": search.resume_unfinished,
                "resume_errored": search.resume_errored,
                "restart_errored": search.restart_errored,
                "capacity": declared_resources(),
                "command": payload.launch_command("template"),
                "environment": [f"{name}={value}" for name, value in environment.items()],
                "payload": descriptor,
            },
            (lambda config: compute_config(config, space)) if "$computed" in tags else None,
            (lambda config: plain_demand(resources(bind_config(config, space))))
            if callable(resources)
            else None,
            on_wait,
        )
