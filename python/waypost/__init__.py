"""Waypost: hyperparameter search in which saving and resuming a trial are cheap and safe."""

from typing import TYPE_CHECKING

from waypost import _core, tune
from waypost._checkpoint import Checkpoint
from waypost._cluster.machine import init, is_initialized, shutdown
from waypost._ray_alias import as_ray
from waypost._script.module_watch import watch as _watch
from waypost._util import lazy, moved
from waypost._util.errors import (
    BusyError,
    DamagedError,
    StorageError,
    TrialError,
    UsageError,
    WaypostError,
)

if TYPE_CHECKING:
    from waypost import air, train
    from waypost._checkpoint.config import CheckpointConfig
    from waypost._checkpoint.load_report import LoadReport
    from waypost._driver.experiment_handle import (
        ExperimentHandle,
        GcDecision,
        TrialInfo,
        open_experiment,
    )
    from waypost._single_run.manager import CheckpointManager
else:
    __getattr__, __dir__ = lazy.on_first_use(
        __name__,
        {
            ".air": "",
            ".elastic": "",
            ".train": "",
            "waypost._driver.experiment_handle": (
                "ExperimentHandle GcDecision TrialInfo open_experiment"
            ),
            "waypost._single_run.manager": "CheckpointManager",
            "waypost._checkpoint.config": "CheckpointConfig",
            "waypost._checkpoint.load_report": "LoadReport",
        },
    )

moved.install()
_watch.start()

__version__: str = _core.VERSION


__all__ = [
    "BusyError",
    "Checkpoint",
    "CheckpointConfig",
    "CheckpointManager",
    "DamagedError",
    "ExperimentHandle",
    "GcDecision",
    "LoadReport",
    "StorageError",
    "TrialError",
    "TrialInfo",
    "UsageError",
    "WaypostError",
    "__version__",
    "air",
    "as_ray",
    "init",
    "is_initialized",
    "open_experiment",
    "shutdown",
    "train",
    "tune",
]
