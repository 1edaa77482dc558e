"""A program in any language, as a trainable."""

import os
import shutil
from collections.abc import Sequence

from waypost._errors import UsageError
from waypost._paths import PathLike, local_path
from waypost._worker.command import Command
from waypost.tune._wrapping import Runnable


def command(arguments: Sequence[PathLike], *, cwd: PathLike | None = None) -> Runnable:
    """A trainable that runs this program, with the config's values in place of each `{name}`.

    No shell is involved. It runs in `cwd`, by default the present directory, and reports by
    printing a line such as `loss=0.3` or a JSON object.
    """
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
    # One on the PATH may be only on a cluster's nodes.
    if "/" in words[0] and "{" not in words[0] and not shutil.which(path):
        problem = "is not executable. Run chmod +x on it" if os.path.isfile(path) else "is missing"
        raise UsageError(f"The program {os.path.normpath(path)} {problem}.")
    return Command(words, directory)
