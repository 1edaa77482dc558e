"""Hands a search to the engine, and shows its progress until it ends."""

import contextlib
import dataclasses
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from waypost import _buckets, _core
from waypost._display import open_display
from waypost._display.base import Display
from waypost._display.summary import print_summary
from waypost._driver.configs import ResumeConfig
from waypost._driver.executor_spec import ExecutorSpec
from waypost._driver.hooks import Hook, Hooks
from waypost._driver.interrupts import Interrupts, die_unless_interactive
from waypost._driver.plan import Plan
from waypost._driver.settings import engine_settings, named_metrics
from waypost._driver.waiting_note import WaitingNote
from waypost._policies.schedulers.replay import write_policies
from waypost._results.result_grid import ResultGrid
from waypost._script import relaunch
from waypost._space.codec import tags_in
from waypost._trackers.config_sections import refuse_credentials
from waypost._util import output, random_state
from waypost._util.errors import UsageError, WaypostError
from waypost._util.log import logger
from waypost._worker import function_code, payload
from waypost._worker.default_max_t import chosen_iteration_limit, default_iteration_limit
from waypost._worker.older_api import takes_checkpoint_dir
from waypost._worker.resources import PlacementGroupFactory

_REFRESH_SECONDS = 0.1
_URGENT_SECONDS = 0.5

# Each search that runs in this process has its path and its thread here.
_running: list[tuple[str, int]] = []


def is_running_on_this_thread(path: str) -> bool:
    return (os.path.realpath(path), threading.get_ident()) in _running


def run_search(plan: Plan) -> ResultGrid:
    if payload.is_loading:
        raise UsageError(
            "Importing the trainable's module starts a search. "
            "Put that call under `if __name__ == '__main__':`."
        )
    relaunch.check_search()
    refuse_credentials(plan.space)
    with (
        contextlib.ExitStack() as after_last_sync,
        _with_syncer(plan) as plan,
        contextlib.ExitStack() as until_the_end,
    ):
        try:
            return _run(plan, until_the_end, after_last_sync)
        except (RuntimeError, OSError, MemoryError) as error:
            if not isinstance(error, WaypostError) and (
                advice := _core.limit_advice(cause := f"{type(error).__name__}: {error}")
            ):
                raise WaypostError(f"The search cannot go on. {cause}. {advice}") from error
            raise


@contextlib.contextmanager
def _with_syncer(plan: Plan) -> Iterator[Plan]:
    if plan.code.syncer is None:
        yield plan
        return
    from waypost._driver.syncing.callback import mirrored

    with mirrored(plan.code.syncer, plan.path, resume=plan.resume) as callback:
        yield dataclasses.replace(plan, own_callbacks=[callback])


def _run(
    plan: Plan, until_the_end: contextlib.ExitStack, after_last_sync: contextlib.ExitStack
) -> ResultGrid:
    began = time.monotonic()
    verbose, interrupts = plan.settings["verbose"], Interrupts()
    shown = {**plan.settings, "verbose": 0 if plan.code.progress_reporter else verbose}
    executor = ExecutorSpec(plan.executor)
    with (
        open_display(_buckets.shown_path(plan.path), shown) as display,
        _noted_as_running(plan.path),
        contextlib.closing(executor),
    ):
        with contextlib.closing(Hooks(plan, display.warn_once)) as hooks:
            until_the_end.callback(lambda: hooks.host.close() if hooks.host else None)
            by_name = {name: interrupts.allowed_in(hook) for name, hook in hooks.by_name().items()}
            running = _open(plan, executor, by_name, display.warn_once, until_the_end)
        # The user's code has been pickled by now, with the streams that it refers to.
        until_the_end.enter_context(output.all_unblocked())
        interrupts.on_first = running.drain
        with interrupts:
            running.start()
            with display.drawing(), contextlib.closing(WaitingNote(plan.path)) as note:
                _follow(running, executor, display, note, interrupts, _how_to_continue(plan))
                display.update(progress := running.progress())
    if interrupts.is_urgent():
        interrupts.take_effect()
    results = None
    try:
        results = running.outcome()
    finally:
        if hooks.host:
            hooks.host.finish(succeeded=results is not None, is_hurried=bool(interrupts.received))
    if interrupts.received:
        if interrupts.received[0] == signal.SIGUSR1:
            # Slurm kills a job that is requeued.
            after_last_sync.callback(executor.after_running_out_of_time, progress["has_advanced"])
        interrupts.take_effect()
    if plan.settings["scheduler"].get("log_config"):
        write_policies(results, plan.path)
    for notice in _core.upload_experiment_files(plan.path):
        logger.warning("%s", notice)
    if verbose:
        print_summary(results, _buckets.shown_path(plan.path), time.monotonic() - began, sys.stdout)
    return ResultGrid(results, plan.path, plan.space)


