"""Names the state that a library keeps where a resume cannot restore it."""

import sys
from typing import Any

from waypost._checkpoint import object_graph
from waypost._checkpoint.object_graph import Path, shown
from waypost._util import gpus
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn


def check(path: Path, part: Any) -> None:
    if "deepspeed" in sys.modules:
        _refuse_zero(path, part)
    if gpus.has_started() and object_graph.is_module(part):
        _warn_of_cudnn_dropout(path, part)


def _refuse_zero(path: Path, part: Any) -> None:
    """An engine's `state_dict` has only the weights, and these optimizers cannot load their own."""
    held = getattr(part, "__dict__", {}).get("optimizer")
    for kind in (*type(part).__mro__, *type(held).__mro__):
        if kind.__name__ == "ZeROOptimizer" and kind.__module__.startswith("deepspeed."):
            raise UsageError(
                f"track cannot restore '{shown(path)}', because DeepSpeed's ZeRO loads its state "
                "only from its own files. Have engine.save_checkpoint fill a directory and report "
                "that, and resume with engine.load_checkpoint."
            )


def _warn_of_cudnn_dropout(path: Path, model: Any) -> None:
    torch = sys.modules["torch"]
    for name, layer in model.named_modules() if torch.backends.cudnn.enabled else ():
        drops = isinstance(layer, torch.nn.RNNBase) and layer.dropout and layer.num_layers > 1
        if drops and any(each.is_cuda for each in layer.parameters()):
            subject = shown((*path, name) if name else path)
            warn(
                "untracked",
                f"cuDNN keeps its own random state for the dropout in '{subject}', so a resumed "
                "run drops other units than an unbroken one. For an exact resume, stack single "
                "layers with nn.Dropout between them.",
                subject,
            )
