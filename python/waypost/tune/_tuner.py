"""Sets up a search, new or stored."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any

from waypost import _core
from waypost._errors import UsageError, WaypostError
from waypost._paths import local_path
from waypost._space_codec import encode_space, is_grid, tags_in
from waypost.tune import _checks
from waypost.tune._configs import RunConfig, TuneConfig
from waypost.tune._result_grid import ResultGrid
from waypost.tune._search import Search, run_search
from waypost.tune._trainable import Trainable, name_of, split_resources
from waypost.tune.schedulers._native import FIFOScheduler, NativeScheduler


class Tuner:
    """Runs `trainable` on configs drawn from `param_space`."""

    def __init__(
        self,
        trainable: Trainable,
        *,
        param_space: Mapping[str, Any] | None = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        _checks.instance("tune_config", tune_config, TuneConfig, "a TuneConfig")
        _checks.instance("run_config", run_config, RunConfig, "a RunConfig")
        run_config = run_config or RunConfig()
        function, resources = split_resources(trainable)
        tune_config = tune_config or TuneConfig()
        scheduler = tune_config.scheduler or FIFOScheduler()
        space = scheduler._complete_space(checked_space({} if param_space is None else param_space))
        storage = local_path(run_config.storage_path or "~/waypost_results")
        self._unnamed = run_config.name is None
        self._results: ResultGrid | None = None
        self._search = Search(
            path=os.path.join(storage, run_config.name or name_of(function)),
            function=function,
            resources={"CPU": 1.0} if resources is None else resources,
            space=space,
            settings={
                "trainable": name_of(function),
                "space": encode_space(space),
                **tune_config._settings(),
                **run_config._settings(),
            },
            resume=bool(run_config.resume),
            explorer=scheduler._explorer(),
        )

    @staticmethod
    def can_restore(path: str | os.PathLike[str]) -> bool:
        """Whether `path`, which is <storage_path>/<name>, holds an experiment."""
        return _core.holds_experiment(local_path(path))

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        trainable: Trainable,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: Mapping[str, Any] | None = None,
        *,
        scheduler: NativeScheduler | None = None,
    ) -> Tuner:
        """Continue the experiment in `path`, with its stored settings.

        Unfinished trials go on from their checkpoints, or count as finished if `resume_unfinished`
        is off. Failed ones stay so, unless `resume_errored` continues them or `restart_errored`
        runs them from the start. `param_space` is needed if it holds objects or `sample_from`,
        and `scheduler` if that has functions or draws values which the space lacks.
        """
        path = local_path(path)
        function, resources = split_resources(trainable)
        stored = _core.Results.read(path)
        settings = stored.settings()
        space = None if param_space is None else checked_space(param_space)
        if scheduler is not None:
            settings["scheduler"] = TuneConfig(scheduler=scheduler)._settings()["scheduler"]
            space = space if space is None else scheduler._complete_space(space)
        if space is not None:
            settings["space"] = encode_space(space)
        tuner = cls.__new__(cls)
        tuner._unnamed = False
        tuner._results = ResultGrid(stored, path, None)
        tuner._search = Search(
            path=path,
            function=function,
            resources=settings["resources"] if resources is None else resources,
            space=space,
            settings=settings,
            resume=True,
            explorer=scheduler._explorer() if scheduler else None,
            resume_unfinished=bool(resume_unfinished),
            resume_errored=bool(resume_errored),
            restart_errored=bool(restart_errored),
        )
        return tuner

    def fit(self) -> ResultGrid:
        """Run the search to its end. A trial that fails does not make this raise."""
        search = self._search
        if self._unnamed:
            suffix = f"_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(2).hex()}"
            search = dataclasses.replace(search, path=search.path + suffix)
        if search.space is None and tags_in(search.settings["space"]) & {"$object", "$computed"}:
            raise UsageError(
                "This experiment's space holds objects or sample_from functions, which are not "
                "stored. Pass the same param_space to Tuner.restore."
            )
        if search.resources is None:
            raise UsageError(
                "This experiment's resources come from a function, which is not stored. "
                "Pass with_resources(trainable, that_function) to Tuner.restore."
            )
        if search.explorer is None and search.settings["scheduler"].get("custom_explore_fn"):
            raise UsageError(
                "This experiment's scheduler has functions, which are not stored. "
                "Pass the same scheduler= to Tuner.restore."
            )
        self._results = run_search(search)
        if search.settings["raise_failure"] and (error := self._results._first_new_error()):
            raise error
        return self._results

    def get_results(self) -> ResultGrid:
        """What the last `fit` gave, or what a restored experiment held."""
        if self._results is None:
            raise WaypostError("There are no results yet. Call fit() first.")
        return self._results


def checked_space(space: Any) -> dict[str, Any]:
    if not isinstance(space, Mapping) or is_grid(space):
        raise UsageError(f"param_space must be a dict of names and values, not {space!r}.")
    return dict(space)