@contextlib.contextmanager
def _noted_as_running(path: str) -> Iterator[None]:
    _running.append(entry := (os.path.realpath(path), threading.get_ident()))
    try:
        yield
    finally:
        _running.remove(entry)


def _follow(
    running: _core.Running,
    executor: ExecutorSpec,
    display: Display,
    note: WaitingNote,
    interrupts: Interrupts,
    hint: str,
) -> None:
    """Show the progress and pass on signals until the engine has ended."""
    try:
        while not running.wait(_REFRESH_SECONDS):
            display.update(progress := running.progress())
            note.update(progress["waiting"])
            if executor.is_out_of_time and not interrupts.received:
                interrupts.note(signal.SIGUSR1)
            if interrupts.is_urgent():
                running.halt()
                if not running.wait(_URGENT_SECONDS):
                    die_unless_interactive()
            elif interrupts.received:
                display.warn_once(f"Saving the trials; a further Ctrl-C exits at once. {hint}")
    except BaseException:
        running.halt()
        display.warn_once(f"Stopping. {hint}")
        while not running.wait(_REFRESH_SECONDS):
            pass
        raise


def _how_to_continue(plan: Plan) -> str:
    if plan.resume:
        return "Run this again to continue."
    return f"To continue: Tuner.restore({_buckets.shown_path(plan.path)!r}, trainable).fit()"


def _open(
    plan: Plan,
    executor: ExecutorSpec,
    hooks: dict[str, Hook],
    on_wait: Callable[[str], None],
    until_the_end: contextlib.ExitStack,
) -> _core.Running:
    resources = plan.resources
    settings = engine_settings(
        plan.settings,
        trainable=plan.function,
        resources=resources,
        has_initial_checkpoint=plan.initial_checkpoint is not None,
    )
    has_objects = tags_in(settings["space"]) & {"$object", "$computed"}
    for_workers = payload.Payload(
        function=plan.function,
        space=plan.space if has_objects else {},
        imports=function_code.imports_to_preload(plan.function),
        chdir=settings["chdir"],
        takes_checkpoint_dir=takes_checkpoint_dir(plan.function),
        exit_deadline_s=settings["exit_deadline_s"],
        starts_from_checkpoint=bool(settings.get("restore")),
        bundles=resources if isinstance(resources, PlacementGroupFactory) else None,
        has_ranks=bool(settings.get("workers")),
        rank_timeout_s=(workers["timeout_s"] or 0) if (workers := settings.get("workers")) else 0,
        default_iteration_limit=default_iteration_limit(settings),
        chosen_iteration_limit=chosen_iteration_limit(settings),
        metrics=tuple(named_metrics(settings)),
    )
    files_are_off = os.environ.get("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS") == "1"
    with payload.stored(for_workers) as descriptor:
        options = {
            "path": plan.path,
            "cache_bytes": _buckets.cache_bytes(),
            "settings": settings,
            "resume": plan.resume,
            **(plan.choices or ResumeConfig()._choices()),
            "location": shlex.quote(_buckets.shown_path(plan.path)),
            "fresh_seed": random_state.seed_from_numpy() if settings["seed"] is None else None,
            "result_files": not files_are_off or bool(settings.get("wants_result_files")),
            **executor.open(descriptor),
        }
        running = _core.Running(options, hooks, on_wait)
        # A traceback that a notebook keeps would otherwise keep the experiment locked.
        until_the_end.callback(running.close)
        executor.start(plan.path, dict(settings), descriptor)
        return running
