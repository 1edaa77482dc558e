"""The objects that a run has asked to have saved and restored."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

from waypost._checkpoint import (
    RANDOM_STATES_KEY,
    Checkpoint,
    in_place,
    layers,
    object_graph,
    optimizer_state,
    stateful,
    summary,
)
from waypost._checkpoint.object_graph import Path, member_at, shown
from waypost._checkpoint.pickling import Links
from waypost._tracking import (
    clone_settings,
    devices,
    hidden_state,
    pretrained,
    rank_state,
    spent_schedule,
    torch_state,
)
from waypost._tracking.built_values import BuiltValues
from waypost._tracking.saved_objects import SavedObjects
from waypost._util import random_state
from waypost._util.errors import UsageError
from waypost._util.paths import removed_unless_taken
from waypost._util.rank_info import PerRank
from waypost._util.user_warnings import warn

# How far below a wrapper, such as Accelerate's, its models and optimizers are looked for.
_WRAPPER_DEPTH = 2


class Tracked:
    """The objects of `track`. They are restored from the checkpoint as they are added."""

    def __init__(
        self, checkpoint: Checkpoint | None, start: dict[str, Any], gather: rank_state.Gather
    ) -> None:
        self._checkpoint = checkpoint
        self._start = start
        self._gather = gather
        self.objects: dict[str, Any] = {}
        self._readers: dict[str, in_place.StateReader] = {}
        self._parts: dict[Path, Any] = {}  # The stateful objects and the arrays, at any depth.
        self._aliases: list[tuple[Path, Path]] = []  # Containers that were built as one.
        self._torch = torch_state.TorchState(self.objects)
        self._built: dict[str, BuiltValues] = {}
        self._settings: dict[str, clone_settings.Settings] = {}
        self._injected: dict[str, clone_settings.InjectedValues] = {}
        self._saved = SavedObjects(checkpoint) if checkpoint else None
        self._records = self._saved.records if self._saved else {}
        self._torch.wrapped_then = self._records.get("wrapped", {})
        # Release 0.1 recorded neither `built` nor `aliases`.
        aliases = self._records.get("aliases", [] if "built" in self._records else None)
        self._restorer = in_place.Restorer(aliases)

    def add(self, objects: dict[str, Any]) -> None:
        for name, target in objects.items():
            self._register(name, target)
        self._find_aliases()
        if self._saved is None:
            return
        self._link_copies()
        self._torch.restore_order(objects, self._records)
        others = [each for name, each in self.objects.items() if name not in objects]
        for name, saved in self._saved.take(objects, others).items():
            self._restore(name, saved)
        self._link_copies()
        self._restorer.finish()
        self._torch.end_restore()
        for name in objects:
            self._apply_new_config(name)
        if self._saved.is_all_taken:
            self._forget_copies()

    def _forget_copies(self) -> None:
        """They may be on a GPU, where the first step needs the room."""
        self._restorer = in_place.Restorer()
        for kind in ("torch_changes", "attributes", "links"):
            self._records.pop(kind, None)

    def _register(self, name: str, target: Any) -> None:
        if name in self.objects or name == RANDOM_STATES_KEY:
            raise UsageError(f"'{name}' is tracked already. Give each object its own name.")
        if not in_place.is_restorable(target):
            raise UsageError(
                f"track cannot restore '{name}', of type {type(target).__name__}, in "
                f"place. Keep it in a dict and track that: state = {{'{name}': ...}}."
            )
        for path, part in _parts_in(target, (name,)):
            hidden_state.check(path, part)
        for path in in_place.irreplaceable(target, (name,)):
            message = (
                f"'{shown(path)}' cannot be restored in place, and another variable refers to it. "
                "Keep it only in the tracked object, and reach it through that."
            )
            if self._saved is not None:
                raise UsageError(message)
            warn("tracked", f"{message} Otherwise a resume will fail.", shown(path))
        self.objects[name] = target
        self._readers[name] = in_place.StateReader(target)
        known = {id(part) for part in self._parts.values()}
        parts = {path: part for path, part in _parts_in(target, (name,)) if id(part) not in known}
        self._parts |= parts
        for path, part in parts.items():
            self._torch.add(path, part)
        self._built[name] = BuiltValues(name, target, will_restore="built" in self._records)
        self._settings[name] = clone_settings.settings_of(self._parts_under(name))
        if values := clone_settings.injected_values(target):
            self._injected[name] = values

    def _parts_under(self, name: str) -> dict[Path, Any]:
        return {path[1:]: member_at(self.objects, path) for path in self._parts if path[0] == name}

    def _find_aliases(self) -> None:
        first: dict[int, Path] = {}
        self._aliases = [
            (path, first[id(value)])
            for path, value in object_graph.walk(self.objects, enters=_is_container)
            if isinstance(value, dict | list) and first.setdefault(id(value), path) != path
        ]

    def _restore(self, name: str, saved: Any) -> None:
        target = self.objects[name]
        if "built" not in self._records and self._start.get("config_changed"):
            in_place.require_same_shapes(target, saved, (name,))
        changes = self._records.get("torch_changes", {})
        self._torch.restore_groups(name, changes)
        if self._restorer.restore(target, saved, (name,)) is not target:
            raise UsageError(
                f"The checkpoint's '{name}' has another type or shape than the tracked one."
            )
        self._torch.restore(name, changes)
        self._torch.restore_attributes(name, self._records.get("attributes") or {})

    def _link_copies(self) -> None:
        for reference, loaded in dict(self._records.get("links") or {}).items():
            if (live := self._torch.find(reference)) is not None:
                self._restorer.link(loaded, live)

    def _apply_new_config(self, name: str) -> None:
        def recorded(kind: str) -> Any:
            return (self._records.get(kind) or {}).get(name) or {}

        clone_settings.apply(self._parts_under(name), recorded("as_built"), self._settings[name])
        clone_settings.apply_injected_changes(
            self.objects[name], recorded("injected"), self._injected.get(name, {})
        )
        if record := recorded("built"):
            is_new_config = bool(self._start.get("config_changed"))
            self._built[name].reconcile(record, is_new_config=is_new_config)

    def parts(self) -> Iterator[tuple[Path, Any]]:
        """Yield the stateful objects and arrays that the tracked objects now hold."""
        return (found for name, each in self.objects.items() for found in _parts_in(each, (name,)))

    def part_ids(self) -> set[int]:
        """The ids of the tracked objects, and of all their parts."""
        ids = {id(value) for _, value in object_graph.walk(self.objects)}
        for _, part in self.parts():
            ids.add(id(part))
            if object_graph.is_module(part):
                ids.update(id(each) for _, each in stateful.parts_of(part))
            elif not stateful.is_optimizer(part):
                # A stateful object is trusted to save what it holds, such as a loader's generator.
                # A scheduler does not save its optimizer.
                held = getattr(part, "__dict__", {})
                if clone_settings.has_settings(part):
                    found = [each for _, each in object_graph.walk(held)]
                    ids.update(id(each) for each in found if not stateful.is_optimizer(each))
                else:
                    ids.update(map(id, held.values()))
        return ids

    def warn_if_schedule_is_spent(self) -> None:
        parts = [part for _, part in self.parts() if clone_settings.has_settings(part)]
        optimizers = list(filter(stateful.is_optimizer, parts))
        schedulers = [part for part in parts if not stateful.is_optimizer(part)]
        spent_schedule.warn_if_spent(optimizers, schedulers, "the schedule's length")

    def first_of(self, kind: type) -> Any:
        parts = (part for each in self._readers.values() for _, part in each.stateful_parts())
        return next((part for part in parts if isinstance(part, kind)), None)

    def fingerprint(self) -> list[str]:
        """A value that changes when the objects are trained, but not when they are evaluated."""
        # After a resume a missed change would drop reports, so then every value is read.
        exact = self._checkpoint is not None
        found = summary.leaves(
            self.objects, (), exact=exact, skips=lambda each, _: random_state.is_generator(each)
        )
        return [summary.text_of(leaf, exact=exact) for _, leaf in found]

    def own_state(self) -> dict[str, Any]:
        """The state of each object by its name, without Waypost's records."""
        has_ranks = "rank" in self._start
        return {n: each.state(has_ranks=has_ranks) for n, each in self._readers.items()}

    def state(self) -> dict[str, Any]:
        if self._saved:
            self._saved.read_rest()  # This save may let retention delete the checkpoint.
        has_ranks = "rank" in self._start
        state = self.own_state()
        pretrained.annotate(state, self._readers)
        changes = self._torch.capture()
        records = {
            "torch_changes": changes,
            "wrapped": self._torch.wrapped(),
            "devices": self._devices({**state, RANDOM_STATES_KEY: {"torch_changes": changes}}),
            "aliases": [
                path
                for pair in self._aliases
                if member_at(self.objects, pair[0]) is member_at(self.objects, pair[1])
                for path in pair
            ],
        }
        differing: list[str] = []
        if self._start.get("ranks", 1) > 1:
            state[RANDOM_STATES_KEY] = records
            state, differing = rank_state.split(state, self._gather)
            records = state.pop(RANDOM_STATES_KEY)
        built = {name: each.record for name, each in self._built.items()}
        attributes = self._torch.capture_attributes()
        names = functools.cache(self._references)
        links = Links(lambda value: names().get(id(value)))
        own = random_state.global_states()
        records |= {
            "as_built": self._settings,
            "injected": self._injected,
            optimizer_state.NAMES_RECORD: self._torch.parameter_names(),
            "built": PerRank(built) if has_ranks else built,
            # Many of these are caches, whose differences must not keep a run from rescaling.
            "attributes": PerRank(attributes, falls_back_to_first=True)
            if has_ranks
            else attributes,
            "links": PerRank(links) if differing else links,
            "per_rank": differing and {"ranks": self._start["ranks"], "names": differing},
        }
        records = {key: value for key, value in records.items() if value}
        own = {"ranks": PerRank(own)} if has_ranks else own
        return {**state, RANDOM_STATES_KEY: own | records}

    def _devices(self, state: dict[str, Any]) -> dict[Path, str]:
        # The tensors of a model and of torch's own optimizers are read to where the parameters are.
        skipped = {
            path
            for path, part in self._parts.items()
            if object_graph.is_module(part)
            or (stateful.is_optimizer(part) and layers.is_stock_optimizer(part))
        }
        return devices.of_tensors_in(state, skipped)

    def _references(self) -> dict[int, torch_state.Reference]:
        """The tracked objects that are not pickled themselves, and that a pickle may refer to."""
        found: dict[int, torch_state.Reference] = {
            id(value): (path, None)
            for path, value in object_graph.walk(self.objects, enters=_is_container)
            if path and (type(value) in (dict, list) or object_graph.is_array(value))
        }
        for name, reader in self._readers.items():
            for keys, part in reader.stateful_parts():
                if object_graph.is_module(part):
                    for key, each in stateful.parts_of(part):
                        found.setdefault(id(each), ((name, *keys), key))
                found[id(part)] = (name, *keys), None
        return found

    def checkpoint(self) -> contextlib.AbstractContextManager[Checkpoint]:
        return contextlib.nullcontext(Checkpoint.from_dict(self.state()))

    def restore_random_states(self, steps_done: int) -> None:
        states = self._records
        if not states:
            return
        if own := states.get("ranks", None if self._start.get("rank") else states):
            random_state.set_global_states(own)
        else:
            # A rank with no saved state may have run before a rescale, and must draw new numbers.
            seed = f"{self._start['seed']} {self._start.get('rescale_count')} {steps_done}"
            random_state.seed_all(random.Random(seed).getrandbits(32))

    def forget_saved(self) -> None:
        if self._saved:
            self._saved.close()
        self._saved, self._records, self._restorer = None, {}, in_place.Restorer()

    def close(self) -> None:
        if self._saved:
            self._saved.close()
        self._torch.close()


