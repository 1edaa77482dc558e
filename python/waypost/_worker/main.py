"""The entry point of a template process, and of the workers that it starts."""

import _socket
import copy
import faulthandler
import gc
import os
import resource
import sys
import time
from typing import Any, NoReturn, cast

from waypost import _core
from waypost._script import import_watch, rank_variables, relaunch
from waypost._util import user_warnings
from waypost._util.errors import ProgramError
from waypost._util.trial_error import describe_exception
from waypost._worker import (
    failures,
    inherited_exit,
    open_files,
    spawned_children,
    trial_end,
    warm_up,
)
from waypost._worker import payload as payloads
from waypost._worker.class_session import clean_up_kept
from waypost._worker.command import Command
from waypost._worker.exiting import exit_worker, flush_output, release_gpu_memory
from waypost._worker.fork_safety import (
    files_open_for_reading,
    unshare_positions,
    why_fork_is_unsafe,
)
from waypost._worker.seeding import Seeder
from waypost._worker.tracker_paths import share_relative_stores
from waypost._worker.trial import run_trial

# A template has no trial to warn through, so its warnings wait here for the workers.
_waiting_warnings: list[tuple[str, str, str]] = []


def main(role: str, argument: str) -> NoReturn:
    """Run as a "template", a "bare template", a "spawner" or a "worker".

    A template loads the trainable and forks workers; `argument` is the user's limit on open files.
    If a fork would be unsafe, it replaces itself with a spawner, which starts each worker as a new
    interpreter; `argument` is the reason. If an import read a rank's variables, it replaces itself
    with a bare template, which leaves the loading to its workers; `argument` lists the libraries to
    import for them.
    """
    _core.die_with_parent()
    if role == "template":
        # The agent has raised its own limit, and select() fails on a descriptor above 1,023.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(int(argument), hard), hard))
    if role == "spawner":
        os.environ.update(_core.supervise(argument))
        _replace_process("worker")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()
    began = time.time()
    os.set_inheritable(_core.PAYLOAD_DESCRIPTOR, False)
    import_watch.listen(None)
    index = payloads.load_index()
    spawned_children.prepare(_core.PAYLOAD_DESCRIPTOR)
    relaunch.forbid(index.script.argv, index.script.file)
    if index.chdir:
        share_relative_stores()
    if role == "worker":
        payload, seeder = _load_payload(index), Seeder()
    else:
        if role == "template":
            payload, seeder = _load_for_forks(index), Seeder()
        else:
            _core.with_huge_pages(lambda: payloads.preload(argument.split()))
            seeder = Seeder()
            payload = cast(payloads.Payload, _LatePayload(index, seeder))
        _fork_workers(seeder, began)
    _run_trials(_core.TrialClient(_core.CHANNEL_DESCRIPTOR), payload, seeder)
    exit_worker()


def _load_for_forks(index: payloads.Index) -> payloads.Payload:
    with rank_variables.watching_imports(index.has_ranks) as readers:
        payload: payloads.Payload = _core.with_huge_pages(lambda: _load_payload(index))
    _core.with_huge_pages(lambda: payloads.preload(payload.imports))
    if readers:
        from waypost._worker.function_code import SAFE_TO_PRELOAD

        libraries = sorted(SAFE_TO_PRELOAD & sys.modules.keys())
        libraries += rank_variables.modules_to_preload(readers)
        _replace_process("bare template", " ".join(libraries))
    return payload


def _fork_workers(seeder: Seeder, began: float) -> None:
    """Serve as the template. Only the workers return."""
    warm_up.save_and_restore()
    if spawn_reason := why_fork_is_unsafe() or open_files.adopt_those_of_imports():
        _replace_process("spawner", spawn_reason)
    _warm_up(seeder)
    flush_output()
    inherited_exit.prepare(began)
    # A collection would write to every object, and so copy every page, in every worker.
    gc.freeze()
    shared_files = files_open_for_reading()
    _core.supervise("")
    unshare_positions(shared_files)


