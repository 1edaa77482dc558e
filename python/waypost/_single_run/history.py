"""What a manager's run writes to its directory besides checkpoints: its start, reports and end."""

import contextlib
import os
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._single_run.labels import OpenEngine, checkpoint_at, cursor_in
from waypost._single_run.ranks import Ranks
from waypost._util import gpus
from waypost._util.errors import BusyError, UsageError, WaypostError

_MAX_DETAIL = 1000


class History:
    """Rank 0 owns the directory, and only it records anything."""

    def __init__(self, engine: OpenEngine, ranks: Ranks) -> None:
        self._engine, self._ranks = engine, ranks
        self._lease: _core.Lease | None = None
        self.has_ended = False

    def begin(
        self, path: str, shown_path: str
    ) -> tuple[Checkpoint | None, dict[str, Any], str | None]:
        """Returns the checkpoint to resume from, its cursor, and the score's name."""
        if len(paths := set(self._ranks.gather(shown_path))) > 1:
            raise UsageError(
                f"The ranks' managers have different directories: {', '.join(sorted(paths)[:2])}. "
                "Give every rank the same one."
            )
        name, fields, score = self._ranks.from_first(self._take_over)
        checkpoint = checkpoint_at(os.path.join(path, name), fields, self._lease) if name else None
        return checkpoint, cursor_in(fields), score

    def _take_over(self) -> tuple[str, dict[str, Any], str | None]:
        with self._engine() as engine:
            if not engine.persists():
                raise UsageError(
                    "With num_to_keep=0 a manager writes nothing, so a run could not resume. Set "
                    "keep_last, or a num_to_keep of 1 or more."
                )
            try:
                engine.claim()
            except BusyError as error:
                if self._ranks.count > 1 or os.environ.get("WORLD_SIZE", "1") == "1":
                    raise
                raise BusyError(
                    f"{error} If that is another rank of this job, call "
                    "torch.distributed.init_process_group before the manager's track."
                ) from None
            path, fields, self._lease = engine.choose_newest() or ("", {}, None)
            cursor = cursor_in(fields)
            number = cursor.get("reports") if path else 0
            engine.begin_history(cursor.get("steps", 0), number, self._ranks.count)
            return os.path.basename(path), fields, engine.score_attribute()

    def begin_loop(self, count: int | None, *, is_new: bool) -> None:
        if self._ranks.is_first:
            with self._engine() as engine:
                engine.begin_loop(count, is_new=is_new)

    def report(self, step: int, label: _core.Label, *, is_after_loop: bool) -> None:
        """Only rank 0 may call this."""
        with self._engine() as engine:
            engine.report(step, label, is_after_loop=is_after_loop)

    def next_report_number(self) -> int:
        """Only rank 0 may call this."""
        with self._engine() as engine:
            return engine.next_report_number()

    def end(self, end: _core.RunEnd, steps: int, detail: str = "") -> None:
        """Wait for the collectives and the writes, and record how the training ended."""
        with self._engine() as engine:
            try:
                _finish_collectives(has_failed=end == _core.RunEnd.FAILED)
                engine.wait()
            except (WaypostError, TimeoutError) as error:
                self._record_end(_core.RunEnd.FAILED, steps, str(error))
                raise
        self._record_end(end, steps, detail)

    def abandon(self) -> None:
        """Record no end, if there is none yet."""
        self.has_ended = True

    def _record_end(self, end: _core.RunEnd, steps: int, detail: str) -> None:
        self.has_ended = True
        if self._ranks.is_first:
            with self._engine() as engine:
                engine.end_history(steps, end, detail[:_MAX_DETAIL])


def _finish_collectives(*, has_failed: bool) -> None:
    # The failure may have been the GPU's or a peer's, and its own error says more.
    with contextlib.suppress(Exception) if has_failed else contextlib.nullcontext():
        gpus.finish_collectives()
