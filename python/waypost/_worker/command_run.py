"""Runs one attempt of a command, and turns its program's output and messages into reports."""

import contextlib
import os
import shutil
import signal
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._space.codec import unbound
from waypost._util import metric_values, user_warnings
from waypost._util.errors import ProgramError, UsageError
from waypost._worker import session as sessions
from waypost._worker.command_check import problems_of
from waypost._worker.program import Program

if TYPE_CHECKING:
    from waypost._worker.command import Command

_TERMINATE_SECONDS = 2
_EXIT_SECONDS = 10
_MAX_NAMED = 10
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)


class CommandRun:
    def __init__(self, command: "Command", session: sessions.Session) -> None:
        self._command = command
        self._session = session
        self._uses_protocol = False
        self._has_reported = False
        self._ignored_names: list[str] = []  # From the last line that lacked a needed metric.

    def run(self) -> None:
        start, checkpoint = self._session.start, self._session.checkpoint
        self._restore = checkpoint.path if checkpoint else None
        self._staging = self._session.new_staging_directory()
        variables = {
            "WAYPOST_TRIAL_ID": start["trial"],
            "WAYPOST_TRIAL_DIR": start["directory"],
            "WAYPOST_SEED": str(start["seed"]),
            "WAYPOST_RESTORE_DIR": self._restore or "",
            "WAYPOST_STAGING_DIR": self._staging,
            "TERM": "dumb",
            # On a terminal, `git log` and the like would start a pager, which prompts.
            "PAGER": "cat",
            "GIT_PAGER": "cat",
        }
        self._check_placeholders(unbound(start["config"]))
        environment = {os.fsencode(k): os.fsencode(v) for k, v in variables.items()}
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_staging)
            arguments = _core.fill_placeholders(self._command.arguments, start["config"])
            program = Program(arguments, os.environb | environment)
            stack.callback(program.end)
            try:
                for is_message, line in program.lines():
                    if is_message:
                        self._on_message(program, line)
                    else:
                        self._on_output(line)
            except sessions.StopTrial:
                self._stop(program)
                raise
        self._check_outcome(program.status or 0)

    def _check_placeholders(self, config: dict[str, Any]) -> None:
        command = self._command
        if command.constants is not None:
            suggested = metric_values.flatten(
                {key: config[key] for key in config if key not in command.constants}
            )
            problems = problems_of(command.arguments, command.cwd, config, suggested=suggested)
            for subject, message in problems:
                user_warnings.warn("command", message, subject)

    def _on_output(self, line: bytes) -> None:
        if self._uses_protocol:
            return
        # A stray byte of another encoding should not cost the rest of the line.
        if not (metrics := _core.metrics_in_line(line.decode(errors="replace").encode())):
            return
        if all(
            metric_values.find(metrics, name) is not metric_values.ABSENT
            for name in self._command.metrics
        ):
            self._report(metrics, None)
        else:
            self._ignored_names = list(metrics)[:_MAX_NAMED]

    def _on_message(self, program: Program, line: bytes) -> None:
        self._uses_protocol = True
        try:
            message = _core.parse_json(line)
        except UsageError as error:
            raise UsageError(
                f"The program's message {line[:200]!r} is not valid JSON. {error}"
            ) from None
        op = message.get("op") if isinstance(message, dict) else None
        if op == "ready" and message.get("protocol") == _core.PROTOCOL_VERSION:
            identity = {
                key: self._session.start[key] for key in ("trial", "name", "config", "seed")
            }
            directories = {"checkpoint": self._restore, "staging": self._staging}
            program.send({"op": "start", **identity, **directories})
        elif op == "report" and isinstance(message.get("metrics"), dict):
            saved = Checkpoint.from_directory(self._staging) if message.get("checkpoint") else None
            self._report(message["metrics"], saved)
            if saved:
                os.mkdir(self._staging)
            program.send({"op": "continue"})
        else:
            raise UsageError(
                f'The program sent {line[:200]!r}. Expected {{"op": "ready", "protocol": '
                f'{_core.PROTOCOL_VERSION}}} or {{"op": "report", "metrics": {{...}}}}.'
            )

    def _report(self, metrics: dict[str, Any], checkpoint: Checkpoint | None) -> None:
        self._has_reported = True
        self._session.report(metrics, checkpoint)

    def _stop(self, program: Program) -> None:
        if self._uses_protocol:
            program.send({"op": "stop"})
            program.wait_for_exit(_EXIT_SECONDS)
        else:
            program.terminate()
            program.wait_for_exit(_TERMINATE_SECONDS)

    def _check_outcome(self, status: int) -> None:
        name = self._command.arguments[0]
        if status != 0:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
            error = ProgramError(f"{name} {how}. Its output is in the trial's logs.")
            error.interrupted = -status in _ENDING_SIGNALS
            raise error
        if self._command.metrics and not (self._has_reported or self._restore):
            example = " ".join(f"{metric}=0.3" for metric in self._command.metrics)
            seen = ", ".join(f"{each!r:.80}" for each in self._ignored_names)
            raise UsageError(
                f"{name} ended without a result. Have it print a line such as {example}, or a "
                "JSON object, on its standard output; standard error is only logged."
                + f" Its last line with values had: {seen}."
                * bool(seen)
            )

    def _remove_staging(self) -> None:
        try:
            os.rmdir(self._staging)
        except OSError:
            shutil.rmtree(self._staging, ignore_errors=True)
