"""Writes runs to MLflow, whose own records say which steps it has already."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost._trackers.runs import Row, Update
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten
from waypost._worker.tracker_paths import locked_if_local

KEY_TAG = "waypost.run"
STATUSES = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
# Every row ends with this metric, so its history tells which rows have arrived whole.
_MARKER = "training_iteration"
# MLflow's limits.
METRICS_PER_BATCH, _PARAMS_PER_BATCH, _MAX_NAME, _MAX_VALUE = 1000, 100, 250, 6000


@contextlib.contextmanager
def noticing_outages() -> Iterator[None]:
    """Raises ConnectionError for a server that is down or overloaded, as against a refusal."""
    import mlflow

    try:
        yield
    except mlflow.MlflowException as error:
        status = error.get_http_status_code()
        is_remote = mlflow.get_tracking_uri().startswith(("http", "databricks"))
        if is_remote and (status >= 500 or status == 429):
            raise ConnectionError(str(error)) from None
        raise


def experiment_named(
    client: Any, name: str, *, create: bool = True, artifact_location: str | None = None
) -> str:
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(name):
        return str(found.experiment_id)
    if not create:
        raise UsageError(
            f"MLflow has no experiment {name!r}. Create it, or pass "
            "create_experiment_if_not_exists=True."
        )
    try:
        return str(client.create_experiment(name, artifact_location))
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return str(client.get_experiment_by_name(name).experiment_id)


def find_or_create_run(
    client: Any, experiment_id: str, key: str, name: str | None, tags: Mapping[str, Any]
) -> Any:
    found = client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{key}'", max_results=1)
    if found:
        return found[0]
    texts = {str(tag): str(value) for tag, value in tags.items()}
    return client.create_run(experiment_id, tags={**texts, KEY_TAG: key}, run_name=name)


def log_config(client: Any, run_id: str, config: Mapping[str, Any]) -> None:
    """MLflow never changes a parameter, so a later value becomes the tag `config.NAME`."""
    from mlflow.entities import Param, RunTag

    stored = client.get_run(run_id).data
    flat = flatten(config)
    names, params, tags = _legal_names(flat), [], []
    for key, value in flat.items():
        name, text = names[key], str(value)[:_MAX_VALUE]
        tag = f"config.{name}"[:_MAX_NAME]
        if name not in stored.params:
            params.append(Param(name, text))
        elif stored.tags.get(tag, stored.params[name]) != text:
            tags.append(RunTag(tag, text))
    for kind, entries in (("params", params), ("tags", tags)):
        for first in range(0, len(entries), _PARAMS_PER_BATCH):
            batch = {kind: entries[first : first + _PARAMS_PER_BATCH]}
            client.log_batch(run_id, **batch, synchronous=True)


def _legal_names(values: Mapping[str, Any]) -> dict[str, str]:
    names = {key: _legal(key) for key in values}
    taken = {key for key in values if names[key] == key}
    for key in values:
        if names[key] != key:
            while names[key] in taken:
                names[key] += "_"
            taken.add(names[key])
    return names


def _legal(key: str) -> str:
    name = re.sub(r"[^/\w.\- :]", "_", key)
    if posixpath.normpath(name) != name or name == "." or name.startswith(("..", "/")):
        name = re.sub(r"[/.]", "_", name) or "_"
    return name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 10]


@dataclass
class _Run:
    id: str
    status: str
    last_step: int
    config: dict[str, Any] | None = None


@dataclass
class Options:
    tracking_uri: str | None
    registry_uri: str | None
    experiment_id: str | None
    experiment_name: str
    tags: dict[str, Any] = field(default_factory=dict)
    save_artifact: bool = False
    log_params_on_trial_end: bool = False


class MLflowBackend:
    @noticing_outages()
    def __init__(self, options: Options) -> None:
        import mlflow

        self._options = options
        self._runs: dict[str, _Run] = {}
        self._has_renamed = False
        uri = options.tracking_uri or mlflow.get_tracking_uri()
        mlflow.set_tracking_uri(uri)  # Uploads through the server look for it there.
        with locked_if_local(uri):
            self._client = mlflow.MlflowClient(uri, options.registry_uri)
            self._experiment_id = options.experiment_id or experiment_named(
                self._client, options.experiment_name
            )

    def is_open(self, key: str) -> bool:
        return key in self._runs

    @noticing_outages()
    def write(self, update: Update) -> list[str]:
        # After a failure the run stays out, so that MLflow is asked again what has arrived.
        run = self._runs.pop(update.key, None) or self._open(update)
        client, status = self._client, STATUSES[update.status]
        has_ended = update.status in ("finished", "failed")
        if status == "RUNNING" and run.status != status:
            client.update_run(run.id, status=status)
        if update.config != run.config and (has_ended or not self._options.log_params_on_trial_end):
            log_config(client, run.id, update.config)
            run.config = update.config
        warnings = self._log_rows(run, [row for row in update.rows if row.step > run.last_step])
        if has_ended and self._options.save_artifact and os.path.isdir(update.directory):
            client.log_artifacts(run.id, update.directory)
        if status == "RUNNING":
            run.status, self._runs[update.key] = status, run
        elif run.status != status:
            client.set_terminated(run.id, status)
        return warnings

    def _open(self, update: Update) -> _Run:
        tags = {**self._options.tags, "trial_name": update.name}
        run = find_or_create_run(self._client, self._experiment_id, update.key, update.name, tags)
        has_rows = _MARKER in run.data.metrics
        history = self._client.get_metric_history(run.info.run_id, _MARKER) if has_rows else []
        return _Run(run.info.run_id, run.info.status, max((m.step for m in history), default=-1))

    def _log_rows(self, run: _Run, rows: list[Row]) -> list[str]:
        from mlflow.entities import Metric

        metrics, warnings = [], []
        for step, seconds, values in rows:
            marker = values.pop(_MARKER, step)
            names = _legal_names(values := {**values, _MARKER: marker})
            for key, name in names.items():
                metrics.append(Metric(name, float(values[key]), int(seconds * 1000), step))
                if name != key and not self._has_renamed:
                    self._has_renamed = True
                    warnings.append(
                        f"MLflow does not allow the name {key!r}, so it is {name!r} there. "
                        "Use only letters, digits, spaces and _-.:/ in names."
                    )
        # If part of a row is sent twice, MLflow's database keeps one of the equal entries.
        for first in range(0, len(metrics), METRICS_PER_BATCH):
            batch = metrics[first : first + METRICS_PER_BATCH]
            self._client.log_batch(run.id, metrics=batch, synchronous=True)
        run.last_step = rows[-1].step if rows else run.last_step
        return warnings
