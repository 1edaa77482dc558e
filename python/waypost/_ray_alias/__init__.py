"""Makes `import ray` give Waypost.

`path` holds a module `ray` and its metadata. With that directory on `sys.path`, checks for an
installed Ray pass, and child processes find the same. The metadata is an egg-info, since a
wheel leaves out any dist-info but its own.
"""

import os
import sys

from waypost._util.errors import UsageError

DIRECTORY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")


def as_ray() -> None:
    """Have `import ray` give Waypost: here, in trials, and in the programs that either starts.

    Call it before anything imports Ray. Ray need not be installed.
    """
    if sys.modules.get("ray") and not is_active():
        raise UsageError(
            "Ray itself is imported already. Call waypost.as_ray() before the imports that bring "
            "it in, or start the script with `waypost as-ray`."
        )
    sys.path[:] = [DIRECTORY, *(each for each in sys.path if each != DIRECTORY)]
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    others = (each for each in inherited if each != DIRECTORY)
    os.environ["PYTHONPATH"] = os.pathsep.join([DIRECTORY, *others])


def is_active() -> bool:
    if ray := sys.modules.get("ray"):
        return os.path.dirname(vars(ray).get("__file__") or "") == DIRECTORY
    return DIRECTORY in sys.path


def require_real_ray(what: str, instead: str) -> None:
    if is_active():
        raise UsageError(
            f"{what} needs Ray itself, and under as-ray `ray` is Waypost. {instead}, or import "
            "waypost in place of ray and run the script without as-ray."
        )
