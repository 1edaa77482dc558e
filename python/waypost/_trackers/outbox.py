"""Holds the trials' results, and feeds them to the sender from a thread of its own."""

import dataclasses
import functools
import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from waypost._trackers.runs import Backend, Row, Update
from waypost._trackers.sender import Reply, Sender

_ROWS_PER_UPDATE = 500
_GATHER_SECONDS = 0.5
_LAST_TRIES = 2
_MAX_BACKOFF_SECONDS = 30
_LAST_BACKOFF_SECONDS = 1


@dataclass
class _Run:
    state: Update  # Without rows.
    # All are kept, pickled to save memory, since a run that is opened again starts from the first.
    rows: list[bytes] = field(default_factory=list)
    last_step: int = -1
    sent: int = 0
    version: int = 0
    last_tries: int = 0  # Those that have failed since the search ended.

    def receipt(self) -> str:
        return f"{len(self.rows)} {self.state.status}"


class Outbox:
    """No method but `flush` waits for the tracker.

    It also waits for a server to come back, unless that has been down for `patience` seconds.
    """

    def __init__(
        self, open_backend: Callable[[], Backend], variables: dict[str, str], patience: float
    ) -> None:
        self._patience = patience
        self._down_since: float | None = None
        self._new_sender = functools.partial(Sender, open_backend, variables)
        self._sender: Sender | None = None
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._runs: dict[str, _Run] = {}
        self._unsent: dict[str, _Run] = {}  # In the order of their turns.
        self._receipts: dict[str, str] = {}
        self._warnings: list[str] = []
        self._given_up: set[str] = set()
        self._is_flushing = self._is_closed = False
        self._asked_at: float | None = None
        self.failures = 0  # In a row.
        self.last_error: str | None = None

    def __contains__(self, key: str) -> bool:
        return key in self._runs

    def open_run(self, state: Update) -> None:
        with self._changed:
            run = self._runs.setdefault(state.key, _Run(state))
            run.state = dataclasses.replace(state, checkpoint=run.state.checkpoint)
            self._queue(run)

    def change(self, key: str, **changes: Any) -> None:
        with self._changed:
            run = self._runs[key]
            run.state = dataclasses.replace(run.state, **changes)
            self._queue(run)

    def add(self, key: str, row: Row) -> None:
        """A step that does not go up, as when a clone goes back, becomes the next one."""
        with self._changed:
            run = self._runs[key]
            run.last_step = max(row.step, run.last_step + 1)
            run.rows.append(pickle.dumps(row._replace(step=run.last_step)))
            self._queue(run)

    def start(self, receipts: dict[str, str]) -> None:
        """Begin to send, except the ended runs that an earlier search has `receipts` for."""
        if self._thread:
            return
        for key, run in self._runs.items():
            if receipts.get(key) == run.receipt():
                self._receipts[key] = run.receipt()
                del self._unsent[key]
        self._thread = threading.Thread(target=self._work, name="waypost-tracker", daemon=True)
        self._thread.start()

    def receipts(self) -> dict[str, str]:
        with self._changed:
            return dict(self._receipts)

    def take_warnings(self) -> list[str]:
        with self._changed:
            taken, self._warnings = self._warnings, []
        return taken

    def is_sending(self) -> bool:
        with self._changed:
            return bool(self._unsent)

    def seconds_unanswered(self) -> float:
        asked_at = self._asked_at
        return 0 if asked_at is None else time.monotonic() - asked_at

    def flush(self, seconds: float) -> int:
        """End the runs, give each its last tries, and return how many are still incomplete."""
        with self._changed:
            if not self._is_flushing:
                self._is_flushing = True
                for key, run in self._runs.items():
                    if run.state.status == "running":
                        self.change(key, status="stopped")
                self._changed.notify_all()
            self._changed.wait_for(lambda: not self._unsent, min(seconds, threading.TIMEOUT_MAX))
            return len(self._unsent) + len(self._given_up)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            if self._sender:
                self._sender.kill()
        if self._thread:
            self._thread.join()

    def _queue(self, run: _Run) -> None:
        run.version += 1
        self._receipts.pop(run.state.key, None)
        if not self._unsent:
            self._changed.notify_all()
        self._unsent.setdefault(run.state.key, run)

    def _work(self) -> None:
        try:
            while run := self._next_run():
                self._send(run)
        finally:
            self._drop_sender()

    def _next_run(self) -> _Run | None:
        with self._changed:
            if self.failures or not self._unsent:
                pause = min(_GATHER_SECONDS * 2 ** min(self.failures, 10), _MAX_BACKOFF_SECONDS)
                self._changed.wait_for(lambda: self._is_flushing or self._is_closed, pause)
            if self._is_flushing and self._may_come_back():
                self._changed.wait_for(lambda: self._is_closed, _LAST_BACKOFF_SECONDS)
            self._changed.wait_for(lambda: self._unsent or self._is_closed)
            return None if self._is_closed else next(iter(self._unsent.values()))

    def _may_come_back(self) -> bool:
        return self._down_since is not None and time.monotonic() - self._down_since < self._patience

    def _send(self, run: _Run) -> None:
        with self._changed:
            state, version, is_last_try = run.state, run.version, self._is_flushing
            rows = run.rows[run.sent : run.sent + _ROWS_PER_UPDATE]
            is_whole = run.sent + len(rows) == len(run.rows)
        if not is_whole:
            state = dataclasses.replace(state, status="running")
        reply = self._ask(state, rows, from_first_row=run.sent == 0)
        with self._changed:
            del self._unsent[state.key]
            self._warnings += reply.warnings
            self.failures = self.failures + 1 if reply.error else 0
            self.last_error = reply.error or self.last_error
            self._down_since = (self._down_since or time.monotonic()) if reply.is_outage else None
            is_written = not (reply.error or reply.needs_all_rows)
            run.sent = run.sent + len(rows) if is_written else 0
            run.last_tries += bool(reply.error and is_last_try and not self._may_come_back())
            if run.last_tries == _LAST_TRIES:
                self._given_up.add(state.key)
            elif not (is_written and is_whole and run.version == version):
                self._unsent[state.key] = run
            elif state.status != "running":
                self._receipts[state.key] = run.receipt()
            self._changed.notify_all()

    def _ask(self, state: Update, rows: list[bytes], *, from_first_row: bool) -> Reply:
        self._asked_at = time.monotonic()
        try:
            sender = self._sender or self._new_sender()
            with self._changed:
                self._sender = sender
                if self._is_closed:
                    sender.kill()
            return sender.send(state, rows, from_first_row=from_first_row)
        except Exception as error:
            self._drop_sender()
            return Reply(error=f"The process that sends the results has failed: {error!r}")
        finally:
            self._asked_at = None

    def _drop_sender(self) -> None:
        with self._changed:
            sender, self._sender = self._sender, None
        if sender:
            sender.close()
