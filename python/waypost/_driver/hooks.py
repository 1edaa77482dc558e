"""The Python functions that the engine calls during one run."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._driver.hosting import user_code
from waypost._driver.hosting.policy import has_been_used
from waypost._driver.plan import Plan
from waypost._driver.stored_space import settle_space
from waypost._policies.searchers.wrapper import call_with_spec
from waypost._space.codec import bind_config, compute_config, tags_in
from waypost._util.errors import UsageError
from waypost._worker.payload import INITIAL_CHECKPOINT
from waypost._worker.resources import plain_resources

if TYPE_CHECKING:
    from waypost._driver.hosting.host import Host

Hook = Callable[[Any], Any]


class Hooks:
    """Builds the hooks of one search. It has only `prepare` if the driver runs no user code."""

    def __init__(self, plan: Plan, warn: Callable[[str], None]) -> None:
        settle_space(plan)
        self._plan, self._warn = plan, warn
        self.host: Host | None = None
        code = plan.code
        self._is_fresh = not any(map(has_been_used, (code.scheduler, code.search_alg, code.stop)))
        self._pickled = code.pickled()
        self._set_search_properties()
        # A descriptor follows the initial checkpoint if starting over renames its directory.
        source = plan.initial_checkpoint
        self._initial = os.open(source, os.O_RDONLY | os.O_DIRECTORY) if source else None

    def close(self) -> None:
        if self._initial is not None:
            os.close(self._initial)

    def by_name(self) -> dict[str, Hook]:
        plan, code = self._plan, self._plan.code
        space, resources, scheduler = plan.space, plan.resources, plan.settings["scheduler"]
        hooks: dict[str, Hook] = {"prepare": self._prepare}
        if "$computed" in tags_in(plan.settings["space"]):
            hooks["compute_config"] = lambda config: compute_config(config, space)
        if callable(resources):
            hooks["resources_for"] = lambda config: plain_resources(
                resources(bind_config(config, space))
            )
        if code.scheduler is not None and (explorer := code.scheduler._explorer()):
            hooks["explore"] = lambda request: explorer(request, space)
        is_hosted = "class" in scheduler
        chooses_in_engine = code.scheduler is not None and code.scheduler._chooses_in_engine
        wanted = {
            "decide": is_hosted or code.stop is not None,
            "choose": is_hosted and not chooses_in_engine,
            "resize": code.resizer is not None,
            "suggest": code.search_alg is not None,
        }
        has_listeners = bool(code.callbacks or plan.own_callbacks or code.progress_reporter)
        wanted["listen"] = any(wanted.values()) or has_listeners
        wanted["name_trial"] = bool(code.trial_name_creator or code.trial_dirname_creator)
        return hooks | {name: self._host_method(name) for name in wanted if wanted[name]}

    def _host_method(self, name: str) -> Hook:
        return lambda request: getattr(self.host, name)(request)

    def _set_search_properties(self) -> None:
        settings, code = self._plan.settings, self._plan.code
        metric, mode = settings["metric"], settings["mode"]
        spec: dict[str, Any] = {"stop": settings["stop"], "num_samples": settings["num_samples"]}
        if constraints := settings.get("constraints"):
            spec["constraints"] = {name: (low, high) for name, low, high in constraints}
        if code.scheduler is not None:
            call_with_spec(code.scheduler.set_search_properties, metric, mode, **spec)
        if (searcher := code.search_alg) is None:
            return
        tags, name = tags_in(settings["space"]), type(searcher).__name__
        if "$grid" in tags:
            raise UsageError(f"{name} cannot search a grid_search. Use tune.choice instead.")
        space = dict(self._plan.space or {})
        taken = call_with_spec(searcher.set_search_properties, metric, mode, space, **spec)
        searcher._metric, searcher._mode = searcher._metric or metric, searcher._mode or mode
        if (
            tags & {"$sample", "$choice"}
            and not taken
            and not (self._plan.resume and has_been_used(searcher))
        ):
            raise UsageError(
                f"{name} did not take the distributions in param_space. Give the space to only one "
                "of the two, or have its set_search_properties return True."
            )

    def _prepare(self, settings: dict[str, Any]) -> None:
        plan = self._plan
        if plan.code.names():
            from waypost._driver.hosting.host import Host  # It is slow to import.

            if self._is_fresh or not plan.resume:
                user_code.store(self._pickled, plan.path)
            callbacks = [*plan.code.callbacks, *plan.own_callbacks]
            code = dataclasses.replace(plan.code, callbacks=callbacks)
            self.host = Host(code, plan.path, plan.space or {}, settings, self._warn)
        target = os.path.join(plan.path, INITIAL_CHECKPOINT)
        if settings.get("restore") and not os.path.isdir(target):
            if self._initial is None:
                raise UsageError(f"{target} is missing. Call tune.run with the same restore=.")
            _copy_durably(os.readlink(f"/proc/self/fd/{self._initial}"), target)


def _copy_durably(source: str, target: str) -> None:
    """Copies the initial checkpoint, so that the experiment does not depend on the source."""
    import shutil

    partial = f"{target}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    Checkpoint(source).to_directory(partial)
    _core.durable_rename(partial, target)
