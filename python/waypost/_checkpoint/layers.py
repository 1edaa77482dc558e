"""Tells which of torch's objects load a state in the usual way, by copying what they are given."""

import functools
import sys
from typing import Any

from waypost._checkpoint import wrappers

# The hooks and methods in these packages neither change a tensor nor give it to another parameter.
_HARMLESS = (
    "torch.nn.modules.",
    "torch.distributed.algorithms._checkpoint.",
    "torch.distributed.fsdp._fully_shard.",
    "torch.distributed._composable.",
)


def with_own_loading(names: wrappers.LiveNames) -> tuple[str, ...]:
    """The prefixes of the keys that pass through a hook or a method of the model's own."""
    found = [
        wrappers.state_key(name)
        for name, layer in names.layers.items()
        if _has_own_methods(type(layer))  # type: ignore[arg-type]
        or "load_state_dict" in vars(layer)
        or _has_own_hooks(layer._load_state_dict_pre_hooks)
    ]
    return tuple(f"{name}." if name else "" for name in found)


def may_rename(names: wrappers.LiveNames) -> bool:
    """Whether a hook may find a parameter under another key than its own."""
    return any(_has_own_hooks(layer._load_state_dict_pre_hooks) for layer in names.layers.values())


def may_excuse(names: wrappers.LiveNames) -> bool:
    """Whether a hook may strike keys off torch's lists of the missing and the unexpected."""
    return any(_has_own_hooks(layer._load_state_dict_post_hooks) for layer in names.layers.values())


def is_stock_optimizer(optimizer: Any) -> bool:
    base = getattr(sys.modules.get("torch.optim"), "Optimizer", None)
    return (
        base is not None
        and getattr(optimizer.load_state_dict, "__func__", None) is base.load_state_dict
        and not getattr(optimizer, "_optimizer_load_state_dict_pre_hooks", None)
    )


@functools.lru_cache(maxsize=1024)
def _has_own_methods(kind: Any) -> bool:
    return not all(map(_is_harmless, (kind.load_state_dict, kind._load_from_state_dict)))


def _has_own_hooks(hooks: dict[int, Any]) -> bool:
    return bool(hooks) and not all(_is_harmless(getattr(h, "hook", h)) for h in hooks.values())


def _is_harmless(function: Any) -> bool:
    package = str(getattr(function, "__module__", ""))
    # A lazy layer takes its shapes from what it loads.
    return package.startswith(_HARMLESS) and not package.endswith(".lazy")
