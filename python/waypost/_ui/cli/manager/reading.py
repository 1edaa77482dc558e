"""Reads a manager's directory for the commands. It takes no ownership."""

import os
from typing import Any

import typer

from waypost import _core
from waypost._buckets import cache_root, shown_path, stored_path
from waypost._ui.cli import terminal
from waypost._ui.cli.exits import Exit, NothingYetError
from waypost._ui.cli.reading import require_utf8_metric
from waypost._ui.storage_path import run_at
from waypost._util.errors import DamagedError, UsageError
from waypost._util.metric_values import flatten

_MAX_SUGGESTIONS = 5

# A checkpoint as src/manager/disposals.h describes it, with its "path".
Row = dict[str, Any]


class Run:
    """A manager's run, as of the last refresh.

    A `with` block begins with a refresh of the checkpoints. If a refresh has met damage, the block
    ends in the exit code DAMAGED.
    """

    summary: dict[str, Any]

    def __init__(self, path: str, directory: _core.RunDirectory) -> None:
        self.path, self.directory = path, directory
        self.shown_path = shown_path(path)
        self._damage: set[str] = set()

    def __enter__(self) -> "Run":
        self.refresh()
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        if self._damage and kind is None:
            raise typer.Exit(Exit.DAMAGED)

    def refresh(self, *, with_reports: bool = False) -> None:
        self._read(_core.RunDepth.REPORTS if with_reports else _core.RunDepth.CHECKPOINTS)
        for damage in self.summary["damage"]:
            if damage not in self._damage:
                self._damage.add(damage)
                terminal.note(f"Error: {self._advised(damage)} Until then, what is left is shown.")

    def refresh_to_change(self) -> None:
        """Without its journal, it is unknown which checkpoints may be deleted."""
        self._read(_core.RunDepth.CHECKPOINTS)
        if not self.summary["journal_is_sound"]:
            raise DamagedError(self._advised(self.summary["damage"][0]))

    def refuse(self, reason: str, given: dict[str, Any]) -> None:
        """Raise for the first of these arguments that has a value."""
        for name, value in given.items():
            if value:
                raise UsageError(
                    f"{self.shown_path} is a CheckpointManager's directory, so {reason}. "
                    f"Leave out {name}."
                )

    def with_urls(self, message: str) -> str:
        """Name the bucket in place of its cache."""
        return message.replace(self.path, self.shown_path) if cache_root() in message else message

    def storage(self, settings: dict[str, Any] | None = None) -> tuple[list[Row], int]:
        """The checkpoints, oldest first, and the bytes that they take."""
        stored = self.directory.storage(settings)
        return self.with_paths(stored["checkpoints"]), stored["used"]

    def with_paths(self, rows: list[Row]) -> list[Row]:
        return [{**row, "path": os.path.join(self.shown_path, row["name"])} for row in rows]

    def sound(self) -> list[Row]:
        return [row for row in self.storage()[0] if not row["damaged"]]

    def find(self, word: str) -> Row:
        """Find a checkpoint by its step, name or path, or the word "best" or "latest"."""
        rows = self.sound()
        if word == "best":
            return self.best(*self.objective())
        if word == "latest":
            return self._required(rows)[-1]
        name = os.path.basename(word.rstrip("/"))
        if word.isdecimal() and len(word) < 20:
            # As in `CheckpointManager.at`, one from the end of the step comes first.
            found = [row for row in rows if row["step"] == int(word)]
            found.sort(key=lambda row: not row["mid_step"])
        else:
            own_path = os.path.realpath(os.path.join(self.path, name))
            is_own = name == word.rstrip("/") or os.path.realpath(stored_path(word)) == own_path
            found = [row for row in rows if row["name"] == name and is_own]
        if not found:
            raise UsageError(f"{self.shown_path} has no checkpoint {_instead(word, rows)}")
        return found[-1]

    def objective(self, metric: str | None = None, mode: str | None = None) -> tuple[str, str]:
        metric = metric or self.summary["metric"]
        require_utf8_metric(metric)
        mode = mode or (self.summary["mode"] if metric == self.summary["metric"] else None)
        if not metric:
            raise UsageError(
                "The manager has no checkpoint_score_attribute, so no checkpoint is the best. "
                "`waypost best` with --metric NAME and --mode min or max finds one."
            )
        if not mode:
            raise UsageError(f"Say whether {metric!r} is better high or low, with --mode.")
        return metric, mode

    def best(self, metric: str, mode: str) -> Row:
        # The newer wins a tie, as in retention.
        rows = self._required(self.sound())[::-1]
        index = _core.best_of([row["metrics"] for row in rows], metric, mode)
        if index is None:
            names = sorted({name for row in rows for name in flatten(row["metrics"])})
            hint = "" if metric in names else _core.did_you_mean(metric, names)
            raise NothingYetError(f"No checkpoint has a value for {metric!r}.{hint}")
        return rows[index]

    def _read(self, depth: _core.RunDepth) -> None:
        self.directory.refresh(depth)
        self.summary = self.directory.summary()

    def _advised(self, damage: str) -> str:
        return f"{self.with_urls(damage)} Run `waypost repair` on the directory."

    def _required(self, rows: list[Row]) -> list[Row]:
        if not rows:
            raise NothingYetError(f"{self.shown_path} has no checkpoint yet.")
        return rows


def find_run(location: str) -> Run | None:
    path = stored_path(location)
    directory = run_at(path)
    return Run(path, directory) if directory else None


def title_of(row: Row) -> str:
    if row["step"] is None:
        return str(row["name"])
    return f"{row['name']} ({'after ' * row['mid_step']}step {row['step']})"


def _instead(word: str, rows: list[Row]) -> str:
    steps = {row["step"] for row in rows} - {None}
    if word.isdecimal() and len(word) < 20 and steps:
        nearest = sorted(sorted(steps, key=lambda step: abs(step - int(word)))[:_MAX_SUGGESTIONS])
        return f"of step {word}. The nearest are {', '.join(map(str, nearest))}."
    names = ", ".join(row["name"] for row in rows[-_MAX_SUGGESTIONS:])
    if word.isdecimal() and rows and not steps:
        return f"of step {word}. None has a step, so give a name. The newest are: {names}."
    return f"{word!r}. " + (f"The newest are: {names}." if rows else "It keeps none.")
