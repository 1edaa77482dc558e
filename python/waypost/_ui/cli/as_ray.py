"""`waypost as-ray`: runs a script in which `import ray` gives Waypost."""

import os
import sys
from typing import Annotated

import typer

from waypost import _ray_alias
from waypost._util.errors import UsageError

# Whatever follows the script's name is the script's, even --help.
PARSING = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def as_ray(
    script: Annotated[str, typer.Argument(help="A Python file, or -m and then a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own.")] = None,
) -> None:
    """Run a script that was written for Ray Tune, with no edits."""
    if script != "-m" and not os.path.exists(script):
        raise UsageError(f"There is no file {script}. Give a Python script, or -m and a module.")
    _ray_alias.as_ray()
    # In an interpreter of its own, the script has its usual __main__, signals and exit code.
    os.execv(sys.executable, [sys.executable, script, *(arguments or ())])
