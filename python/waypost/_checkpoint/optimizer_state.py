"""Gives each parameter its own stored optimizer state, although the model may have changed.

torch numbers the parameters in an optimizer's state, so one layer more or less would shift the
state of all the later ones. The numbers are therefore traced to the model's stored tensors, and
those to the live parameters that they are loaded into.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from waypost._checkpoint import layers, wrappers
from waypost._checkpoint.load_report import Differences
from waypost._checkpoint.loading import (
    members_of,
    stored_layout,
    unwrap,
    with_inner,
    wrapped_layers,
)
from waypost._checkpoint.object_graph import Path, shown
from waypost._checkpoint.reading import Kept, layout_of
from waypost._checkpoint.stateful import optimized_by

# In the records of `track`: for each optimizer, the full plain names of its parameters.
NAMES_RECORD = "parameter_names"

# In torch's own optimizers these entries have the shape of their parameter.
_MOMENTS = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg", "sum")
# Each of these belongs to one kind of optimizer, in every version of torch.
_TELLING_SETTINGS = {"betas", "dampening", "centered", "rho", "lr_decay"}
_USUAL_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_UNNAMED = (
    "was saved for other parameters, and without their names. Build it from "
    "model.named_parameters(), or track it, and its state will follow each parameter"
)


class OptimizerFit:
    def __init__(
        self,
        root: Any,
        records: dict[str, Any],
        differences: Differences,
        *,
        is_renamed: bool,
        is_ordered: bool,
    ) -> None:
        """Pass the outline before it is renamed. `is_ordered` says if its keys kept their order."""
        self._differences = differences
        self._is_renamed, self._is_ordered = is_renamed, is_ordered
        self._stored = {path: (node, dict(unwrap(node))) for path, node in _dicts_in(root, ())}
        recorded = records.get(NAMES_RECORD) or {}
        self._recorded = {
            id(node): recorded.get(shown(path)) for path, (node, _) in self._stored.items()
        }
        self._takers: dict[int, list[Any]] = defaultdict(list)  # By the id of a stored tensor.
        self._sources: dict[int, Any] = {}  # This and the next two go by the id of a live tensor.
        self._paths: dict[int, Path] = {}
        self._models: dict[int, Any] = {}
        self._regrouped: set[int] = set()  # The optimizers whose stored groups are not theirs.

    def note_tensor(self, tensor: Any, node: Any, path: Path, model: Any = None) -> None:
        """Note what a live tensor is loaded from, which is None if the checkpoint lacks it."""
        if id(tensor) not in self._paths:
            self._paths[id(tensor)], self._models[id(tensor)] = path, model
            self._sources[id(tensor)] = node
        if node is not None:
            self._takers[id(node)].append(tensor)

    def fit(self, optimizer: Any, node: Any, path: Path) -> Any:
        state = unwrap(node)
        groups, is_stock = _groups_in(state), layers.is_stock_optimizer(optimizer)
        is_as_saved = self._is_ordered and not (self._differences or self._is_renamed)
        if not is_stock and (groups is None or is_as_saved):
            return node  # Its own code knows its layout.
        if groups is None:
            return self._skip(
                optimizer, path, "is an optimizer, and in the checkpoint it is not, or is flattened"
            )
        own_settings = optimizer.param_groups[0].keys() & _TELLING_SETTINGS if is_stock else set()
        if any(own_settings - group.keys() for group in groups):
            return self._skip(optimizer, path, "is another kind of optimizer than the checkpoint's")
        keys = [key for group in groups for key in group["params"]]
        names = self._stored_names(node, groups, keys)
        owners = self._owners(optimizer, groups, names)
        is_moved = list(map(id, owners or ())) != list(map(id, optimized_by(optimizer)))
        if is_moved and not is_stock and state.keys() - {"state", "param_groups"}:
            return self._skip(optimizer, path, "was saved for other parameters, in its own layout")
        if owners is not None:
            return with_inner(node, self._rebuilt(optimizer, state, owners, names or keys, path))
        if names is keys:
            how = "is stored by the names of its parameters, so its model must be in the tree too"
            return self._skip(optimizer, path, how)
        return self._skip(optimizer, path, _UNNAMED)

    def fit_scheduler(self, part: Any, node: Any, path: Path) -> Any:
        if _is_other_scheduler(part, unwrap(node)):
            self._differences.mismatched(path, "is another kind of scheduler than the checkpoint's")
            return Kept(part)
        if id(getattr(part, "optimizer", None)) not in self._regrouped:
            return node
        self._differences.mismatched(path, "was saved for other groups than its optimizer has")
        return Kept(part)

    def _skip(self, optimizer: Any, path: Path, how: str) -> Kept:
        self._differences.mismatched(path, how)
        self._regrouped.add(id(optimizer))
        return Kept(optimizer)

    def _stored_names(self, node: Any, groups: list[Any], keys: list[Any]) -> list[Any] | None:
        if keys and all(isinstance(key, str) for key in keys):
            return keys
        named = [name for group in groups for name in group.get("param_names", ())]
        found = (self._recorded.get(id(node)), named)
        return next((each for each in found if each and len(each) == len(keys)), None)

    def _owners(self, optimizer: Any, groups: list[Any], names: Any) -> list[Any] | None:
        """The live parameter for each stored one, or None where it has gone."""
        own = optimized_by(optimizer)
        sizes = [[len(each["params"]) for each in g] for g in (groups, optimizer.param_groups)]
        has_numbers = not any(isinstance(key, str) for group in groups for key in group["params"])
        by_number = own if has_numbers and sizes[0] == sizes[1] else None
        by_name, has_others = self._by_name(optimizer, names) if names else ([], False)
        found = {id(each) for each in by_name if each is not None}
        if has_others or (own and len(found) == len(own) == len(by_name)):
            return by_name
        if by_number is not None and self._is_unchanged(own):
            return by_number
        if found:
            return by_name
        is_one_group = has_numbers and len(groups) == len(optimizer.param_groups) == 1
        return self._by_order(own, sizes[0][0]) if is_one_group else None

    def _by_name(self, optimizer: Any, names: list[str]) -> tuple[list[Any], bool]:
        """Also says whether a name is that of a model's tensor which the optimizer lacks."""
        own = optimized_by(optimizer)
        ids = set(map(id, own))
        known: dict[str, dict[int, Any]] = defaultdict(dict)
        for path, node, tensors in self._states_for(own):
            keys = [key for key in tensors if isinstance(key, str)]
            for key, plain in wrappers.plain_names(keys, wrapped_layers(node) or ()).items():
                takers = {id(t): t for t in self._takers[id(tensors[key])] if id(t) in ids}
                for name in {plain, shown((*path, plain)), plain.removeprefix("module.")}:
                    known[name] |= takers
        if not known:
            given = [n for group in optimizer.param_groups for n in group.get("param_names", ())]
            plain_given = wrappers.plain_names(given)
            known = {plain_given[n]: {id(t): t} for n, t in zip(given, own, strict=False)}
        plain_names = wrappers.plain_names(names, wrappers.wrapped_to_fit(names, known))
        found = [list(known.get(plain_names[name], {}).values()) for name in names]
        has_others = any(known.get(plain_names[name]) == {} for name in names)
        return [each[0] if len(each) == 1 else None for each in found], has_others

    def _is_unchanged(self, own: list[Any]) -> bool:
        """Whether the models of these parameters have the stored tensors, in the same order."""
        if not (self._differences or self._is_renamed):
            return True
        if any(self._sources.get(id(each), each) is None for each in own):
            return False
        turns = {key: turn for turn, key in enumerate(self._paths)}
        for path, _, tensors in self._states_for(own):
            takers = [self._takers[id(node)] for node in _trained(tensors)]
            order = [turns[id(each[0])] for each in takers if each]
            is_model = bool(path) or any(self._models[id(each[0])] for each in takers if each)
            if (is_model and not all(takers)) or (self._is_renamed and order != sorted(order)):
                return False
        return True

    def _by_order(self, own: list[Any], count: int) -> list[Any] | None:
        """An optimizer of `model.parameters()` numbers them in the order of the model's state."""
        states, model = list(self._states_for(own)), self._models.get(id(own[0])) if own else None
        if not (self._is_ordered and len(states) == 1 and model is not None):
            return None
        if list(map(id, model.parameters())) != list(map(id, own)):
            return None
        ids = set(map(id, own))
        takers = [self._takers[id(node)] for node in _trained(states[0][2])]
        owners = [each[0] if each else None for each in takers if not each or id(each[0]) in ids]
        return owners if len(owners) == count else None

    def _states_for(self, own: list[Any]) -> Iterator[tuple[Path, Any, dict[Any, Any]]]:
        """Yield the stored dicts that any of these parameters is loaded from, and their tensors."""
        sources = {id(self._sources.get(id(each))) for each in own}
        for path, (node, members) in self._stored.items():
            tensors = {key: each for key, each in members.items() if stored_layout(each)}
            if sources.intersection(map(id, tensors.values())):
                yield path, node, tensors

    def _rebuilt(
        self, optimizer: Any, state: dict[Any, Any], owners: list[Any], names: list[Any], path: Path
    ) -> dict[Any, Any]:
        groups, entries = _groups_in(state) or [], dict(unwrap(state.get("state")) or {})
        keys = [(key, i) for i, group in enumerate(groups) for key in group["params"]]
        stored: dict[int, tuple[Any, int]] = {}
        for (key, group), owner, name in zip(keys, owners, names, strict=True):
            # DCP turns the numbers into strings.
            entry = entries.pop(key, None) or entries.pop(str(key), None)
            if owner is None:
                self._differences.unexpected((*path, "state", name))
            else:
                stored[id(owner)] = entry, group
        own = optimized_by(optimizer)
        for number, parameter in enumerate(own):
            entry, _ = stored.get(id(parameter), (None, 0))
            place = (*path, "state", self._paths.get(id(parameter), (number,))[-1])
            if id(parameter) not in stored:
                self._differences.missing(place)
            elif not self._fits(optimizer, parameter, entry):
                self._differences.mismatched(place, "is for a parameter of another shape")
            else:
                entries |= {} if entry is None else {number: entry}
                continue
            if kept := getattr(optimizer, "state", {}).get(parameter):
                entries[number] = Kept(kept)
        origins = [
            {stored[id(each)][1] for each in group["params"] if id(each) in stored}
            for group in optimizer.param_groups
        ]
        fitted = list(self._fit_groups(optimizer, groups, origins, path))
        return {**state, "state": entries, "param_groups": fitted}

    def _fits(self, optimizer: Any, parameter: Any, entry: Any) -> bool:
        own, entry = layout_of(parameter), unwrap(entry)
        if not (own and entry and isinstance(entry, dict)):
            return True
        nodes = [self._sources.get(id(parameter))]
        if type(optimizer).__module__.startswith("torch.optim"):
            nodes += map(entry.get, _MOMENTS)
        return all(each is None or each[1] == own[1] for each in map(stored_layout, nodes))

    def _fit_groups(
        self, optimizer: Any, stored: list[Any], origins: list[set[int]], path: Path
    ) -> Iterator[dict[str, Any]]:
        """A group gets the settings of the stored group that its parameters were in."""
        first = 0
        for i, (group, origin) in enumerate(zip(optimizer.param_groups, origins, strict=True)):
            origin = origin if group["params"] or i >= len(stored) else {i}
            if origin != {i} or len(stored) != len(origins):
                self._regrouped.add(id(optimizer))
            settings = {key: Kept(value) for key, value in group.items()}
            if len(origin) == 1:
                settings = {k: v for k, v in stored[min(origin)].items() if k != "param_names"}
            elif origin:
                how = "has parameters that were in several groups"
                self._differences.mismatched((*path, "param_groups", i), how)
            else:
                self._differences.missing((*path, "param_groups", i))
            yield {**settings, "params": list(range(first, first := first + len(group["params"])))}


