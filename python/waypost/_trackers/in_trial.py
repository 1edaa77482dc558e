"""Opens a tracker's run inside a trial, for code that logs by itself."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from waypost import _core
from waypost._trackers import mlflow_backend
from waypost._trackers.config_sections import split_config
from waypost._trackers.held_metrics import HeldMetrics, impatient
from waypost._trackers.runs import plain_config, require, run_key
from waypost._trackers.secret import redacted
from waypost._trackers.wandb_callback import read_key, settings_of, with_location
from waypost._util import user_warnings
from waypost._util.errors import UsageError
from waypost._worker import session, trial_end
from waypost._worker.tracker_paths import (
    absolute_path,
    absolute_uri,
    locked_if_local,
    script_directory,
)
from waypost._worker.trial_api import get_context

_TIMEOUT_SECONDS = 30
_MLFLOW_SECTION = {"tracking_uri", "registry_uri", "experiment_id", "experiment_name", "token"}
_MLFLOW_VARIABLES = (
    *("MLFLOW_EXPERIMENT_ID", "MLFLOW_TRACKING_TOKEN"),
    *("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"),
)


class _DoesNothing:
    """Stands for the mlflow module, and whatever it returns, on the ranks that do not log."""

    def __getattr__(self, name: str) -> "_DoesNothing":
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> "_DoesNothing":
        return self

    def __bool__(self) -> bool:
        return False

    def __enter__(self) -> "_DoesNothing":
        return self

    def __exit__(self, *error: object) -> None:
        return None


def setup_mlflow(
    config: Mapping[str, Any] | None = None,
    tracking_uri: str | None = None,
    registry_uri: str | None = None,
    experiment_id: str | None = None,
    experiment_name: str | None = None,
    tracking_token: str | None = None,
    artifact_location: str | None = None,
    run_name: str | None = None,
    create_experiment_if_not_exists: bool = False,
    tags: Mapping[str, Any] | None = None,
    rank_zero_only: bool = True,
) -> Any:
    """Make this trial's MLflow run the active one, log `config`, and return the mlflow module.

    A trial gets the same run after a pause, a retry or a resume. Relative paths start at the
    script's working directory. If the server is down, the trial logs to its own directory.
    """
    require("mlflow")
    context = get_context()
    if rank_zero_only and context.get_world_rank() != 0:
        return _DoesNothing()
    import mlflow

    config, section = split_config(config, "mlflow")
    tracking_uri = tracking_uri or section.get("tracking_uri")
    registry_uri = registry_uri or section.get("registry_uri")
    experiment_id = experiment_id or section.get("experiment_id")
    experiment_name = experiment_name or section.get("experiment_name")
    if unknown := sorted(section.keys() - _MLFLOW_SECTION):
        known = ", ".join(sorted(_MLFLOW_SECTION))
        raise UsageError(f'config["mlflow"] has no key {unknown[0]!r}. Its keys are {known}.')
    if not (experiment_id or experiment_name):
        experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
    given_name = experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    name = given_name or context.get_experiment_name() or "Default"
    token = tracking_token or section.get("token")
    title = run_name or context.get_trial_name() or None
    local = os.path.join(context.get_trial_dir(), "mlflow")

    def start(uri: str, known_id: str | None, *, create: bool, artifacts: str | None) -> str:
        mlflow.set_tracking_uri(uri)
        with locked_if_local(uri):
            client = mlflow.MlflowClient()
            found = known_id or mlflow_backend.experiment_named(
                client, name, create=create, artifact_location=artifacts
            )
        run = mlflow_backend.find_or_create_run(client, found, _key(), title, tags or {})
        mlflow_backend.log_config(client, run.info.run_id, plain_config(config))
        if (active := mlflow.active_run()) is None or active.info.run_id != run.info.run_id:
            mlflow.set_experiment(experiment_id=found)
            mlflow.start_run(run.info.run_id)
        return str(run.info.run_id)

    def start_locally() -> str:
        return start(f"sqlite:///{local}.db", None, create=True, artifacts=local)

    def warn(what: str, error: Exception) -> None:
        _report_failure("mlflow", f"MLflow is down, so {what}", error, token)

    def keep_locally(batches: list[list[Any]], failed: bool) -> None:
        lack = "MLflow lacks some of a trial's metrics. They are in mlflow.db in its directory."
        user_warnings.warn("tracker", lack, "mlflow-metrics")
        local_id = start_locally()
        try:
            for batch in batches:
                mlflow.MlflowClient().log_batch(local_id, metrics=batch, synchronous=True)
        finally:
            _end_mlflow_runs(failed)

    def end(failed: bool) -> None:
        unsent = held.release()
        try:
            _end_mlflow_runs(failed)
        finally:
            if unsent:
                keep_locally(unsent, failed)

    _at_the_trials_end("mlflow", _mlflow_restorer())
    if token:
        os.environ["MLFLOW_TRACKING_TOKEN"] = token
    if registry_uri:
        mlflow.set_registry_uri(absolute_uri(registry_uri))
    # MLflow takes its default store, and a local store's folder for artifacts, from there.
    with _working_in(script_directory()):
        uri = _with_login_moved(absolute_uri(tracking_uri or mlflow.get_tracking_uri()))
        create = create_experiment_if_not_exists or not given_name
        artifacts = artifact_location and absolute_uri(artifact_location)
        try:
            with impatient():
                run_id = start(uri, experiment_id, create=create, artifacts=artifacts)
        except ConnectionError as error:
            if not session.current:
                raise
            warn("a trial logs to mlflow.db in its own directory", error)
            run_id = start_locally()
    if session.current:
        held = HeldMetrics(run_id, lambda error: warn("a trial holds its metrics back", error))
        _at_the_trials_end("mlflow", end)
    return mlflow


def _with_login_moved(uri: str) -> str:
    """Moves a server's login to MLflow's variables, since it prints the URI in a trial's log."""
    parts = urlsplit(uri)
    if not (parts.scheme in ("http", "https") and parts.username and parts.password):
        return uri
    os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
    os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _mlflow_restorer() -> Callable[[bool], None]:
    """A reused worker's next trial must not inherit this one's choices."""
    import mlflow

    uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    variables = {name: os.environ.get(name) for name in _MLFLOW_VARIABLES}

    def restore(failed: bool) -> None:
        mlflow.set_tracking_uri(uri)
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    return restore


