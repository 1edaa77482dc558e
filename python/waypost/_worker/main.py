"""The entry point of a template process, and of the workers that it starts."""

import _socket
import atexit
import copy
import faulthandler
import gc
import os
import sys
from typing import NoReturn

from waypost import _core
from waypost._util.trial_error import describe_exception
from waypost._worker import payload as payloads
from waypost._worker.class_session import clean_up_kept
from waypost._worker.exiting import exit_worker, flush_output, release_gpu_memory
from waypost._worker.fork_safety import (
    files_open_for_reading,
    unshare_positions,
    why_fork_is_unsafe,
)
from waypost._worker.seeding import Seeder
from waypost._worker.trial import run_trial


def main(role: str, spawn_reason: str) -> NoReturn:
    """Run as a "template", a "spawner" or a "worker".

    A template loads the trainable and forks workers. If a fork would be unsafe, it replaces itself
    with a spawner, which starts each worker as a new interpreter.
    """
    _core.die_with_parent()
    if role == "spawner":
        os.environ.update(_core.supervise(spawn_reason))
        _replace_process("worker")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()
    payload = _core.with_huge_pages(_load_payload) if role == "template" else _load_payload()
    seeder = Seeder()
    if role == "template":
        _core.with_huge_pages(lambda: payloads.preload(payload))
        if spawn_reason := why_fork_is_unsafe():
            _replace_process("spawner", spawn_reason)
        _warm_up(seeder)
        # A collection would write to every object, and so copy every page, in every worker.
        gc.freeze()
        # Exit handlers from imports clean up the template's resources, so no worker may run them.
        atexit._clear()
        shared_files = files_open_for_reading()
        _core.supervise("")
        unshare_positions(shared_files)
    os.close(_core.PAYLOAD_DESCRIPTOR)
    _run_trials(_core.TrialClient(_core.CHANNEL_DESCRIPTOR), payload, seeder)
    exit_worker()


def _replace_process(role: str, spawn_reason: str = "") -> NoReturn:
    command = payloads.launch_command(role, spawn_reason)
    os.execv(command[0], command)


def _load_payload() -> payloads.Payload:
    try:
        return payloads.load()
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
    def finish_and_exit(error: dict[str, object] | None, *, returned: bool = False) -> NoReturn:
        # The agent is told first, so that a crash while exiting does not undo a finished trial.
        client.finish(error, returned=returned, stay=False)
        exit_worker()

    while (start := client.next_trial()) is not None:
        if start["op"] == "exit":
            clean_up_kept(start["seconds"])
            return
        os.environ["CUDA_VISIBLE_DEVICES"] = start["gpus"]
        seeder.seed(start["seed"], bool(start["gpus"]))
        error, returned = run_trial(client, payload, start, finish_and_exit)
        if error or not start["reuse"]:
            finish_and_exit(error, returned=returned)
        flush_output()
        release_gpu_memory()
        client.finish(None, returned=returned, stay=True)
