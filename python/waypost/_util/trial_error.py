"""Converts a trial's exception to plain values for the journal, and back to an exception."""

import os
import sys
from typing import TYPE_CHECKING, Any

from waypost._util.errors import TrialError
from waypost._util.moved import present_name

if TYPE_CHECKING:
    from traceback import TracebackException

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_MAX_TEXT = 100_000


def describe_exception(error: BaseException, advice: str = "") -> dict[str, Any]:
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    _drop_our_frames(summary)
    suffix = f"\n{advice}" if advice else ""
    return {
        "type": type(error).__name__,
        "module": type(error).__module__,
        "bases": [[base.__module__, base.__name__] for base in type(error).__mro__[1:-1]],
        "interrupted": isinstance(error, KeyboardInterrupt),
        "message": _storable(str(summary) + suffix),
        "traceback": _storable("".join(summary.format()).rstrip("\n") + suffix + "\n"),
    }


def _drop_our_frames(root: "TracebackException") -> None:
    pending = [root]
    while pending:
        summary = pending.pop()
        summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(_PACKAGE)]
        grouped = getattr(summary, "exceptions", None) or []
        pending += filter(None, [summary.__cause__, summary.__context__, *grouped])


def _storable(text: str) -> str:
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def error_text(error: dict[str, Any]) -> str:
    """The error's traceback or, for a process that died, its last output and how it died."""
    if "traceback" in error:
        return str(error["traceback"]).rstrip()
    output = [
        line
        for line in error.get("output", "").splitlines()
        if not line.startswith((f'  File "{_PACKAGE}', '  File "<string>"', "Extension modules:"))
    ]
    return "\n".join([*output, error["message"]]).strip()


def rebuild_exception(trial: str, error: dict[str, Any]) -> TrialError:
    """Build the exception for a stored error.

    Nothing is imported or unpickled, so this is safe on an experiment from an untrusted source.
    """
    lineage = [[error.get("module", "builtins"), error["type"]], *error.get("bases", [])]
    return _instantiate(lineage, f"Trial {trial} failed:\n{error_text(error)}")


def _instantiate(lineage: list[list[str]], message: str) -> TrialError:
    members = {
        "__module__": "waypost",
        "__init__": BaseException.__init__,
        "__str__": lambda _: message,
        "__reduce__": lambda _: (_instantiate, (lineage, message)),
    }
    for stored_module, stored_name in lineage:
        module, name = present_name(stored_module, stored_name)
        base = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        # Raising a SystemExit again would end the caller's program.
        if not (isinstance(base, type) and issubclass(base, Exception)):
            continue
        try:
            instance: TrialError = type(f"TrialError({name})", (TrialError, base), members)(message)
        except TypeError:
            continue
        return instance
    return TrialError(message)
