"""Seeds the global random generators for each trial, also in libraries that it imports later."""

import importlib.util
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Seeder:
    """Seeds the loaded libraries, and acts as an import hook to seed the others as they load."""

    def __init__(self) -> None:
        self._seed = 0
        self._has_gpus = False
        self._in_find_spec = False
        self._seeders: dict[str, Callable[[Any], None]] = {
            "numpy.random": lambda module: module.seed(self._seed),
            "torch": self._seed_torch,
        }
        sys.meta_path.insert(0, self)

    def seed(self, seed: int, has_gpus: bool) -> None:
        self._seed, self._has_gpus = seed, has_gpus
        random.seed(seed)
        for name, seed_module in self._seeders.items():
            if module := sys.modules.get(name):
                seed_module(module)

    def _seed_torch(self, torch: Any) -> None:
        # Seeding every kind of device costs more than the rest of a trial's start.
        (torch if self._has_gpus else torch.default_generator).manual_seed(self._seed)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._seeders or self._in_find_spec:
            return None
        self._in_find_spec = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._in_find_spec = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_seed(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                self._seeders[name](module)

        spec.loader.exec_module = execute_then_seed  # type: ignore[method-assign]
        return spec
