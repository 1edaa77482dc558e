"""Runs one attempt of a trial in a worker."""

import os
from collections.abc import Callable, Mapping
from numbers import Number
from types import GeneratorType
from typing import Any, NoReturn

from waypost import _core
from waypost._space.codec import bind_config
from waypost._util.errors import UsageError, WaypostError
from waypost._util.trial_error import describe_exception
from waypost._worker import older_api, trial_end
from waypost._worker import session as sessions
from waypost._worker.class_session import ClassSession
from waypost._worker.group import Group, explain_failure
from waypost._worker.payload import Payload


def run_trial(
    client: _core.TrialClient,
    payload: Payload,
    start: dict[str, Any],
    finish_and_exit: Callable[[None], NoReturn],
) -> tuple[dict[str, Any] | None, bool]:
    """Return the trial's error or None, and whether the function ran to its end."""
    pid = os.getpid()
    error, returned = None, False
    group = None
    try:
        client.make_directory()
        if payload.chdir:
            os.chdir(start["directory"])
        if "rank" in start:
            group = Group(client, start)
        function = payload.function
        kind = ClassSession if isinstance(function, type) else sessions.Session
        session = sessions.current = kind(client, start, payload, finish_and_exit)
        if group:
            group.prepare_torch(payload.rank_timeout_s)
        # Only a reused worker copies the config's objects, since a fork's memory is private.
        config = bind_config(start["config"], payload.space, copy_objects=start["reuse"])
        if isinstance(session, ClassSession):
            session.run(function, config)  # type: ignore[arg-type]
        else:
            keywords = older_api.checkpoint_argument() if payload.takes_checkpoint_dir else {}
            outcome = function(config, **keywords)
            if session.has_reported and _is_exit_status(outcome, payload):
                outcome = None
            returned = not isinstance(outcome, GeneratorType)
            for output in () if returned else outcome:
                if metrics := _metrics_in(output):
                    session.report(metrics, None)
            is_leader = start.get("rank", 0) == 0
            metrics = _metrics_in(outcome) if returned and is_leader else {}
            returned = True
            if group.agree_on_output(bool(metrics)) if group else metrics:
                session.report(metrics, None, is_last=True)
            session.on_return()
    except sessions.StopTrial:
        pass
    except BaseException as raised:
        if os.getpid() != pid and isinstance(raised, SystemExit):
            os._exit(raised.code if isinstance(raised.code, int) else int(raised.code is not None))
        error = describe_exception(raised, _advice(raised, payload, start))
        if getattr(raised, "interrupted", None) is True and isinstance(raised, WaypostError):
            error["interrupted"] = True
        error = explain_failure(error) if group else error
    finally:
        if group and os.getpid() == pid:
            group.leave(is_reused=start["reuse"] and not error)
        if os.getpid() == pid:
            trial_end.run(failed=error is not None)
        if sessions.current:
            sessions.current.close()
        sessions.current = None
    if os.getpid() != pid:
        os._exit(1 if error else 0)  # The trial forked, and only the parent may report.
    return error, returned


def _is_exit_status(outcome: Any, payload: Payload) -> bool:
    """Whether a function that has reported ends with `return 0` only to say that all went well."""
    if not isinstance(outcome, Number) or outcome or "_metric" in payload.metrics:
        return False
    return bool(payload.metrics) or isinstance(outcome, int)


def _metrics_in(output: Any) -> Mapping[str, Any]:
    if isinstance(output, Mapping):
        return output
    if output is None or isinstance(output, Number):
        return {} if output is None else {"_metric": output}
    raise UsageError(
        f"The trainable returned a {type(output).__name__}. "
        "Return a dict of metrics, a number or nothing."
    )


def _advice(error: BaseException, payload: Payload, start: dict[str, Any]) -> str:
    if isinstance(error, SystemExit):
        return f"The trainable called sys.exit({error.code!r}). To end a trial, return from it."
    if (
        isinstance(error, FileNotFoundError)
        and payload.chdir
        and not str(error.filename).startswith("/")
    ):
        return (
            f"This trial's working directory is {start['directory']}. "
            "Use an absolute path, or pass RunConfig(chdir=False)."
        )
    return ""
