"""The attributes of a model's layers that training changes, and that `state_dict` leaves out.

They are such things as a dropout rate, a temperature, a mask or a buffer that is not persistent.
Only differences from what the run built are saved.
"""

import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost._checkpoint import object_graph, summary, wrappers
from waypost._checkpoint.object_graph import Path, shown
from waypost._tracking import devices
from waypost._util.user_warnings import warn

_MAX_BYTES = 16 << 20
_MAX_MEMBERS = 1000
# Their attributes describe this process, such as whether its buckets have been built.
_WRAPPERS = frozenset(
    {"DistributedDataParallel", "FullyShardedDataParallel", "OptimizedModule", "DeepSpeedEngine"}
    | {"ScriptModule", "_FabricModule"}
)
_TORCH_INTERNALS = {"_compiled_call_impl", "_flat_weights", "_flat_weight_refs"}
_ABSENT = object()

# By the names of a layer and of its attribute: the value, and how to put it back.
Saved = dict[tuple[str, str], dict[str, Any]]


@dataclass
class _Built:
    value: Any
    stamp: Any


class ModuleAttributes:
    def __init__(self, model: Any, path: Path, skipped: type | tuple[()] = ()) -> None:
        """Layers of the class `skipped` stay as they are built."""
        self._path, self._skipped = path, skipped
        self._built = {
            (place, name): _Built(value, _stamp(value))
            for place, layer in model.named_modules()
            for name, value in _attributes(layer)
        }

    def capture(self, model: Any) -> Saved:
        saved: Saved = {}
        for place, layer in model.named_modules():
            changed = {
                name: value
                for name, value in _attributes(layer)
                if self._has_changed((place, name), value) and not _is_derived(layer, name, value)
            }
            if not changed or isinstance(layer, self._skipped):
                continue
            if self._can_save(place, layer, changed):
                saved |= {(place, k): self._entry((place, k), v) for k, v in changed.items()}
        return saved

    def restore(self, model: Any, saved: Saved, wrapped: list[str] | None = None) -> None:
        """`wrapped` is what `wrappers.wrapped_in` gave for the model that was saved."""
        if not saved:
            return
        layers = dict(model.named_modules())
        places = wrappers.LiveNames(model).translate({place for place, _ in saved}, wrapped)
        for (stored_place, name), entry in saved.items():
            place = places[stored_place]
            if place not in layers:
                continue
            value, built = entry["value"], self._built.get((place, name))
            devices.move_to(value, entry["devices"])
            if built and "built" in entry and entry["built"] != repr(built.value):
                self._warn_of_no_effect(place, name)
            if not (built and entry["is_in_place"] and _refill(built.value, value)):
                setattr(layers[place], name, value)

    def _has_changed(self, key: tuple[str, str], value: Any) -> bool:
        if (built := self._built.get(key)) is None:
            return True
        if value is built.value:
            return bool(_stamp(value) != built.stamp)
        if summary.is_setting(value):
            return type(value) is not type(built.value) or bool(value != built.value)
        # Moving a model to a device replaces its buffers with equal ones.
        is_tensor = _is_tensor(value) and _is_tensor(built.value)
        return not is_tensor or summary.text_of(value) != summary.text_of(built.value)

    def _can_save(self, place: str, layer: Any, changed: dict[str, Any]) -> bool:
        """A layer's changes are saved all or none, since a flag may stand for a filled cache."""
        sizes = {name: _size(value) for name, value in changed.items()}
        if None in sizes.values():
            return False
        for name, size in sizes.items():
            # Pruning chooses its next mask from the weight that its last forward pass left.
            if size and size > _MAX_BYTES and f"{name}_mask" not in layer._buffers:
                subject = self._name(place, name)
                warn(
                    "attribute",
                    f"'{subject}' changes in training, and is over {_MAX_BYTES >> 20} MiB, so it "
                    "is not saved. If a later step reads it, make it a buffer.",
                    subject,
                )
                return False
        return True

    def _entry(self, key: tuple[str, str], value: Any) -> dict[str, Any]:
        built = self._built.get(key, _Built(_ABSENT, None))
        entry = {
            "value": _detached(value),
            "devices": devices.of_tensors_in(value),
            "is_in_place": value is built.value,
        }
        return entry | ({"built": repr(built.value)} if summary.is_setting(built.value) else {})

    def _name(self, place: str, name: str) -> str:
        return shown((*self._path, f"{place}.{name}".lstrip(".")))

    def _warn_of_no_effect(self, place: str, name: str) -> None:
        subject = self._name(place, name)
        warn(
            "clone",
            f"This run builds another '{subject}' than the one that saved the checkpoint, which "
            "changed it in training. That run's value is restored.",
            subject,
        )


