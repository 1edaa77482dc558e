"""`tune.command`, a trainable that runs another program. docs/any-language.md has the protocol."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, local_path
from waypost._worker import session as sessions


@dataclass
class Command:
    arguments: list[str]
    cwd: str
    # Lines of output are a result only once they have these metrics.
    metrics: list[str] = field(default_factory=list)
    # If a searcher adds values to the space, the keys that it leaves alone. Trials then check the
    # placeholders, since no one knows the names before.
    constants: list[str] | None = None
    metrics_pattern: str | dict[str, str] | None = None
    metrics_file: str | None = None
    floats: list[str] | None = None  # The values that keep their ".0". With None, all do.
    # If the arguments are those of a W&B sweep, the environment variables that it sets.
    wandb: dict[str, str] | None = None

    def for_search(self, metrics: list[str], space: Mapping[Any, Any] | None) -> "Command":
        from waypost._worker.command_arguments import float_paths

        floats = self.floats if space is None else float_paths(space)
        return replace(self, metrics=metrics, floats=floats)

    @property
    def __name__(self) -> str:
        return os.path.basename(self.arguments[0])

    def _waypost_code(self) -> list[str]:
        return self.arguments

    def __call__(self, config: dict[str, Any]) -> None:
        if sessions.current is None:
            raise UsageError("A command runs only in a search. To try it alone, use your shell.")
        # Only a worker needs this module.
        from waypost._worker.command_run import CommandRun

        os.chdir(self.cwd)
        CommandRun(self, sessions.current).run()


def command(
    arguments: Sequence[PathLike],
    *,
    cwd: PathLike | None = None,
    metrics_pattern: str | Mapping[str, str] | None = None,
    metrics_file: PathLike | None = None,
) -> Callable[..., Any]:
    """A trainable that runs this program, with the config's values in place of each `{name}`.

    No shell is involved. It runs in `cwd`, by default the present directory, and reports by
    printing a line such as `loss=0.3` or a JSON object. `metrics_pattern` is a regular expression
    for other lines, and `metrics_file` a JSON Lines, CSV or TensorBoard file to read instead.
    """
    import shutil

    if not (
        isinstance(arguments, list | tuple)
        and arguments
        and all(isinstance(each, str | os.PathLike) for each in arguments)
    ):
        raise UsageError(
            f"A command is a list of text, such as ['./fit', '--lr', '{{lr}}'], not {arguments!r}."
        )
    words, directory = [os.fspath(each) for each in arguments], local_path(cwd or ".")
    if not os.path.isdir(directory):
        raise UsageError(f"The command's directory {directory} does not exist.")
    path = os.path.join(directory, words[0])
    # A program on the PATH is not checked, since it may exist only on a cluster's nodes.
    if "/" in words[0] and "{" not in words[0] and not shutil.which(path):
        problem = "is not executable. Run chmod +x on it" if os.path.isfile(path) else "is missing"
        raise UsageError(f"The program {os.path.normpath(path)} {problem}.")
    return Command(
        words,
        directory,
        metrics_pattern=None if metrics_pattern is None else _checked_pattern(metrics_pattern),
        metrics_file=None if metrics_file is None else _checked_file(metrics_file),
    )


def _checked_pattern(pattern: str | Mapping[str, str]) -> str | dict[str, str]:
    from waypost._worker.command_metrics import compiled

    compiled(pattern)
    return pattern if isinstance(pattern, str) else dict(pattern)


def _checked_file(given: PathLike) -> str:
    from waypost._worker.command_files import OWN_FILES

    path = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
    if "{trial_dir}" not in path and "{trial_id}" not in path:
        raise UsageError(
            "metrics_file must be a path with {trial_dir} or {trial_id}, so that each trial has "
            f"its own, not {given!r}. Give the program the same place in its arguments."
        )
    if os.path.normpath(path).removeprefix("{trial_dir}/") in OWN_FILES:
        raise UsageError(
            f"Waypost writes {path} itself. Give the program and metrics_file a subdirectory, "
            "such as {trial_dir}/out."
        )
    return os.path.expanduser(path)
