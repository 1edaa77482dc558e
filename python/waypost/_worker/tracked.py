"""The objects that a trial has asked to have saved and restored."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

from waypost._checkpoint import RANDOM_STATES_KEY, Checkpoint, loading, sharding
from waypost._checkpoint.in_place import InPlace
from waypost._util import random_state
from waypost._util.errors import UsageError
from waypost._util.paths import removed_unless_taken
from waypost._util.rank_info import PerRank
from waypost._worker import clone_settings


class Tracked:
    """The objects of `tune.track`. Each is restored from the checkpoint as it is added."""

    def __init__(self, checkpoint: Checkpoint | None, start: dict[str, Any]) -> None:
        self._checkpoint = checkpoint
        self._rank: int | None = start.get("rank")
        self._seed = f"{start['seed']} {start.get('rescale_count')}"
        self._objects: dict[str, InPlace] = {}
        self._initial_settings: dict[str, clone_settings.Settings] = {}
        self._injected: dict[str, clone_settings.InjectedValues] = {}
        self._saved: dict[Any, Any] | None = None  # The entries that are not yet restored.
        self._has_pieces = False
        if checkpoint:
            with checkpoint._open_dict() as reader:
                self._saved = loading.load_except_slices(reader)
                self._has_pieces = reader.has_pieces()

    def add(self, name: str, target: Any) -> None:
        if name in self._objects or name == RANDOM_STATES_KEY:
            raise UsageError(f"'{name}' is tracked already. Give each object its own name.")
        tracked = InPlace(target)
        if not tracked.is_restorable():
            raise UsageError(
                f"tune.track cannot restore '{name}', of type {type(target).__name__}, in "
                f"place. Keep it in a dict and track that: state = {{'{name}': ...}}."
            )
        self._objects[name] = tracked
        self._initial_settings[name] = clone_settings.settings_of(tracked)
        if values := clone_settings.injected_values(target):
            self._injected[name] = values
        if self._checkpoint is None or self._saved is None:
            return
        if name not in self._saved:
            raise UsageError(
                f"The trial resumes from {self._checkpoint}, which has no '{name}'. Track the "
                "same names as before, or start the search again under another name."
            )
        saved = self._saved.pop(name)
        if self._has_pieces or sharding.is_in_use():
            with self._checkpoint._open_dict() as reader:
                saved = sharding.fit(reader, saved, tracked)
        records = self._saved.get(RANDOM_STATES_KEY, {})
        built = records.get("as_built", {}).get(name, {})
        if not tracked.restore(
            clone_settings.with_new_settings(saved, built, self._initial_settings[name])
        ):
            raise UsageError(
                f"The checkpoint's '{name}' has another type or shape than the tracked one."
            )
        clone_settings.apply_injected_changes(
            target, records.get("injected", {}).get(name, {}), values
        )

    def first_of(self, kind: type) -> Any:
        parts = (part for each in self._objects.values() for _, part in each.stateful_parts())
        return next((part for part in parts if isinstance(part, kind)), None)

    def state(self) -> dict[str, Any]:
        has_ranks = self._rank is not None
        state = {name: tracked.state(has_ranks) for name, tracked in self._objects.items()}
        own = random_state.global_states()
        own = {"ranks": PerRank(own)} if has_ranks else own
        records = {"as_built": self._initial_settings} | (
            {"injected": self._injected} if self._injected else {}
        )
        return {**state, RANDOM_STATES_KEY: {**own, **records}}

    def checkpoint(self) -> contextlib.AbstractContextManager[Checkpoint]:
        return contextlib.nullcontext(Checkpoint.from_dict(self.state()))

    def restore_random_states(self, steps_done: int) -> None:
        states = (self._saved or {}).get(RANDOM_STATES_KEY)
        if not states:
            return
        if own := states.get("ranks", None if self._rank else states):
            random_state.set_global_states(own)
        else:
            # A rank with no saved state may have run before a rescale, and must draw new numbers.
            random_state.seed_all(random.Random(f"{self._seed} {steps_done}").getrandbits(32))

    def forget_saved(self) -> None:
        self._saved = None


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
