"""Runs one attempt of a command, and turns its program's output and messages into reports."""

import contextlib
import glob
import os
import re
import shutil
import signal
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._space.codec import unbound
from waypost._util import metric_values, user_warnings
from waypost._util.errors import ProgramError, UsageError
from waypost._worker import command_arguments, command_wandb
from waypost._worker import session as sessions
from waypost._worker.command_check import problems_of
from waypost._worker.command_files import MetricFiles
from waypost._worker.command_metrics import Steps
from waypost._worker.program import Program, Stream

if TYPE_CHECKING:
    from waypost._worker.command import Command

_TERMINATE_SECONDS = 2
_EXIT_SECONDS = 10
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)


class CommandRun:
    def __init__(self, command: "Command", session: sessions.Session) -> None:
        self._command = command
        self._session = session
        self._uses_protocol = False
        self._has_reported = False
        self._steps = Steps(command.metrics, command.metrics_pattern, self._report)
        self._files: MetricFiles | None = None
        self._config = command_arguments.with_whole_numbers(session.start["config"], command.floats)
        self._trial = {"trial_dir": session.start["directory"], "trial_id": session.start["trial"]}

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
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_staging)
            arguments, further = self._prepare()
            environment = {os.fsencode(k): os.fsencode(v) for k, v in (variables | further).items()}
            program = Program(arguments, os.environb | environment)
            stack.callback(program.end)
            try:
                self._follow(program)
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

    def _prepare(self) -> tuple[list[str], dict[str, str]]:
        """The arguments, and further environment variables."""
        command, directory = self._command, self._trial["trial_dir"]
        if pattern := self._metrics_glob():
            self._files = MetricFiles(pattern, directory, self._steps)
        if command.wandb is None:
            return command_arguments.arguments_for(command.arguments, self._config, self._trial), {}
        os.makedirs(directory, exist_ok=True)
        return (
            command_wandb.arguments_for(command.arguments, self._config, directory),
            command.wandb | command_wandb.variables_for(self._config, directory),
        )

    def _metrics_glob(self) -> str | None:
        command = self._command

        def escaped(found: re.Match[str]) -> str:
            return glob.escape(command_arguments.filled(found[0], self._config, self._trial))

        if command.metrics_file:
            return command_arguments.PLACEHOLDER.sub(escaped, command.metrics_file)
        if command.wandb is None or command.metrics_pattern:
            return None
        return os.path.join(glob.escape(self._trial["trial_dir"]), command_wandb.METRICS_FILE)

    def _follow(self, program: Program) -> None:
        files, steps = self._files, self._steps
        for stream, line in program.lines():
            if stream is Stream.MESSAGES:
                steps.flush()
                self._on_message(program, line)
            elif self._uses_protocol:
                continue
            elif stream is None:
                if files:
                    files.read()
                if not (files and files.exist):
                    steps.flush_if_due()
            elif not self._reads_only_files():
                steps.add_line(line, is_stderr=stream is Stream.STDERR)
        if not self._uses_protocol:
            if files:
                files.read(is_last=True)
            steps.finish()

    def _reads_only_files(self) -> bool:
        """A W&B sweep's program may print its metrics, unless it has called `wandb.init`."""
        if self._files is None or self._command.metrics_file:
            return self._files is not None
        return self._files.exist or os.path.exists(
            os.path.join(self._trial["trial_dir"], command_wandb.METRICS_FILE)
        )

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

    def _report(self, metrics: dict[str, Any], checkpoint: Checkpoint | None = None) -> None:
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
            raise UsageError(
                f"{name} ended without a result. {self._expectation()}{self._steps.advice()}"
            )

    def _expectation(self) -> str:
        command = self._command
        names = " and ".join(map(repr, command.metrics))
        if command.metrics_file:
            path = command_arguments.filled(command.metrics_file, self._config, self._trial)
            if self._files and self._files.exist:
                return f"It wrote no {names} to {path}."
            return f"It wrote no metrics file at {path}. Give it that place in its arguments."
        if command.metrics_pattern:
            return f"metrics_pattern found no number for {names} in its output."
        if self._reads_only_files():
            return f"Have it give {names} to wandb.log."
        example = " ".join(f"{metric}=0.3" for metric in command.metrics)
        return f"Have it print a line such as {example}, or a JSON object, on its standard output."

    def _remove_staging(self) -> None:
        try:
            os.rmdir(self._staging)
        except OSError:
            shutil.rmtree(self._staging, ignore_errors=True)
