"""The life of a template process, and of the workers that it starts."""

import atexit
import contextlib
import faulthandler
import gc
import os
import sys
from typing import NoReturn

from waypost import _core
from waypost._trial_error import describe_exception
from waypost._worker import payload as payloads
from waypost._worker.fork_safety import why_fork_is_unsafe
from waypost._worker.seeding import Seeder
from waypost._worker.trial import run_trial


def main(role: str, spawn_reason: str) -> NoReturn:
    """A "template" forks workers. If it cannot, it becomes a "spawner" of new "worker"s."""
    _core.die_with_parent()
    if role == "spawner":
        os.environ.update(_core.supervise(spawn_reason))
        _replace_process("worker")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()
    payload = _load_payload()
    seeder = Seeder()
    if role == "template":
        payloads.preload(payload)
        if spawn_reason := why_fork_is_unsafe():
            _replace_process("spawner", spawn_reason)
        _flush_output()
        # A collection would write to every object, and so copy every page, in every worker.
        gc.freeze()
        # Handlers that imports registered are about the template's things, which workers share.
        atexit._clear()
        os.environ.update(_core.supervise(""))
    os.close(_core.PAYLOAD_DESCRIPTOR)
    _work(payload, seeder)


def _replace_process(role: str, spawn_reason: str = "") -> NoReturn:
    command = payloads.launch_command(role, spawn_reason)
    os.execv(command[0], command)


def _load_payload() -> payloads.Payload:
    try:
        return payloads.load()
    except BaseException as error:
        sys.stderr.write(describe_exception(error)["traceback"])
        _flush_output()
        os._exit(1)


def _work(payload: payloads.Payload, seeder: Seeder) -> NoReturn:
    client = _core.TrialClient()

    def finish_and_exit(error: dict[str, object] | None) -> NoReturn:
        # Said first, so that a crash while exiting does not undo a finished trial.
        client.finish(error, stay=False)
        _exit()

    while (start := client.next_trial()) is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = start["gpus"]
        seeder.seed(start["seed"], bool(start["gpus"]))
        error = run_trial(client, payload, start, finish_and_exit)
        if error or not start["reuse"]:
            finish_and_exit(error)
        _flush_output()
        client.finish(None, stay=True)
    _exit()


def _exit() -> NoReturn:
    """Runs the trial's exit handlers, and skips the slow teardown of the interpreter."""
    atexit._run_exitfuncs()
    _flush_output()
    os._exit(0)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    _core.flush_c_streams()
