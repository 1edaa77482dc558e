"""Keeps the private names that older releases wrote into pickles importable.

A pickle names each class and function by the module that defined it. An import hook serves the old
modules, so a user's own `pickle.load` works as well as Waypost's.
"""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Maps an old "module" or "module:member" to its present name. Entries are never removed.
#
# A module that maps to None defined nothing that a pickle can hold, but a pickle may import it:
# cloudpickle adds every submodule whose name a function also uses for an attribute.
_MOVED: dict[str, str | None] = {
    "waypost._cuda": "waypost._checkpoint.cuda",
    "waypost._domains": "waypost._space.domains",
    "waypost._errors": "waypost._util.errors",
    "waypost._experiment": "waypost._driver.experiment_handle",
    "waypost._log": "waypost._util.log",
    "waypost._machine": "waypost._cluster.machine",
    "waypost._manager": "waypost._single_run.manager",
    "waypost._ranks": "waypost._util.rank_info",
    "waypost._space_codec": "waypost._space.codec",
    "waypost._trial_error": "waypost._util.trial_error",
    "waypost._worker.command:ProgramError": "waypost._util.errors:ProgramError",
    "waypost.elastic._timings": "waypost.elastic._loader",
    "waypost.tune._by_name": "waypost._policies.by_name",
    "waypost.tune._command": "waypost._worker.command",
    "waypost.tune._configs": "waypost._driver.configs",
    "waypost.tune._configs:CheckpointConfig": "waypost._checkpoint.config:CheckpointConfig",
    "waypost.tune._hosting.user_code": "waypost._driver.hosting.user_code",
    "waypost.tune._in_trial": "waypost._worker.trial_api",
    "waypost.tune._plan": "waypost._driver.plan",
    "waypost.tune._result": "waypost._results.result",
    "waypost.tune._result_grid": "waypost._results.result_grid",
    "waypost.tune._run": "waypost._driver.run",
    "waypost.tune._syncing.remote": "waypost._driver.syncing.remote",
    "waypost.tune._tuner": "waypost._driver.tuner",
    "waypost.tune._workloads": "waypost._worker.workloads",
    "waypost.tune._wrapping": "waypost._driver.wrapping",
    "waypost.tune.experiment._experiment": "waypost._driver.run",
    "waypost.tune.schedulers._elastic": "waypost._policies.schedulers.resizing",
    "waypost.tune.schedulers._native": "waypost._policies.schedulers.native",
    "waypost.tune.schedulers._population": "waypost._policies.schedulers.population",
    "waypost.tune.schedulers._replay": "waypost._policies.schedulers.replay",
    "waypost.tune.search._native": "waypost._policies.searchers.native",
    "waypost.tune.search._wrapper": "waypost._policies.searchers.wrapper",
    "waypost.tune.search.repeater:_Group": "waypost._policies.searchers.wrapper:_Group",
    "waypost._cli": None,
    "waypost._cli.app": None,
    "waypost._cli.arguments": None,
    "waypost._cli.checkpoints": None,
    "waypost._cli.exits": None,
    "waypost._cli.export": None,
    "waypost._cli.log_file": None,
    "waypost._cli.logs": None,
    "waypost._cli.page": None,
    "waypost._cli.reading": None,
    "waypost._cli.results_csv": None,
    "waypost._cli.run": None,
    "waypost._cli.sizes": None,
    "waypost._cli.status": None,
    "waypost._cli.steering": None,
    "waypost._cli.sweep_file": None,
    "waypost._cli.sweep_settings": None,
    "waypost._cli.sweep_space": None,
    "waypost._cli.sweep_trainable": None,
    "waypost._cli.terminal": None,
    "waypost._cli.trial": None,
    "waypost._cli.yaml_nodes": None,
    "waypost._cluster.choice": None,
    "waypost._function_code": None,
    "waypost._given_values": None,
    "waypost._in_place": None,
    "waypost._lazy": None,
    "waypost._metrics": None,
    "waypost._page": None,
    "waypost._page.document": None,
    "waypost._page.feed": None,
    "waypost._page.report": None,
    "waypost._page.server": None,
    "waypost._page.texts": None,
    "waypost._paths": None,
    "waypost._plain": None,
    "waypost._pytrees": None,
    "waypost._random_state": None,
    "waypost._staging": None,
    "waypost._waiting_note": None,
    "waypost._worker.as_built": None,
    "waypost._worker.injected": None,
    "waypost._worker.pace": None,
    "waypost._worker.shared_pickle": None,
    "waypost._worker.tracked": None,
    "waypost.tune._checks": None,
    "waypost.tune._class_state": None,
    "waypost.tune._hosting": None,
    "waypost.tune._hosting.callbacks": None,
    "waypost.tune._hosting.hooks": None,
    "waypost.tune._hosting.host": None,
    "waypost.tune._hosting.judges": None,
    "waypost.tune._hosting.policy": None,
    "waypost.tune._hosting.searcher": None,
    "waypost.tune._interrupts": None,
    "waypost.tune._search": None,
    "waypost.tune._syncing": None,
    "waypost.tune._syncing.callback": None,
    "waypost.tune._syncing.mirror": None,
    "waypost.tune._syncing.tree": None,
    "waypost.tune._venue": None,
    "waypost.tune.integration._torch_attempt": None,
    "waypost.tune.search.optuna._spaces": None,
}


def present_name(module: str, member: str) -> tuple[str, str]:
    """The module and the name that `module.member` of any release has in this one."""
    if moved := _MOVED.get(f"{module}:{member}"):
        module, _, member = moved.partition(":")
        return module, member
    return _MOVED.get(module) or module, member


def moved_members(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for `module` that finds the members that have moved out of it."""

    def find(member: str) -> Any:
        place, name = present_name(module, member)
        # Tools probe every module for `__file__` and the like, which must import nothing.
        if member.startswith("__") or (place, name) == (module, member):
            raise AttributeError(f"module {module!r} has no attribute {member!r}")
        return getattr(importlib.import_module(place), name)

    return find


class _OldModules:
    """Imports an old module as an empty package that looks each member up in its present place."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to make the module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = moved_members(module.__name__)


def install() -> None:
    sys.meta_path.append(_OldModules())