def _attributes(layer: Any) -> Iterator[tuple[str, Any]]:
    kind: type = type(layer)
    own, (ignored, is_public_only, is_wrapper) = vars(layer), _rules_for(kind)
    if is_wrapper:
        return
    for name in sorted(own.keys() - ignored):
        if not (is_public_only and name.startswith("_")):
            yield name, own[name]
    for name in sorted(layer._non_persistent_buffers_set):
        yield name, layer._buffers.get(name)


@functools.cache
def _rules_for(kind: type) -> tuple[frozenset[str], bool, bool]:
    """The attributes of a framework's base class, whether it is torch's, and if it is a wrapper."""
    bases = [base for base in kind.__mro__ if base.__name__ == "LightningModule"]
    base = bases[0] if bases else sys.modules["torch"].nn.Module
    ignored = frozenset(vars(base())) | _TORCH_INTERNALS
    is_torchs = kind.__module__.startswith(("torch.nn.", "torch.ao."))
    is_wrapper = any(each.__name__ in _WRAPPERS for each in kind.__mro__)
    return ignored, is_torchs, is_wrapper


def _is_tensor(value: Any) -> bool:
    torch = sys.modules["torch"]
    return type(value) is torch.Tensor and value.layout is torch.strided and not value.is_meta


def _is_derived(layer: Any, name: str, value: Any) -> bool:
    """Whether it is a large activation, or a weight that normalisation computes at each pass."""
    if not _is_tensor(value) or f"{name}_mask" in layer._buffers:
        return False
    is_normalized = f"{name}_g" in layer._parameters or f"{name}_u" in layer._buffers
    return is_normalized or (value.grad_fn is not None and value.nbytes > _MAX_BYTES)


def _stamp(value: Any) -> Any:
    """Something cheap that differs once the value has been changed in place."""
    if _is_tensor(value):
        return None if value.is_inference() else value._version
    if type(value) in (list, dict):
        members = value.values() if type(value) is dict else value
        return len(value) if len(value) > _MAX_MEMBERS else [*map(id, members)]
    return summary.text_of(value) if object_graph.is_array(value) else None


def _size(value: Any, depth: int = 0) -> int | None:
    """The bytes of the arrays in plain data, or None for anything else."""
    numpy = sys.modules.get("numpy")
    if summary.is_setting(value):
        return 0
    if _is_tensor(value) or (numpy and isinstance(value, numpy.ndarray | numpy.generic)):
        return int(value.nbytes)
    if type(value) not in (list, tuple, dict) or depth > 4:
        return None
    sizes = [_size(each, depth + 1) for each in (value.values() if type(value) is dict else value)]
    return None if None in sizes else sum(filter(None, sizes))


def _detached(value: Any) -> Any:
    if type(value) is dict:
        return {key: _detached(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    return value.detach() if _is_tensor(value) else value


def _refill(live: Any, value: Any) -> bool:
    """Change the live object in place, since other code may refer to it."""
    if type(live) is not type(value):
        return False
    if type(live) is dict:
        live.clear()
        live.update(value)
    elif type(live) is list:
        live[:] = value
    elif object_graph.is_array(live) and live.shape == value.shape:
        (live.detach() if _is_tensor(live) else live)[...] = value
    else:
        return False
    return True
