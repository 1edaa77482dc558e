"""Hands a search to the engine, and shows its progress until it ends."""

import os
import sys
import time
from dataclasses import dataclass
from typing import Any

from waypost import _core, _function_code
from waypost._display import open_display
from waypost._display.base import Display
from waypost._display.summary import print_summary
from waypost._errors import UsageError
from waypost._machine import declared_resources
from waypost._space_codec import bind_config, compute_config, tags_in
from waypost._worker import payload
from waypost.tune._in_trial import steps
from waypost.tune._interrupts import Interrupts, die_unless_interactive, exit_deadline_s
from waypost.tune._result_grid import ResultGrid
from waypost.tune._trainable import Demand, Trainable, plain_demand
from waypost.tune.schedulers._native import Explorer
from waypost.tune.schedulers._replay import write_policies

_REFRESH_SECONDS = 0.1
_URGENT_SECONDS = 0.5


@dataclass
class Search:
    path: str
    function: Trainable
    resources: Demand | None
    space: dict[str, Any] | None
    settings: dict[str, Any]
    resume: bool
    explorer: Explorer | None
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
        with Interrupts() as interrupts:
            _follow(running, display, interrupts, _how_to_continue(search))
        display.update(running.progress())
    if interrupts.received:
        if not interrupts.is_urgent():
            running.outcome()
        interrupts.take_effect()
    results = running.outcome()
    if search.settings["scheduler"].get("log_config"):
        write_policies(results, search.path)
    if verbose:
        print_summary(results, search.path, time.monotonic() - began, sys.stdout)
    return ResultGrid(results, search.path, search.space)


def _follow(running: _core.Running, display: Display, interrupts: Interrupts, hint: str) -> None:
    try:
        draining = False
        while not running.wait(_REFRESH_SECONDS):
            display.update(running.progress())
            if interrupts.is_urgent():
                running.halt()
                if not running.wait(_URGENT_SECONDS):
                    die_unless_interactive()
            elif interrupts.received and not draining:
                draining = True
                running.drain()
                display.warn_once(f"Saving the trials; a further Ctrl-C exits at once. {hint}")
    except BaseException:
        running.halt()
        display.warn_once(f"Stopping. {hint}")
        while not running.wait(_REFRESH_SECONDS):
            pass
        raise


def _how_to_continue(search: Search) -> str:
    if search.resume:
        return "Run this again to continue."
    return f"To continue: Tuner.restore({search.path!r}, trainable).fit()"


def _start(search: Search, on_wait: Any) -> _core.Running:
    space, resources, explorer = search.space, search.resources, search.explorer
    tags = tags_in(search.settings["space"])
    settings = {
        **search.settings,
        "code": _function_code.fingerprint(search.function),
        "resources": None if callable(resources) else resources,
        "exit_deadline_s": exit_deadline_s(),
        "lenient_metrics": os.environ.get("TUNE_DISABLE_STRICT_METRIC_CHECKING") == "1",
    }
    for_workers = payload.Payload(
        function=search.function,
        space=space if tags & {"$object", "$computed"} else None,
        imports=_function_code.imports_to_preload(search.function),
        chdir=settings["chdir"],
        mentions_steps=_function_code.mentions(search.function, steps, "tune"),
        exit_deadline_s=settings["exit_deadline_s"],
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
            (lambda request: explorer(request, space)) if explorer else None,
            on_wait,
        )
