"""Keeps a trial's own `mlflow.log_metric` and `log_metrics` from failing while a server is down.

MLflow's asynchronous logging would not do: it drops what fails, and its end waits without a limit.
"""

import contextlib
import functools
import inspect
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from waypost._trackers.mlflow_backend import METRICS_PER_BATCH, noticing_outages

# By default, MLflow tries a dead server for minutes.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
# The pause after a failed try, as a multiple of the time that the try has taken.
_PAUSE_FACTOR = 10
_FUNCTIONS = ("log_metric", "log_metrics")
# A call with any other argument, such as a model or a dataset, is left to MLflow.
_PLAIN_ARGUMENTS = {"key", "value", "metrics", "step", "timestamp"}


@contextlib.contextmanager
def impatient() -> Iterator[None]:
    added = {name: value for name, value in _IMPATIENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        with noticing_outages():
            yield
    finally:
        for name in added:
            os.environ.pop(name, None)


class HeldMetrics:
    """Replaces the two functions until `release`. What they cannot send goes with a later call."""

    def __init__(self, run_id: str, on_outage: Callable[[Exception], None]) -> None:
        import mlflow

        self._run_id, self._on_outage = run_id, on_outage
        self._client = mlflow.MlflowClient()
        self._lock = threading.RLock()
        self._batches: deque[list[Any]] = deque()
        self._next_try = 0.0
        self._originals = {name: getattr(mlflow, name) for name in _FUNCTIONS}
        for name, function in self._originals.items():
            setattr(mlflow, name, self._guarded(function))

    def release(self) -> list[list[Any]]:
        """Make a last try, and return the batches that the server still lacks."""
        import mlflow

        for name, function in self._originals.items():
            setattr(mlflow, name, function)
        with self._lock, contextlib.suppress(Exception), impatient():
            self._send_held()
        return list(self._batches)

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import mlflow

        signature = inspect.signature(function)

        @functools.wraps(function)
        def log(*arguments: Any, **keywords: Any) -> Any:
            given = signature.bind(*arguments, **keywords).arguments
            run = mlflow.active_run()
            if not (run and run.info.run_id == self._run_id and given.keys() <= _PLAIN_ARGUMENTS):
                return function(*arguments, **keywords)
            # If only the reply is lost, the repeat has the same time, and MLflow keeps one entry.
            given["timestamp"] = given.get("timestamp") or int(time.time() * 1000)
            with self._lock:
                if (began := time.monotonic()) >= self._next_try:
                    try:
                        with impatient():
                            self._send_held()
                            return function(**given)
                    except ConnectionError as error:
                        now = time.monotonic()
                        self._next_try = now + _PAUSE_FACTOR * (now - began)
                        self._on_outage(error)
                self._hold(given)
            return None

        return log

    def _hold(self, given: dict[str, Any]) -> None:
        from mlflow.entities import Metric

        values = given["metrics"] if "metrics" in given else {given["key"]: given["value"]}
        for key, value in values.items():
            if not self._batches or len(self._batches[-1]) == METRICS_PER_BATCH:
                self._batches.append([])
            step = int(given.get("step") or 0)
            self._batches[-1].append(Metric(key, float(value), given["timestamp"], step))

    def _send_held(self) -> None:
        while self._batches:
            self._client.log_batch(self._run_id, metrics=self._batches[0], synchronous=True)
            self._batches.popleft()
