"""A trainable that is another program. docs/any-language.md has what passes between the two."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from waypost._errors import UsageError, WaypostError
from waypost._worker import session as sessions


class ProgramError(WaypostError):
    """The program exited with an error."""

    interrupted = False  # From outside, through no fault of its own.


@dataclass
class Command:
    arguments: list[str]
    cwd: str
    # A line of output counts only if it has these, which keeps banners out.
    metrics: list[str] = field(default_factory=list)

    @property
    def __name__(self) -> str:
        return os.path.basename(self.arguments[0])

    def _waypost_code(self) -> list[str]:
        return self.arguments

    def _waypost_for_search(self, settings: dict[str, Any]) -> tuple["Command", dict[str, Any]]:
        """Itself and the search's settings, as each needs the other to be."""
        named = (settings["metric"], settings["scheduler"].get("metric"))
        metrics = [*filter(None, named), *settings.get("searcher_metrics", ())]
        # The program is a fresh process anyway, so the worker that runs it need not be.
        settings = {**settings, "reuse_actors": True, "command": True}
        return replace(self, metrics=list(dict.fromkeys(metrics))), settings

    def __call__(self, config: dict[str, Any]) -> None:
        if sessions.current is None:
            raise UsageError("A command runs only in a search. To try it alone, use your shell.")
        # Here, since that module imports this one, and only a worker needs it.
        from waypost._worker.command_run import CommandRun

        os.chdir(self.cwd)
        CommandRun(self, sessions.current).run()
