"""Waypost: hyperparameter search in which saving and resuming a trial are cheap and safe."""

from typing import TYPE_CHECKING

from waypost import _core, tune
from waypost._checkpoint import Checkpoint
from waypost._cluster.machine import (
    available_resources,
    cluster_resources,
    init,
    is_initialized,
    shutdown,
)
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
from waypost._worker.trial_api import get_gpu_ids

if TYPE_CHECKING:
    from waypost import air, cloudpickle, train
    from waypost._checkpoint.config import CheckpointConfig
    from waypost._checkpoint.load_report import LoadReport
    from waypost._driver.experiment_handle import (
        ExperimentHandle,
        GcDecision,
        TrialInfo,
        open_experiment,
    )
    from waypost._single_run.manager import CheckpointManager
    from waypost._worker.shared_values import ObjectRef, get, put
else:
    __getattr__, __dir__ = lazy.on_first_use(
        __name__,
        {
            ".air": "",
            ".cloudpickle": "",
            ".elastic": "",
            ".train": "",
            "waypost._driver.experiment_handle": (
                "ExperimentHandle GcDecision TrialInfo open_experiment"
            ),
            "waypost._single_run.manager": "CheckpointManager",
            "waypost._checkpoint.config": "CheckpointConfig",
            "waypost._checkpoint.load_report": "LoadReport",
            "waypost._worker.shared_values": "ObjectRef get put",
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
    "ObjectRef",
    "StorageError",
    "TrialError",
    "TrialInfo",
    "UsageError",
    "WaypostError",
    "__version__",
    "air",
    "as_ray",
    "available_resources",
    "cloudpickle",
    "cluster_resources",
    "get",
    "get_gpu_ids",
    "init",
    "is_initialized",
    "open_experiment",
    "put",
    "shutdown",
    "train",
    "tune",
]