class _LatePayload:
    """Loads the payload at its first use, which comes after the rank's variables are set."""

    def __init__(self, index: payloads.Index, seeder: Seeder) -> None:
        self.chdir, self.has_ranks = index.chdir, index.has_ranks
        self.start: dict[str, Any] = {}
        self._index, self._seeder, self._directory = index, seeder, os.getcwd()

    def __getattr__(self, name: str) -> Any:
        trial_directory = os.getcwd()
        os.chdir(self._directory)
        try:
            vars(self).update(vars(payloads.load(self._index, _warn)))
        finally:
            os.chdir(trial_directory)
        # The imports may have drawn numbers, or set a seed.
        self._seeder.seed(self.start["seed"], bool(self.start["gpus"]))
        return object.__getattribute__(self, name)


def _warn(kind: str, message: str, subject: str) -> None:
    if user_warnings.client:
        user_warnings.warn(kind, message, subject)
    else:
        _waiting_warnings.append((kind, message, subject))


def _replace_process(role: str, argument: str = "") -> NoReturn:
    inherited_exit.remove_temporary_directories()
    os.set_inheritable(_core.PAYLOAD_DESCRIPTOR, True)
    command = payloads.launch_command(role, argument)
    os.execv(command[0], command)


def _load_payload(index: payloads.Index) -> payloads.Payload:
    try:
        return payloads.load(index, _warn)
    except BaseException as error:
        sys.stderr.write(describe_exception(error)["traceback"])
        flush_output()
        os._exit(1)


def _warm_up(seeder: Seeder) -> None:
    """Run a few empty trials, with canned messages in place of the agent.

    The interpreter writes to code objects and caches the first few times that it uses them. Doing
    that once in the template saves every worker from copying those pages.
    """
    start = (
        '{"op":"start","config":{"x":0.5},"seed":1,"threads":1,"gpus":"","experiment":"/",'
        '"directory":"/","checkpoint":null,"reuse":true}\n'
    )
    agent, worker = _socket.socketpair()
    agent.sendall(start.encode() * 12)
    agent.shutdown(_socket.SHUT_WR)
    empty = payloads.Payload(copy.copy, space=None, imports=[], chdir=False)
    _run_trials(_core.TrialClient(worker.detach()), empty, seeder)
    agent.close()


def _run_trials(client: _core.TrialClient, payload: payloads.Payload, seeder: Seeder) -> None:
    def finish_and_exit(error: dict[str, Any] | None, *, returned: bool = False) -> NoReturn:
        trial_end.run(failed=error is not None)  # A stopped trial may exit without unwinding.
        error = error and failures.with_cause(error, client)
        # The agent is told first, so that a crash while exiting does not undo a finished trial.
        client.finish(error, returned=returned, stay=False)
        if error:
            flush_output()
            failures.wait_for_signal(error)
        exit_worker()

    while (start := client.next_trial()) is not None:
        if start["op"] == "exit":
            clean_up_kept(start["seconds"])
            return
        os.environ.update(start.get("gpu_variables", {}))
        seeder.seed(start["seed"], bool(start["gpus"]))
        if _waiting_warnings or payload.has_ranks:
            _introduce(client, payload, start)
        error, returned = failures.outcome_of(run_trial, client, payload, start, finish_and_exit)
        if returned and client.is_signalled and isinstance(payload.function, Command):
            # A program that handles the signal may exit with 0 long before its work is done.
            error = describe_exception(ProgramError("The program ended after a signal."))
            returned = False
        if error or not start["reuse"]:
            finish_and_exit(error, returned=returned)
        flush_output()
        open_files.flush_those_of_imports()
        release_gpu_memory()
        client.finish(None, returned=returned, stay=True)


def _introduce(client: _core.TrialClient, payload: object, start: dict[str, Any]) -> None:
    if "trial" not in start:
        return  # This is the warm-up.
    if isinstance(payload, _LatePayload):
        payload.start = start
    user_warnings.client = client
    while _waiting_warnings:
        user_warnings.warn(*_waiting_warnings.pop(0))
