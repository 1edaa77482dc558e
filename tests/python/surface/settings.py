"""The keys of a sweep file, and the environment variables that are Waypost's or Ray Tune's."""

import inspect
import re

from surface import ROOT
from waypost import tune
from waypost._ui.cli import sweep_file, sweep_space, sweep_trackers

_VARIABLE = re.compile(r'"((?:WAYPOST|TUNE|RAY_CHDIR)_[A-Z_]*[A-Z])"')


def sweep_keys():
    yield from sweep_file._KEYS
    for key, kinds in {
        "scheduler": sweep_file._SCHEDULERS,
        "searcher": sweep_file._SEARCHERS,
        "executor": sweep_file.EXECUTORS,
        "trackers": sweep_trackers.TRACKERS,
    }.items():
        for kind, maker in kinds.items():
            yield from _keys_of(f"{key} {kind}", maker)
    yield from _keys_of("retention", tune.CheckpointConfig)
    yield from _keys_of("failures", tune.FailureConfig)
    yield from _keys_of("sync", tune.SyncConfig)
    yield from _keys_of("machine", sweep_file._machine)
    yield from (f"space {sampler}" for sampler in sweep_space.SAMPLERS)


def environment_variables():
    for pattern in ("python/**/*.py", "python/**/*.cpp", "src/**/*.cpp"):
        for path in ROOT.glob(pattern):
            yield from _VARIABLE.findall(path.read_text())


def _keys_of(section, maker):
    yield section
    for name in inspect.signature(maker).parameters.keys() - sweep_file._PYTHON_ONLY:
        yield f"{section}: {name}"
