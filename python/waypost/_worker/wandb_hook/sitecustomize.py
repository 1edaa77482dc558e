"""Copies the numbers that a W&B sweep's program gives to `wandb.log` or its summary into a file.

The program's own Python runs this at its start, and may be an older one without Waypost.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from typing import Any


def _numbers(values: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int):
            yield f"{prefix}{name}", value
        elif hasattr(value, "__float__"):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):
                yield f"{prefix}{name}", float(value.item() if hasattr(value, "item") else value)


def _append(text: str) -> None:
    with open(os.path.join(os.environ["WAYPOST_TRIAL_DIR"], "wandb-metrics.jsonl"), "a") as file:
        file.write(text)


def _patch(wandb: Any) -> None:
    init, summary = wandb.init, wandb.sdk.wandb_summary.Summary
    update = summary.update

    # Setting an item or an attribute of the summary calls this too.
    @functools.wraps(update)
    def update_and_copy(self: Any, d: Any) -> None:
        update(self, d)
        _append(json.dumps(dict(_numbers(d))) + "\n")

    @functools.wraps(init)
    def init_and_copy(*arguments: Any, **keywords: Any) -> Any:
        run = init(*arguments, **keywords)
        log = run.log

        def log_and_copy(data: Any, *arguments: Any, **keywords: Any) -> Any:
            numbers = dict(_numbers(data)) if hasattr(data, "items") else {}
            result = log(data, *arguments, **keywords)
            _append(json.dumps(numbers) + "\n")
            return result

        # A second call of init may return the same run.
        if getattr(log, "__name__", "") != log_and_copy.__name__:
            run.log = log_and_copy
        if wandb.run is run:
            wandb.log = run.log
        _append("")
        return run

    wandb.init, summary.update = init_and_copy, update_and_copy


class _Finder:
    """Patches wandb once the program has imported it."""

    is_searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "wandb" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        # A directory named wandb, where the runs are kept, has no origin.
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _Finder())
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
# This file hides any other of its name, which must still run.
if (_hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and _hidden.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules["sitecustomize"])
