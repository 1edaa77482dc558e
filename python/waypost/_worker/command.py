"""`tune.command`, a trainable that runs another program. docs/any-language.md has the protocol."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, local_path
from waypost._worker import session as sessions


@dataclass
class Command:
    arguments: list[str]
    cwd: str
    # A line of output is a result only if it has these metrics, which keeps banners out.
    metrics: list[str] = field(default_factory=list)
    # If a searcher adds values to the space, the keys that it leaves alone. Trials then check the
    # placeholders, since no one knows the names before.
    constants: list[str] | None = None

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


def command(arguments: Sequence[PathLike], *, cwd: PathLike | None = None) -> Callable[..., Any]:
    """A trainable that runs this program, with the config's values in place of each `{name}`.

    No shell is involved. It runs in `cwd`, by default the present directory, and reports by
    printing a line such as `loss=0.3` or a JSON object.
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
    return Command(words, directory)
