"""Tells a trial's own failure from one that a signal or a limit of the system's has caused."""

import os
import re
import resource
import signal
import time
from collections.abc import Callable
from typing import Any

from waypost import _core
from waypost._util.trial_error import describe_exception

# A scheduler signals a job's processes one at a time, and may reach a trial's child first.
_SIGNAL_SECONDS = 0.5
_LIKELY_SIGNAL_SECONDS = 3
_SIGN_OF_A_SIGNAL = (
    r"SIG(TERM|HUP|USR1)|signal: (Terminated|Hangup|User)|(code|status) (-15|143|-1|129)\b"
    r"|BrokenProcessPool|exited unexpectedly"
)


Outcome = tuple[dict[str, Any] | None, bool]


def outcome_of(run_trial: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """torch's handler raises as each of a loader's workers dies, even while a trial is failing."""
    pid = os.getpid()
    try:
        error, returned = run_trial(*arguments)
        if error:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    except RuntimeError as raised:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if os.getpid() != pid:
            raise
        return describe_exception(raised), False
    return error, returned


def with_cause(error: dict[str, Any], client: _core.TrialClient) -> dict[str, Any]:
    error = {**error, "interrupted": error["interrupted"] or client.is_signalled}
    if advice := _core.limit_advice(error["traceback"]):
        error["message"] += f"\n{advice}"
        error["traceback"] += f"{advice}\n"
    return error


def wait_for_signal(error: dict[str, Any]) -> None:
    """Stay a moment if a child's death may have caused the error.

    A signal that reaches this process or its template meanwhile excuses the failure.
    """
    if error["interrupted"] or error["type"] == "UsageError" or not _has_had_children():
        return
    is_likely = re.search(_SIGN_OF_A_SIGNAL, error["traceback"])
    time.sleep(_LIKELY_SIGNAL_SECONDS if is_likely else _SIGNAL_SECONDS)


def _has_had_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt > 0
    return True