def _end_mlflow_runs(failed: bool) -> None:
    """A failure leaves none of them active, since the worker's next trial could not start one."""
    import mlflow

    if mlflow.active_run():
        try:
            with impatient():
                mlflow.end_run("FAILED" if failed else "FINISHED")
        finally:
            _end_mlflow_runs(failed)


def setup_wandb(
    config: Mapping[str, Any] | None = None,
    api_key: str | None = None,
    api_key_file: str | None = None,
    rank_zero_only: bool = True,
    **kwargs: Any,
) -> Any:
    """Call `wandb.init` for this trial, with any other keywords, and return the run.

    A trial gets the same run after a pause, a retry or a resume. Relative paths start at the
    script's working directory. If the server is down, the run is an offline one.
    """
    require("wandb")
    import wandb

    if [int(part) for part in wandb.__version__.split(".")[:2]] < [0, 32]:
        raise UsageError(
            f"setup_wandb needs wandb 0.32 or newer, since {wandb.__version__} may wait for a dead "
            "server forever. Run: pip install --upgrade wandb"
        )
    context = get_context()
    if rank_zero_only and context.get_world_rank() != 0:
        return wandb.init(mode="disabled")
    config, section = split_config(config, "wandb")
    kwargs = section | kwargs
    in_section = kwargs.pop("api_key", None), kwargs.pop("api_key_file", None)
    if key := read_key(api_key, api_key_file) or read_key(*in_section):
        os.environ["WANDB_API_KEY"] = key
    limits = ("init_timeout", "finish_timeout")
    unset = (name for name in limits if f"WANDB_{name.upper()}" not in os.environ)
    settings = dict.fromkeys(unset, _TIMEOUT_SECONDS) | settings_of(kwargs.pop("settings", None))
    directory = kwargs.pop("dir", None) or os.environ.get("WANDB_DIR") or context.get_trial_dir()
    os.makedirs(directory := absolute_path(directory), exist_ok=True)
    arguments = {
        "id": kwargs.pop("trial_id", None) or _key(),
        "name": kwargs.pop("trial_name", None) or context.get_trial_name() or None,
        "resume": "allow",
        "reinit": "finish_previous",
        "allow_val_change": True,
        "config": plain_config(config),
        "dir": directory,
        "settings": wandb.Settings(**settings),
        **with_location(kwargs, context.get_experiment_name() or None),
    }
    try:
        run = wandb.init(**arguments)
    except (wandb.errors.CommError, TimeoutError) as error:
        if not session.current:
            raise
        what = "W&B cannot be reached, so a trial logs offline, for `wandb sync`"
        _report_failure("wandb", what, error, key)
        wandb.teardown()  # It may still be trying to open a run with this id.
        run = wandb.init(**{**arguments, "mode": "offline"})
    _at_the_trials_end("wandb", lambda failed: run.finish(exit_code=int(failed)))
    return run


def _key() -> str:
    if session.current is None:
        return os.urandom(8).hex()
    context, experiment = get_context(), session.current.start["experiment"]
    try:
        _core.fetch_file(identity := os.path.join(experiment, "experiment.json"))
        with open(identity) as file:
            experiment_id = json.load(file)["id"]
    except FileNotFoundError:  # This node does not see the driver's files.
        experiment_id = context.get_experiment_name()
    return run_key(experiment_id, context.get_trial_id(), f"rank {context.get_world_rank()}")


def _at_the_trials_end(library: str, end: Callable[[bool], None]) -> None:
    def guarded(failed: bool) -> None:
        try:
            end(failed)
        except Exception as error:
            _report_failure(library, f"A trial could not end its {library} run", error, None)

    if session.current:
        trial_end.add(guarded)


def _report_failure(library: str, what: str, error: Exception, secret: str | None) -> None:
    cause = redacted(str(error), [secret])[:600]
    user_warnings.warn("tracker", f"{what}. Check its address and credentials: {cause}", library)


@contextlib.contextmanager
def _working_in(directory: str) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(before)