def _is_container(_: Path, value: Any) -> bool:
    return type(value) in (dict, list, tuple)


def _parts_in(target: Any, path: Path, depth: int = 0) -> Iterator[tuple[Path, Any]]:
    """Yield each stateful object and trained tensor once, those inside wrappers included."""
    seen: set[int] = set()

    def enters(place: Path, _: Any) -> bool:
        return depth == 0 or len(place) - len(path) < _WRAPPER_DEPTH

    for place, value in object_graph.walk(target, path, enters):
        is_stateful = object_graph.is_stateful(value)
        is_trained = object_graph.is_array(value) and getattr(value, "requires_grad", False)
        found = [(place, value)] if is_stateful or is_trained else []
        is_known = object_graph.is_module(value) or clone_settings.has_settings(value)
        if is_stateful and not is_known and depth == 0 and not hasattr(type(value), "__iter__"):
            found += _parts_in(object_graph.members_of(value), place, depth + 1)
        for each in found:
            if id(each[1]) not in seen:
                seen.add(id(each[1]))
                yield each


class SavedByFunction:
    """Takes the place of `Tracked` in a trial that writes its state as files, and loads them."""

    def __init__(
        self, save: Callable[[str], object] | None, new_directory: Callable[[], str]
    ) -> None:
        self._save = save
        self._new_directory = new_directory

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[Checkpoint]:
        with removed_unless_taken(self._new_directory()) as directory:
            if self._save:
                self._save(directory)
            yield Checkpoint.from_directory(directory)

    def first_of(self, kind: type) -> None:
        """Return None, since no objects are tracked."""

    def restore_random_states(self, steps_done: int) -> None: ...

    def forget_saved(self) -> None: ...
