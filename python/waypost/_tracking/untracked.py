"""Warns of state that changes in a trial's first steps, and that a resume would not bring back."""

import sys
from collections.abc import Collection, Iterable
from typing import Any

from waypost._checkpoint import object_graph, stateful, summary
from waypost._checkpoint.object_graph import Path, shown
from waypost._tracking import variables
from waypost._tracking.accumulators import Accumulators
from waypost._tracking.unfinished_work import LoaderPasses, warn_of_accelerator
from waypost._util import random_state
from waypost._util.user_warnings import warn

# Looking costs a little, so it ends after this many steps.
_LOOKS = 4
_MAX_DEPTH = 3


def kind_of(value: Any) -> str | None:
    """What to call an object that holds a training's state, or None for any other object."""
    if object_graph.is_module(value):
        return "model"
    if random_state.is_generator(value):
        return "random generator"
    if object_graph.is_stateful(value):
        if stateful.is_optimizer(value):
            return "optimizer"
        if hasattr(value, "get_scale"):
            return "gradient scaler"
        if hasattr(type(value), "__iter__"):
            return "data loader"
        return "scheduler" if hasattr(value, "optimizer") else "object"
    if hasattr(type(value), "partial_fit"):
        return "model"
    is_trained = type(value).__name__ in ("Tensor", "Parameter") and value.requires_grad
    return "parameter" if is_trained and value.is_leaf else None


def stateful_variables(found: dict[str, Any], tracked: set[int]) -> dict[Path, Any]:
    """The objects of a known kind that those variables hold, and that are not tracked."""

    def is_open(value: Any) -> bool:
        return id(value) not in tracked and not kind_of(value)

    first: dict[int, tuple[Path, Any]] = {}
    for path, value in variables.walk(found, _MAX_DEPTH, is_open):
        if id(value) not in tracked and kind_of(value):
            first.setdefault(id(value), (path, value))
    return dict(first.values())


def ids_within(objects: Iterable[Any]) -> set[int]:
    """The ids of the objects, and of the parts of those that are models."""
    ids = set()
    for each in objects:
        ids.add(id(each))
        if object_graph.is_module(each):
            ids.update(id(part) for _, part in stateful.parts_of(each))
    return ids


def own_state(value: Any, tracked: set[int]) -> dict[Path, str]:
    """A summary of the part of an object's state that is not within a tracked object."""
    found = summary.leaves(value, (), skips=lambda each, _: id(each) in tracked)
    return {path: summary.text_of(leaf) for path, leaf in found}


class UntrackedWatcher:
    """Compares the trial's variables from one step to the next."""

    def __init__(self) -> None:
        self.looks_left = _LOOKS
        self._earlier: dict[int, tuple[Any, Any, dict[Path, str]]] = {}
        self._earlier_counters: dict[str, int] = {}
        self._earlier_tracked: dict[Path, Any] = {}
        self._accumulators = Accumulators()
        self._passes = LoaderPasses()

    def look(
        self, root: dict[str, Any], tracked: set[int], replaced: Collection[Path], *, has_loop: bool
    ) -> None:
        """`root` has the tracked objects by name, and `tracked` the ids of all their parts."""
        self.looks_left -= 1
        found = variables.on_the_stack()
        earlier, self._earlier = self._earlier, {}
        tracked = tracked | ids_within(object_graph.member_at(found, path) for path in replaced)
        warned = set(tracked)
        stateful_found = stateful_variables(found, tracked)
        for path, value in stateful_found.items():
            seed, state = _seed_of(value), own_state(value, tracked)
            _, earlier_seed, earlier_state = earlier.get(id(value), (None, seed, state))
            # A generator that each step seeds again carries nothing over.
            if state != earlier_state and seed == earlier_seed and id(value) not in warned:
                _warn_of_untracked(path, kind_of(value), found)
                warned |= ids_within([value])
            elif self.looks_left:
                self._earlier[id(value)] = value, seed, state
        if not has_loop:
            self._look_for_plain_loop(found, root)
        _warn_of_persistent_workers(found)
        warn_of_accelerator(found, tracked)
        parts = [each for _, each in object_graph.walk(root)]
        self._passes.look(tracked, tracks_loader="data loader" in map(kind_of, parts))
        models = list(filter(object_graph.is_module, parts))
        skipped = tracked | ids_within(stateful_found.values())
        for path, kind in self._accumulators.look(found, skipped, models):
            _warn_of_untracked(path, kind, found)

    def _look_for_plain_loop(self, found: dict[str, Any], root: dict[str, Any]) -> None:
        counters = {name: value for name, value in found.items() if type(value) is int}
        counting = [
            name
            for name, value in counters.items()
            if self._earlier_counters.get(name) == value - 1 and value <= _LOOKS
        ]
        own = summary.leaves(root, (), skips=_has_no_counter)
        positions = {path: summary.text_of(leaf) for path, leaf in own if _may_count(leaf)}
        if counting and positions == self._earlier_tracked:
            warn(
                "loop",
                f"The loop over '{counting[0]}' would start over after a pause or a kill, although "
                "the tracked objects would not. Loop over steps(n) instead.",
            )
        self._earlier_counters, self._earlier_tracked = counters, positions


def has_persistent_workers(value: Any) -> bool:
    """Whether it is torch's loader, with workers that have outlived a pass."""
    kind = getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())
    is_plain = isinstance(value, kind) and not object_graph.is_stateful(value)
    return is_plain and value.persistent_workers and value._iterator is not None


def _warn_of_persistent_workers(found: dict[str, Any]) -> None:
    if "torch" not in sys.modules:
        return
    for path, value in variables.walk(found, _MAX_DEPTH - 1):
        if has_persistent_workers(value):
            warn(
                "workers",
                f"The loader '{shown(path)}' has persistent_workers, whose random states cannot be "
                "saved, so a resume draws other numbers. Turn that off, or use elastic.DataLoader.",
                shown(path),
            )


def _has_no_counter(value: Any, _: Any) -> bool:
    return object_graph.is_module(value) or stateful.is_optimizer(value)


def _may_count(leaf: Any) -> bool:
    if summary.is_array_like(leaf):
        return all(extent == 1 for extent in leaf.shape) and "int" in str(leaf.dtype)
    return type(leaf) is int or isinstance(leaf, (list, *object_graph.REFILLED))


def _seed_of(value: Any) -> int | None:
    return value.initial_seed() if hasattr(type(value), "initial_seed") else None


def _warn_of_untracked(path: Path, kind: str | None, found: dict[str, Any]) -> None:
    name, expression = variables.expression_of(path, found)
    warn(
        "untracked",
        f"The {kind} '{shown(path)}' changes during training, but is not tracked, so "
        f"a pause or a kill would reset it. Add {name}={expression} to track().",
        shown(path),
    )