def _is_other_scheduler(part: Any, stored: Any) -> bool:
    """Whether each has a setting that the other lacks. A new version of torch only adds some."""
    if type(part).__module__ != "torch.optim.lr_scheduler" or not isinstance(stored, dict):
        return False
    own, saved = (
        {key for key in keys if not str(key).startswith(("_", "verbose"))}
        for keys in (part.state_dict(), stored)
    )
    return bool(own - saved and saved - own)


def _dicts_in(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    inner = unwrap(node)
    if isinstance(inner, dict):
        yield path, node
    if isinstance(inner, dict | list | tuple) and _groups_in(inner) is None:
        for key, member in (members_of(inner) or {}).items():
            if isinstance(unwrap(member), dict | list | tuple):
                yield from _dicts_in(member, (*path, key))


def _groups_in(state: Any) -> list[Any] | None:
    """The groups, if this is an optimizer's state as torch lays it out."""
    groups = state.get("param_groups") if isinstance(state, dict) else None
    if not isinstance(groups, list) or not isinstance(unwrap(state.get("state", {})), dict):
        return None
    groups = [unwrap(group) for group in groups]
    is_usual = all(isinstance(g, dict) and isinstance(g.get("params"), list) for g in groups)
    return groups if is_usual else None


def _trained(tensors: dict[Any, Any]) -> list[Any]:
    """A stored state's tensors, each once, without those that are known to be buffers."""
    found = {
        id(node): node for key, node in tensors.items() if not str(key).endswith(_USUAL_BUFFERS)
    }
    return list(found.values())
