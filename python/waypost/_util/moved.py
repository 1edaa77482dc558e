"""Keeps the private names that older releases wrote into pickles importable.

A pickle names each class and function by the module that defined it. An import hook serves the old
modules, so a user's own `pickle.load` works as well as Waypost's.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Maps an old "module" or "module:member" to its present name. Entries are never removed.
_MOVED = {
    "waypost._cuda": "waypost._checkpoint.cuda",
    "waypost._domains": "waypost._space.domains",
    "waypost._errors": "waypost._util.errors",
    "waypost._experiment": "waypost._driver.experiment_handle",
    "waypost._log": "waypost._util.log",
    "waypost._machine": "waypost._cluster.machine",
    "waypost._manager": "waypost._checkpoint.manager",
    "waypost._metrics": "waypost._util.metric_values",
    "waypost._pytrees": "waypost._checkpoint.pytrees",
    "waypost._ranks": "waypost._util.rank_info",
    "waypost._space_codec": "waypost._space.codec",
    "waypost._trial_error": "waypost._util.trial_error",
    "waypost.tune._by_name": "waypost._policies.by_name",
    "waypost.tune._command": "waypost._worker.command",
    "waypost.tune._configs": "waypost._driver.configs",
    "waypost.tune._configs:CheckpointConfig": "waypost._checkpoint.config:CheckpointConfig",
    "waypost.tune._in_trial": "waypost._worker.trial_api",
    "waypost.tune._plan": "waypost._driver.plan",
    "waypost.tune._result": "waypost._results.result",
    "waypost.tune._result_grid": "waypost._results.result_grid",
    "waypost.tune._run": "waypost._driver.run",
    "waypost.tune._syncing": "waypost._driver.syncing",
    "waypost.tune._syncing.remote": "waypost._driver.syncing.remote",
    "waypost.tune._tuner": "waypost._driver.tuner",
    "waypost.tune._workloads": "waypost._worker.workloads",
    "waypost.tune._wrapping": "waypost._driver.wrapping",
    "waypost.tune.experiment._experiment": "waypost._driver.run",
    "waypost.tune.schedulers._elastic": "waypost._policies.schedulers.elastic",
    "waypost.tune.schedulers._native": "waypost._policies.schedulers.native",
    "waypost.tune.schedulers._population": "waypost._policies.schedulers.population",
    "waypost.tune.schedulers._replay": "waypost._policies.schedulers.replay",
    "waypost.tune.search._native": "waypost._policies.searchers.native",
    "waypost.tune.search._wrapper": "waypost._policies.searchers.wrapper",
    "waypost.tune.search.optuna._spaces": "waypost._policies.searchers.optuna_space",
}


def present_name(module: str, member: str) -> tuple[str, str]:
    """The module and the name that `module.member` of any release has in this one."""
    if moved := _MOVED.get(f"{module}:{member}"):
        module, _, member = moved.partition(":")
        return module, member
    return _MOVED.get(module, module), member


class _OldModules:
    """Imports an old module as an empty package that looks each member up in its present place."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to make the module."""

    def exec_module(self, module: ModuleType) -> None:
        def find(member: str) -> Any:
            if member.startswith("__"):  # Tools probe every module for `__file__` and the like.
                raise AttributeError(member)
            place, name = present_name(module.__name__, member)
            return getattr(importlib.import_module(place), name)

        vars(module)["__getattr__"] = find


def install() -> None:
    sys.meta_path.append(_OldModules())
