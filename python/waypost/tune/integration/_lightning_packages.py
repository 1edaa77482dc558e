"""Lightning comes as two packages, and each one's Trainer accepts only its own base classes."""

import importlib
from types import ModuleType
from typing import Any

from waypost._util.errors import UsageError


def _installed() -> list[ModuleType]:
    found, failures = [], []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        try:
            found.append(importlib.import_module(name))
        except ImportError as error:
            failures.append(error)
    if not found:
        message = "This needs PyTorch Lightning. Run: pip install 'waypost[lightning]'"
        raise UsageError(message) from failures[0]
    return found


_PACKAGES = _installed()


def _joined(name: str, bases: list[type]) -> Any:
    return type(bases[0])(name, tuple(bases), {"__module__": __name__})


Callback: Any = _joined("Callback", [each.Callback for each in _PACKAGES])
CheckpointIO: Any = _joined("CheckpointIO", [each.plugins.CheckpointIO for each in _PACKAGES])
TorchCheckpointIO: Any = _PACKAGES[0].plugins.TorchCheckpointIO
AVERAGING = tuple(each.callbacks.StochasticWeightAveraging for each in _PACKAGES)
FINETUNING = tuple(each.callbacks.BaseFinetuning for each in _PACKAGES)
ASYNC_PLUGINS = tuple(each.plugins.AsyncCheckpointIO for each in _PACKAGES)
# A strategy works on one package's classes, so these come from the first, as Ray's do.
DDPStrategy: Any = _PACKAGES[0].strategies.DDPStrategy
Environment: Any = importlib.import_module(
    f"{_PACKAGES[0].__name__}.plugins.environments"
).LightningEnvironment
