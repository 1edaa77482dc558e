"""Turns an error into one message and an exit code."""

import enum
import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

import typer

from waypost._ui.cli import terminal
from waypost._util import journal_damage
from waypost._util.errors import BusyError, DamagedError, TrialError, UsageError, WaypostError


class Exit(enum.IntEnum):
    FAILED = 1
    USAGE = 2
    NOTHING_YET = 3
    DAMAGED = 4
    BUSY = 5
    STORAGE = 6
    INTERRUPTED = 128 + signal.SIGINT
    CLOSED_PIPE = 128 + signal.SIGPIPE


class NothingYetError(WaypostError):
    """The request is valid, but the experiment has no such result or checkpoint so far."""


_CODES = {
    # TrialError comes first, since such an error is also an instance of the class that was raised.
    TrialError: Exit.FAILED,
    NothingYetError: Exit.NOTHING_YET,
    UsageError: Exit.USAGE,
    DamagedError: Exit.DAMAGED,
    BusyError: Exit.BUSY,
    OSError: Exit.STORAGE,
    WaypostError: Exit.FAILED,
}


def with_exit_codes(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            # Python would otherwise report the broken pipe again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(Exit.CLOSED_PIPE) from None
        except KeyboardInterrupt:
            raise typer.Exit(Exit.INTERRUPTED) from None
        except (WaypostError, OSError) as error:
            terminal.note(f"Error: {error}")
            code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
            raise typer.Exit(code) from None

    return guarded


def up_to_damage(command: Callable[..., None]) -> Callable[..., None]:
    """Have a reading command show what precedes damage to the journal, and still exit DAMAGED."""

    def tell(damage: str) -> None:
        terminal.note(f"Error: {damage} Until then, only what precedes the damage is shown.")

    @functools.wraps(command)
    def tolerant(**arguments: Any) -> None:
        with journal_damage.tolerated(tell) as met:
            try:
                command(**arguments)
            except (UsageError, NothingYetError) as error:
                # The trial or the checkpoint that was asked for may lie beyond the damage.
                raise (DamagedError(str(error)) if met else error) from None
        if met:
            raise typer.Exit(Exit.DAMAGED)

    return tolerant
