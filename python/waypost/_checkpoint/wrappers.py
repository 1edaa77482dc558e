"""Takes the wrappers of torch.compile, DDP and the like out of the names in a model's state."""

from collections import Counter
from collections.abc import Collection, Iterable

# A tracked model's state_dict has this attribute if any layer is called `module`. It lists those of
# them that were inside a wrapper. In an outline, `loading.wrapped_layers(node)` reads it.
RECORD = "_waypost_wrapped"

# No model has a layer of its own by one of these names.
_PRIVATE = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
# DDP and DataParallel keep their model under this name, and so may any layer of the user's.
_MODULE = "module"


def plain_names(names: Iterable[str], wrapped: Collection[str] | None = None) -> dict[str, str]:
    """The name that each key of one state_dict has in the model without its wrappers.

    `wrapped` is the state's RECORD. Without one, `module` counts as a wrapper's only where it
    begins every name. Names that would become the same are left as they are.
    """
    names = list(names)
    if wrapped is None:
        plain = {name: _without(name, ()) for name in names}
        if all(each.startswith(f"{_MODULE}.") for each in plain.values()):
            plain = {name: each.removeprefix(f"{_MODULE}.") for name, each in plain.items()}
    else:
        plain = {name: _without(name, wrapped) for name in names}
    uses = Counter(plain.values())
    return {name: each if uses[each] == 1 else name for name, each in plain.items()}


def _without(name: str, wrapped: Collection[str]) -> str:
    parts = name.split(".")
    return ".".join(
        part
        for i, part in enumerate(parts)
        if part not in _PRIVATE and not (part == _MODULE and ".".join(parts[: i + 1]) in wrapped)
    )
