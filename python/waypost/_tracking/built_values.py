"""Notices what a trial has built differently from the run whose checkpoint it restores.

A checkpoint records the values that the tracked objects had when they were tracked. A clone is
built with its donor's seed, so what it builds differently comes from its config. Restoring would
silently undo that.
"""

import itertools
import json
from typing import Any

from waypost._checkpoint import object_graph, stateful, summary
from waypost._checkpoint.object_graph import Path, shown
from waypost._tracking import clone_settings
from waypost._util import random_state
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn

_MAX_VALUES = 2000


class BuiltValues:
    """The values in one tracked object, as it was built."""

    def __init__(self, name: str, target: Any, *, will_restore: bool) -> None:
        self._name, self._root = name, {name: target}
        leaves = self._leaves()
        self._texts = {path: summary.text_of(leaf) for path, leaf in leaves.items()}
        self._arrays = {path for path, text in self._texts.items() if _is_array(leaves[path], text)}
        self._settings = {path: _copy(leaf) for path, leaf in leaves.items() if _is_setting(leaf)}
        self._built_arrays = {path: leaves[path] for path in self._arrays} if will_restore else {}
        # It is encoded once, because every checkpoint holds it.
        self.record = json.dumps({shown(path): text for path, text in self._texts.items()})

    def reconcile(self, record: str, *, is_new_config: bool) -> None:
        """Call this after a restore, with the `record` of the run that saved the checkpoint."""
        built_arrays, self._built_arrays = self._built_arrays, {}
        if record == self.record:
            return
        old, restored = json.loads(record), self._leaves()
        for path, built in self._texts.items():
            before = old.pop(shown(path), None)
            now = summary.text_of(restored[path]) if path in restored else None
            if built in (before, now):
                continue
            if path in self._arrays and _layout(built) not in (_layout(before), _layout(now)):
                # A small array is hashed whole, so it is certain that the donor never changed it.
                is_constant = now and now == before and summary.is_small(restored[path])
                parent = object_graph.member_at(self._root, path[:-1])
                is_replaceable = is_new_config and is_constant and isinstance(parent, dict | list)
                if not is_replaceable:
                    raise _other_shape(shown(path), built, before)
                parent[path[-1]] = built_arrays[path]
                continue
            was_trained = now != before
            if not (is_new_config or was_trained):
                self._warn_if_argument(path, built, now)
            if not is_new_config or (was_trained and path in self._arrays):
                continue
            if was_trained or not self._assign(path, restored.get(path)):
                _warn_of_no_effect(shown(path))
        for path, leaf in restored.items():
            if summary.is_array_like(leaf) and "#" in old.get(shown(path), ""):
                raise _other_shape(shown(path), None, old[shown(path)])

    def _warn_if_argument(self, path: Path, built: str, restored: str | None) -> None:
        """Any other value that differs, such as a starting time, is meant to be restored."""
        if type(object_graph.member_at(self._root, path[:-1])).__module__ == "argparse":
            warn(
                "tracked",
                f"'{shown(path)}' was given as {built}, and the checkpoint's {restored} was "
                "restored in its place. To change arguments at a resume, do not track them.",
                shown(path),
            )

    def _leaves(self) -> dict[Path, Any]:
        found = summary.leaves(self._root[self._name], (self._name,), skips=_has_own_rules)
        return dict(itertools.islice(found, _MAX_VALUES))

    def _assign(self, path: Path, restored: Any) -> bool:
        if path not in self._settings:
            return False
        if object_graph.is_array(restored):
            (restored.detach() if hasattr(restored, "detach") else restored)[...] = self._settings[
                path
            ]
            return True
        parent = object_graph.member_at(self._root, path[:-1])
        return object_graph.set_member(parent, path[-1], self._settings[path])


def _has_own_rules(value: Any, parent: Any) -> bool:
    """Whether something else decides what a restore does with the value."""
    is_weight = object_graph.is_module(parent) and type(value).__name__.endswith("Parameter")
    is_loader = object_graph.is_stateful(value) and hasattr(type(value), "__iter__")
    return bool(
        (is_weight and (value.requires_grad or stateful.is_lazy(value) or value.numel() != 1))
        or (is_loader and not object_graph.is_module(value))
        or random_state.is_generator(value)
        or clone_settings.has_settings(value)
    )


def _is_array(leaf: Any, text: str) -> bool:
    return summary.is_array_like(leaf) and "#" in text  # A lazy module's buffer has no shape yet.


def _is_setting(leaf: Any) -> bool:
    return summary.is_setting(leaf) or (
        summary.is_array_like(leaf)
        and not stateful.is_lazy(leaf)
        and all(extent == 1 for extent in leaf.shape)
    )


def _copy(leaf: Any) -> Any:
    if not object_graph.is_array(leaf):
        return leaf
    return leaf.detach().clone() if hasattr(leaf, "detach") else leaf.copy()


def _layout(text: str | None) -> str | None:
    return text and text.partition("#")[0]


def _other_shape(name: str, built: str | None, before: str | None) -> UsageError:
    return UsageError(
        f"'{name}' is {_layout(built) or 'absent'} here, and was {_layout(before) or 'absent'} in "
        "the run that saved the checkpoint. A resumed or cloned trial must build the same shapes."
    )


def _warn_of_no_effect(name: str) -> None:
    warn(
        "clone",
        f"The clone's config builds another '{name}', but the donor's was restored in its place. "
        "To use the new one, set it after tune.track if tune.get_context().config_changed.",
        name,
    )
