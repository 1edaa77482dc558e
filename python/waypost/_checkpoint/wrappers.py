"""Translates the names in a model's state between the wrappers of torch.compile, DDP and the like.

A name is plain if it is the one that the model would give without any wrapper.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

# A tracked model's state_dict has what `wrapped_in` gave as this attribute, if its keys may have
# wrappers. In an outline, `loading.wrapped_layers(node)` reads it.
RECORD = "_waypost_wrapped"

# Activation checkpointing and FSDP leave their names out of a state_dict's keys.
_HIDDEN = frozenset({"_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
# No model has a layer of its own by one of these names.
_PRIVATE = _HIDDEN | {"_orig_mod"}
# DDP and DataParallel keep their model under this name, and so may any layer of the user's.
_MODULE = "module"


def plain_names(names: Iterable[str], wrapped: Collection[str] | None = None) -> dict[str, str]:
    """The name that each key of one state_dict has in the model without its wrappers.

    `wrapped` is the state's RECORD. Without one, `module` counts as a wrapper's only where it
    begins every name. Names that would become the same are left as they are.
    """
    names = list(names)
    wrapped = wrapped_by_names(names) if wrapped is None else wrapped
    plain = {name: plain_name(name, wrapped) for name in names}
    uses = Counter(plain.values())
    return {name: each if uses[each] == 1 else name for name, each in plain.items()}


def plain_name(name: str, wrapped: Collection[str] = ()) -> str:
    if not may_be_wrapped(name):
        return name
    parts = [part for part in name.split(".") if part not in _PRIVATE]
    return ".".join(
        part
        for i, part in enumerate(parts)
        if part != _MODULE or ".".join(parts[: i + 1]) not in wrapped
    )


def may_be_wrapped(name: Any) -> bool:
    return isinstance(name, str) and (_MODULE in name or "_orig_mod" in name)


def wrapped_in(model: Any) -> list[str] | None:
    """The layers that are right inside a wrapper, or None if no layer has such a name."""
    parallel = sys.modules["torch"].nn.parallel
    kinds = parallel.DistributedDataParallel, parallel.DataParallel
    wrapped, has_module = [], False
    for name, layer in model.named_modules(remove_duplicate=False):
        has_module = has_module or _MODULE in layer._modules
        if name.rpartition(".")[2] in _PRIVATE:
            wrapped.append(name)
        if isinstance(layer, kinds):
            wrapped.append(_joined(plain_name(name), _MODULE))
    return wrapped if wrapped or has_module else None


def wrapped_by_names(names: Collection[str]) -> list[str]:
    """What `wrapped_in` most likely gave, when there is no model to compare the names with."""
    return [_MODULE] * all(plain_name(name).startswith(f"{_MODULE}.") for name in names)


def wrapped_to_fit(names: Iterable[str], known: Container[str]) -> list[str]:
    """What `wrapped_in` must have given for the most names to be among the `known` plain ones."""

    def search(rests: list[str], stored: str, plain: str) -> tuple[int, list[str]]:
        if not any(_MODULE in rest for rest in rests):
            return sum(_joined(plain, rest) in known for rest in rests), []
        children = defaultdict(list)
        for rest in rests:
            child, _, below = rest.partition(".")
            children[child].append(below)
        hits = 0
        found: list[str] = []
        for child, each in children.items():
            more = search(each, _joined(stored, child), _joined(plain, child))
            hits, found = hits + more[0], found + more[1]
        # A wrapper has nothing but its model.
        if children.keys() - {""} == {_MODULE}:
            inside = _joined(stored, _MODULE)
            other_hits, other = search(children[_MODULE], inside, plain)
            if other_hits > hits:
                return other_hits, [inside, *other]
        return hits, found

    return search([plain_name(name) for name in names], "", "")[1]


def keys_like(stored: Collection[Any], own: Collection[Any]) -> dict[Any, Any]:
    """The key in `own` for each stored one that differs from it only by wrappers."""
    names = [*stored, *own]
    if not (any(map(may_be_wrapped, names)) and all(isinstance(name, str) for name in names)):
        return {}
    by_plain = {plain: name for name, plain in plain_names(own).items()}
    plain = plain_names(stored, wrapped_to_fit(stored, by_plain))
    return {name: by_plain[each] for name, each in plain.items() if each in by_plain}


class LiveNames:
    """The names in a live model, with whatever wrappers it has now."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.layers = dict(model.named_modules(remove_duplicate=False))
        self._has_wrappers = any(map(may_be_wrapped, self.layers))
        self._wrapped = (wrapped_in(model) or []) if self._has_wrappers else []
        # A wrapper comes before its model, which has the same plain name and so replaces it.
        self._by_plain = {self.plain(name): name for name in self.layers}

    def plain(self, name: str) -> str:
        return plain_name(name, self._wrapped)

    def live(self, plain: str) -> str:
        """The name of a layer, or of something in one."""
        layer = plain
        while layer not in self._by_plain:
            layer = layer.rpartition(".")[0]
        return _joined(self._by_plain[layer], plain[len(layer) :].removeprefix("."))

    def translate(self, names: Collection[str], wrapped: Collection[str] | None) -> dict[str, str]:
        """The live names of the layers and tensors that had these names under those wrappers."""
        if (wrapped := self._other_wrappers(names, wrapped)) is None:
            return {name: name for name in names}
        return {name: self.live(plain_name(name, wrapped)) for name in names}

    def translate_modes(
        self, modes: dict[str, bool], wrapped: Collection[str] | None
    ) -> dict[str, bool]:
        """Like `translate`, but a wrapper takes the mode of its model."""
        if (wrapped := self._other_wrappers(modes, wrapped)) is None:
            return modes
        parts = (name.rpartition(".") for name in wrapped)
        outer = {above for above, _, name in parts if name == _MODULE}
        plain = {plain_name(k, wrapped): v for k, v in modes.items() if plain_name(k) not in outer}
        names = (*self.layers, *(name for name, _ in self._model.named_parameters()))
        return {name: plain[self.plain(name)] for name in names if self.plain(name) in plain}

    def _other_wrappers(
        self, names: Collection[str], wrapped: Collection[str] | None
    ) -> list[str] | None:
        """The wrappers that stored names include, or None if they are the live model's."""
        if wrapped is not None or not any(map(may_be_wrapped, names)):
            return None if list(wrapped or ()) == self._wrapped else list(wrapped or ())
        # Release 0.1 recorded no wrappers.
        if all(map(self._has, names)):
            return None
        return wrapped_to_fit(names, {*self._by_plain, *map(self.plain, self.tensors())})

    def _has(self, name: str) -> bool:
        place, _, last = name.rpartition(".")
        return name in self.layers or (
            place in self.layers and last in _tensors_of(self.layers[place])
        )

    def tensors(self) -> dict[str, Any]:
        """The parameters and persistent buffers, by their keys in a state_dict."""
        return {
            state_key(_joined(place, name)): tensor
            for place, layer in self.layers.items()
            for name, tensor in _tensors_of(layer).items()
            if tensor is not None and name not in layer._non_persistent_buffers_set
        }

    def fit(
        self, state: Mapping[Any, Any], attributes: Mapping[str, Any]
    ) -> tuple[dict[Any, Any], dict[str, Any]]:
        """Give a stored state_dict, and its attributes, the names of the live model."""
        versions = attributes.get("_metadata")
        versions = versions if isinstance(versions, dict) else None
        has_wrappers = self._has_wrappers or any(map(may_be_wrapped, [*state, *(versions or ())]))
        if not (has_wrappers and all(isinstance(key, str) for key in state)):
            return dict(state), dict(attributes)
        own = self._model.state_dict().keys()
        if state.keys() == own:
            wrapped, fitted = self._wrapped, dict(state)
        else:
            by_plain = {plain: key for key, plain in plain_names(own, self._wrapped).items()}
            wrapped = attributes.get(RECORD)  # type: ignore[assignment]
            wrapped = wrapped_to_fit(state, by_plain) if wrapped is None else wrapped
            fitted = {
                by_plain.get(plain) or state_key(self.live(plain)): state[key]
                for key, plain in plain_names(state, wrapped).items()
            }
        attributes = {**attributes, RECORD: self._wrapped}
        if versions:
            plain = {plain_name(name, wrapped): each for name, each in versions.items()}
            found = {name: plain.get(self.plain(name)) for name in self.layers}
            # The model's own code may look for the version of a layer that it no longer has.
            gone = {
                k: v for k, v in versions.items() if plain_name(k, wrapped) not in self._by_plain
            }
            attributes["_metadata"] = gone | {k: v for k, v in found.items() if v is not None}
        return fitted, attributes


def state_key(name: str) -> str:
    """The key in a state_dict of what `named_parameters` calls `name`."""
    if _MODULE not in name:
        return name
    return ".".join(part for part in name.split(".") if part not in _HIDDEN)


def _tensors_of(layer: Any) -> dict[str, Any]:
    return dict((*layer._parameters.items(), *layer._buffers.items()))


def _joined(above: str, below: str) -> str:
    return f"{above}.{below}" if above and below else above or below
