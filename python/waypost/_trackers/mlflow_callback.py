"""The callback that logs a search to MLflow."""

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from waypost._trackers.callback import Target, TrackerCallback
from waypost._trackers.mlflow_backend import MLflowBackend, Options
from waypost._trackers.runs import plain_config, require
from waypost._trackers.secret import Secret, without_password
from waypost._util import checks
from waypost._worker.tracker_paths import absolute_uri


class MLflowLoggerCallback(TrackerCallback):
    """Logs each trial as one MLflow run, without ever making the search wait.

    `experiment_name` defaults to MLflow's variables, and then to the search's name.
    `save_artifact` uploads a trial's directory when it ends. `upload_timeout` is the most seconds
    that `fit` waits at its end for what is unsent. The experiment never stores `tracking_token`,
    or a password in a URI.
    """

    _tracker, _library = "MLflow", "mlflow"
    _key_variable = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_URI with the password"
    _step_keys = ("timesteps_total", "training_iteration")

    def __init__(
        self,
        tracking_uri: str | os.PathLike[str] | None = None,
        *,
        registry_uri: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        tracking_token: str | None = None,
        save_artifact: bool = False,
        log_params_on_trial_end: bool = False,
        upload_timeout: float = 60,
    ) -> None:
        checks.instance("tracking_uri", tracking_uri, str | os.PathLike, "a URI or a path")
        checks.instance("registry_uri", registry_uri, str, "a URI")
        checks.instance("experiment_name", experiment_name, str, "a string")
        checks.instance("tags", tags, Mapping, "a dict")
        checks.instance("tracking_token", tracking_token, str, "a string")
        require("mlflow")
        self._tracking_uri, self._registry_uri = _Uri(tracking_uri), _Uri(registry_uri)
        self._token = Secret(tracking_token)
        super().__init__(upload_timeout, [self._token, self._tracking_uri.whole])
        self._experiment_name = experiment_name
        self._tags = plain_config(tags or {})
        self._save_artifact = checks.flag("save_artifact", save_artifact)
        self._params_at_end = checks.flag("log_params_on_trial_end", log_params_on_trial_end)

    def _target(self, experiment: str) -> Target:
        name = self._experiment_name
        options = Options(
            self._tracking_uri.text() or _configured_uri(),
            self._registry_uri.text(),
            None if name else os.environ.get("MLFLOW_EXPERIMENT_ID"),
            name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or os.path.basename(experiment),
            self._tags,
            self._save_artifact,
            self._params_at_end,
        )
        # The library's own retries could create a run twice. The outbox looks before it retries.
        variables = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        if self._token.text:
            variables["MLFLOW_TRACKING_TOKEN"] = self._token.text
        where = without_password(options.tracking_uri or os.getcwd())
        address = (where, options.experiment_id, options.experiment_name)
        return Target(functools.partial(MLflowBackend, options), address, variables)


class _Uri:
    """A URI that loses its password when it is pickled."""

    def __init__(self, given: str | os.PathLike[str] | None) -> None:
        uri = absolute_uri(given) if given else None
        self._public = uri and without_password(uri)
        self.whole = Secret(None if uri == self._public else uri)

    def text(self) -> str | None:
        if self.whole.was_dropped:
            configured = _configured_uri()
            if configured and without_password(configured) == self._public:
                return configured
        return self.whole.text or self._public


def _configured_uri() -> str | None:
    """What `mlflow.set_tracking_uri` or the environment has set."""
    mlflow = sys.modules.get("mlflow")
    is_set = mlflow is not None and mlflow.is_tracking_uri_set()
    uri = mlflow.get_tracking_uri() if mlflow and is_set else os.environ.get("MLFLOW_TRACKING_URI")
    return absolute_uri(uri) if uri else None
