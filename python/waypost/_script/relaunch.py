"""Keeps a framework in a trial from taking the search's script or job for its own.

It would otherwise start its ranks by running the script again, or requeue the whole Slurm job.
"""

import functools
import os
import sys
import zlib
from typing import Any

from waypost._script import import_watch
from waypost._script.own_code import file_of, is_own_file
from waypost._util.errors import UsageError

_MARK = "_WAYPOST_TRIAL_OF"
_ADVICE = (
    "which would start the whole search again. To train on several processes, let Waypost start "
    "them: tune.with_workers(trainable, n). Otherwise give the framework one device."
)

# A trial's process, and any that it spawns, may hold a search of its own.
_is_trial = False


def forbid(argv: list[str], script: str) -> None:
    """Call this in a trial's process, with the command line and the file of the script."""
    global _is_trial
    _is_trial = True
    os.environ[_MARK] = _mark_of(argv, script)
    if argv:
        import_watch.once_imported("subprocess", functools.partial(_check_launches, argv))
    for package in ("lightning.fabric", "lightning_fabric"):
        import_watch.once_imported(f"{package}.plugins.environments.slurm", _hide_slurm)


def _hide_slurm(module: Any) -> None:
    module.SLURMEnvironment.detect = staticmethod(lambda: False)


def check_search() -> None:
    """Refuse a search in a copy of the script that a trial started in some other way."""
    script = file_of("__main__")
    if script and not _is_trial and os.environ.get(_MARK) == _mark_of(sys.argv, script):
        raise UsageError(f"A trial ran {os.path.basename(script)}, {_ADVICE}")


def _mark_of(argv: list[str], script: str) -> str:
    return f"{zlib.crc32(ascii([os.path.realpath(script), argv[1:]]).encode()):08x}"


def _check_launches(argv: list[str], subprocess: Any) -> None:
    launch = subprocess.Popen.__init__

    @functools.wraps(launch)
    def checked(self: Any, args: Any, *others: Any, **options: Any) -> None:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals is vars(subprocess):
            caller = caller.f_back
        # The user's own code may run the script on purpose, and then steers it past the search.
        if _starts_rank(args, options.get("env"), argv) and not is_own_file(
            caller.f_code.co_filename
        ):
            package = caller.f_globals.get("__name__", "A library").partition(".")[0]
            raise UsageError(
                f"{package} tried to run {os.path.basename(argv[0])} as another rank, {_ADVICE}"
            )
        launch(self, args, *others, **options)

    subprocess.Popen.__init__ = checked


def _starts_rank(command: Any, environment: Any, argv: list[str]) -> bool:
    if not (isinstance(command, list | tuple) and environment):
        return False
    # Reading this process's variables during an import would count as that module's read.
    given = [name for name in ("RANK", "LOCAL_RANK") if name in environment]
    if all(environment[name] == os.environ.get(name) for name in given):
        return False
    script, *arguments = _without_additions(argv)
    words = _without_additions(command)
    return any(
        os.path.basename(word) == os.path.basename(script) and words[place + 1 :] == arguments
        for place, word in enumerate(words)
    )


def _without_additions(command: Any) -> list[str]:
    """Launchers add these arguments to the script's own."""
    added = ("hydra.", "--local_rank", "--local-rank")
    return [str(command[0]), *(w for w in map(str, command[1:]) if not w.startswith(added))]
