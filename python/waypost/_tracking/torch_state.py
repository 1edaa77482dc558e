"""What torch keeps outside `state_dict`: modes, attributes, added parameter groups and gradients.

Only differences from what the run built are saved, so a clone keeps what its own config built.
"""

import sys
from collections.abc import Collection, Iterator
from typing import Any

from waypost._checkpoint import layers, object_graph, optimizer_state, sharding, stateful, wrappers
from waypost._checkpoint.object_graph import Path, member_at, shown
from waypost._tracking.module_attributes import ModuleAttributes, Saved
from waypost._util.errors import UsageError

# A tensor's path, or else a module's path and the name of one of its parts.
Reference = tuple[Path, str | None]

_USED_AT = "_waypost_used_at"


class TorchState:
    """Saves and restores those things for the tracked objects, which `root` holds by name."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._built_modes: dict[Path, dict[str, bool]] = {}
        self._attributes: dict[Path, ModuleAttributes] = {}
        self._built_groups: dict[Path, list[list[int]]] = {}
        self._tensors: list[Path] = []
        self._step_hook: Any = None
        self._names: dict[Path, wrappers.LiveNames] = {}  # Kept only while objects are restored.
        self._named_groups: tuple[Any, dict[str, list[str]]] = (None, {})
        self.wrapped_then: dict[Path, list[str]] = {}  # What `wrapped` gave for the checkpoint.

    def add(self, path: Path, part: Any) -> None:
        """Note how one of the tracked objects' parts was built."""
        if object_graph.is_module(part):
            self._built_modes[path] = stateful.modes_of(part)
            self._attributes[path] = ModuleAttributes(part, path)
        elif stateful.is_optimizer(part):
            self._built_groups[path] = _group_ids(part)
        elif getattr(part, "requires_grad", False) is True:
            self._tensors.append(path)
        else:
            return
        if self._step_hook is None and "torch" in sys.modules:
            from torch.optim.optimizer import register_optimizer_step_post_hook

            self._step_hook = register_optimizer_step_post_hook(_mark_gradients_used)

    def close(self) -> None:
        if self._step_hook:
            self._step_hook.remove()

    def capture(self) -> dict[str, Any]:
        changes = {
            "modes": self._changed_modes(),
            "groups": self._changed_groups(),
            "gradients": self._pending_gradients(),
        }
        return {key: value for key, value in changes.items() if value}

    def wrapped(self) -> dict[Path, list[str]]:
        """The wrappers that the names in these records include."""
        found = {path: wrappers.wrapped_in(module) for path, module in self._modules()}
        return {path: wrapped for path, wrapped in found.items() if wrapped is not None}

    def parameter_names(self) -> dict[str, list[str]]:
        """The names of each optimizer's parameters, for a load into a model that has changed."""
        optimizers = {path: member_at(self._root, path) for path in self._built_groups}
        groups = {p: _group_ids(o) for p, o in optimizers.items() if stateful.is_optimizer(o)}
        if groups != self._named_groups[0]:
            names = self._names_by_id()
            found = {
                shown(path): [names.get(key, "") for group in ids for key in group]
                for path, ids in groups.items()
            }
            self._named_groups = groups, {key: each for key, each in found.items() if all(each)}
        return self._named_groups[1]

    def restore_order(self, names: Collection[str], records: dict[str, Any]) -> None:
        """Put the parameters of the optimizers under `names` in the order that they were saved in.

        torch goes by that order, which differs between processes if it came from a set.
        """
        saved = records.get(optimizer_state.NAMES_RECORD) or {}
        regrouped = records.get("torch_changes", {}).get("groups", {})
        own = self.parameter_names() if saved else {}
        self._named_groups = {}, {}  # More models may yet be tracked.
        for path in self._built_groups:
            optimizer = member_at(self._root, path)
            then, now = saved.get(shown(path)), own.get(shown(path))
            if path[0] not in names or path in regrouped or not (then and now) or then == now:
                continue
            if len(then) != len(now) or not layers.is_stock_optimizer(optimizer):
                continue
            first = 0
            for group in optimizer.param_groups:
                places = slice(first, first := first + len(group["params"]))
                by_name = dict(zip(now[places], group["params"], strict=True))
                if by_name.keys() == set(then[places]):
                    group["params"][:] = [by_name[name] for name in then[places]]
                elif (
                    other := set(then[places])
                    .difference(by_name)
                    .intersection(self._names_by_id().values())
                ):
                    raise UsageError(
                        f"'{shown(path)}' was saved with '{min(other)}' in a group that lacks it "
                        "here. Build it as before, or load with load_into(strict=False)."
                    )
            self._built_groups[path] = _group_ids(optimizer)

    def _names_by_id(self) -> dict[int, str]:
        models = {path: wrappers.LiveNames(module) for path, module in self._modules()}
        return {
            key: shown(path if name is None else (*path, models[path].plain(name)))
            for key, ((path, name), _) in self._parameters().items()
        }

    def capture_attributes(self) -> dict[Path, Saved]:
        found = {path: self._attributes[path].capture(module) for path, module in self._modules()}
        return {path: saved for path, saved in found.items() if saved}

    def restore_attributes(self, name: str, saved: dict[Path, Saved]) -> None:
        for path, module in self._modules():
            if path[0] == name:
                self._attributes[path].restore(
                    module, saved.get(path, {}), self.wrapped_then.get(path)
                )

    def restore_groups(self, name: str, saved: dict[str, Any]) -> None:
        """Give the optimizers under `name` the saved groups. Call this before their states load."""
        for path, groups in saved.get("groups", {}).items():
            optimizer = member_at(self._root, path)
            if path[0] != name or not stateful.is_optimizer(optimizer):
                continue
            parameters = [[each and self.find(each) for each in group] for group in groups]
            if any(each is None for group in parameters for each in group):
                raise UsageError(
                    f"'{shown(path)}' was given more parameters while it trained, and some are in "
                    "no tracked model. Track their model too, before or with the optimizer."
                )
            del optimizer.param_groups[len(parameters) :]
            for group, own in zip(optimizer.param_groups, parameters, strict=False):
                group["params"] = own
            for own in parameters[len(optimizer.param_groups) :]:
                optimizer.add_param_group({"params": own})

    def restore(self, name: str, saved: dict[str, Any]) -> None:
        for path, built in self._built_modes.items():
            if path[0] == name and object_graph.is_module(module := member_at(self._root, path)):
                modes = saved.get("modes", {}).get(path, {})
                if modes:
                    names = wrappers.LiveNames(module)
                    modes = names.translate_modes(modes, self.wrapped_then.get(path))
                stateful.set_modes(module, built | modes)
        for reference, gradient in saved.get("gradients", {}).items():
            if reference[0][0] == name:
                _set_gradient(self.find(reference), gradient)

    def end_restore(self) -> None:
        self._names.clear()

    def find(self, reference: Reference) -> Any:
        path, name = reference
        owner = member_at(self._root, path)
        if name is None or not object_graph.is_module(owner):
            return owner if name is None else None
        names = self._names.get(path)
        if names is None or names.layers[""] is not owner:
            names = self._names[path] = wrappers.LiveNames(owner)
        name = names.translate([name], self.wrapped_then.get(path))[name]
        for getter in (owner.get_parameter, owner.get_buffer, owner.get_submodule):
            try:
                return getter(name)
            except AttributeError:
                continue
        return None

    def _modules(self) -> Iterator[tuple[Path, Any]]:
        found = ((path, member_at(self._root, path)) for path in self._built_modes)
        return ((path, module) for path, module in found if object_graph.is_module(module))

    def _parameters(self) -> dict[int, tuple[Reference, Any]]:
        found: dict[int, tuple[Reference, Any]] = {}
        for path, module in self._modules():
            for name, parameter in module.named_parameters():
                found.setdefault(id(parameter), ((path, name), parameter))
        for path in self._tensors:
            if getattr(tensor := member_at(self._root, path), "is_leaf", False):
                found.setdefault(id(tensor), ((path, None), tensor))
        return found

    def _changed_modes(self) -> dict[Path, dict[str, bool]]:
        changed = {
            path: dict(stateful.modes_of(module).items() - self._built_modes[path].items())
            for path, module in self._modules()
        }
        return {path: dict(sorted(modes.items())) for path, modes in changed.items() if modes}

    def _changed_groups(self) -> dict[Path, list[list[Reference | None]]]:
        changed = {}
        for path, built in self._built_groups.items():
            optimizer = member_at(self._root, path)
            if stateful.is_optimizer(optimizer) and (groups := _group_ids(optimizer)) != built:
                references = {key: found for key, (found, _) in self._parameters().items()}
                # Wrappers such as FSDP swap parameters for others of their own, in the same places.
                is_swap = list(map(len, groups)) == list(map(len, built)) and not all(
                    key in references for group in groups for key in group
                )
                if not is_swap:
                    changed[path] = [[references.get(key) for key in group] for group in groups]
        return changed

    def _pending_gradients(self) -> dict[Reference, Any]:
        """The gradients that no optimizer has used yet. One that was zeroed in place is None."""
        pending = {}
        for reference, parameter in self._parameters().values():
            gradient = parameter.grad
            used_at = getattr(gradient, _USED_AT, None)
            if gradient is None or used_at == gradient._version:
                continue
            local = gradient.to_local() if sharding.is_distributed(gradient) else gradient
            is_zeroed = used_at is not None and not local.is_sparse and not local.any()
            pending[reference] = None if is_zeroed else local.detach()
        return pending


def _group_ids(optimizer: Any) -> list[list[int]]:
    return [list(map(id, group["params"])) for group in optimizer.param_groups]


def _mark_gradients_used(optimizer: Any, *_: Any) -> None:
    """Note each gradient's version, which a later backward pass advances."""
    if sys.modules["torch"].compiler.is_compiling():
        return
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (gradient := parameter.grad) is not None:
                setattr(gradient, _USED_AT, gradient._version)


def _set_gradient(parameter: Any, gradient: Any) -> None:
    if gradient is None:
        parameter.grad = sys.modules["torch"].zeros_like(parameter)
        setattr(parameter.grad, _USED_AT, -1)
    elif sharding.is_distributed(parameter):
        parameter.grad = sys.modules["torch"].zeros_like(parameter)
        parameter.grad.to_local().copy_(gradient)
    else:
        parameter.grad = gradient.to(parameter.device)
