"""The callback that logs a search to Weights & Biases."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from waypost._policies.trial import Trial
from waypost._trackers.callback import Target, TrackerCallback
from waypost._trackers.runs import plain_config, require
from waypost._trackers.secret import Secret
from waypost._trackers.wandb_backend import WandbBackend
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten
from waypost._worker.tracker_paths import absolute_path

_OF_MEDIA = "Only numbers are sent. To log media, call setup_wandb in the trial."
_IGNORED = {
    "id": "Each trial has a run of its own, with its own id.",
    "resume": "A trial always continues its own run.",
    "reinit": "Each trial has a run of its own.",
    "image_kwargs": _OF_MEDIA,
    "video_kwargs": _OF_MEDIA,
}
_ADDRESS_VARIABLES = ("WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_MODE")


class WandbLoggerCallback(TrackerCallback):
    """Logs each trial as one W&B run, without ever making the search wait.

    `project` and `group` default to W&B's variables, and then to the search's name. `excludes`
    names metrics and parameters to leave out, and `log_config` also logs the parameters with each
    result. `upload_timeout` is the most seconds that `fit` waits at its end for what is unsent.
    Other keywords go to `wandb.init`. The experiment never stores `api_key`.
    """

    _tracker, _library, _key_variable = "W&B", "wandb", "WANDB_API_KEY"

    def __init__(
        self,
        project: str | None = None,
        group: str | None = None,
        api_key_file: str | None = None,
        api_key: str | None = None,
        excludes: Sequence[str] | None = None,
        log_config: bool = False,
        upload_checkpoints: bool = False,
        save_checkpoints: bool = False,
        upload_timeout: float = 60,
        **kwargs: Any,
    ) -> None:
        for name, text in (("project", project), ("group", group), ("api_key", api_key)):
            checks.instance(name, text, str, "a string")
        checks.instance("excludes", excludes, list | tuple, "a list of names")
        checks.one_of("mode", kwargs.get("mode"), None, "online", "offline", "disabled")
        require("wandb")
        for name in _IGNORED.keys() & kwargs.keys():
            del kwargs[name]
            checks.ignored(name, f"WandbLoggerCallback ignores {name}. {_IGNORED[name]} Remove it.")
        kwargs["settings"] = settings = settings_of(kwargs.get("settings"))
        in_settings = settings.pop("api_key", None)
        self._api_key = Secret(api_key or in_settings)
        self._key_file = api_key_file and absolute_path(api_key_file)
        read_key(self._api_key.text, self._key_file)
        super().__init__(upload_timeout, [self._api_key])
        if kwargs.get("dir"):
            kwargs["dir"] = absolute_path(kwargs["dir"])
        checks.instance("config", kwargs.get("config"), Mapping, "a dict")
        kwargs["config"] = plain_config(kwargs.get("config") or {})
        self._arguments = {"project": project, "group": group, **kwargs}
        self._excludes = tuple(f"{name}/" for name in excludes or ())
        self._log_config = checks.flag("log_config", log_config)
        self._uploads = checks.flag("upload_checkpoints", upload_checkpoints or save_checkpoints)

    def _target(self, experiment: str) -> Target:
        arguments = with_location(self._arguments, os.path.basename(experiment))
        directory = arguments.get("dir") or os.environ.get("WANDB_DIR") or experiment
        arguments["dir"] = absolute_path(directory)
        key = read_key(self._api_key.text, self._key_file)
        address = (
            *(arguments.get(name) for name in ("project", "entity", "mode")),
            *(arguments["settings"].get(name) for name in ("base_url", "mode")),
            *map(os.environ.get, _ADDRESS_VARIABLES),
        )
        open_backend = functools.partial(WandbBackend, arguments, self._uploads)
        return Target(open_backend, address, {"WANDB_API_KEY": key} if key else {})

    def _config_of(self, trial: Trial) -> dict[str, Any]:
        config = {**plain_config(trial.config), "trial_id": trial.trial_id}
        return self._without_excluded(config)

    def _metrics_of(self, result: Mapping[str, Any]) -> dict[str, Any]:
        metrics = super()._metrics_of(result)
        if self._log_config:
            config = self._without_excluded(plain_config(result.get("config", {})))
            metrics |= flatten(config, "config/")
        return self._without_excluded(metrics)

    def _without_excluded(self, values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {
            key: self._without_excluded(each, path) if isinstance(each, dict) else each
            for key, each in values.items()
            if not (path := f"{prefix}{key}/").startswith(self._excludes)
        }


def with_location(arguments: Mapping[str, Any], search_name: str | None) -> dict[str, Any]:
    """Fill in the project and the group. Ray's variables for them count too."""
    filled = dict(arguments)
    for name, variables in (
        ("project", ("WANDB_PROJECT_NAME", "WANDB_PROJECT")),
        ("group", ("WANDB_GROUP_NAME", "WANDB_RUN_GROUP")),
    ):
        choices = (filled.get(name), *map(os.environ.get, variables))
        filled[name] = next(filter(None, choices), search_name)
    return filled


def settings_of(settings: Any) -> dict[str, Any]:
    """The fields that were given, from a dict or a `wandb.Settings`."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def read_key(api_key: str | None, api_key_file: str | None) -> str | None:
    if not api_key_file:
        return api_key
    if api_key:
        raise UsageError("Give either api_key or api_key_file, not both.")
    try:
        with open(absolute_path(api_key_file), encoding="utf-8-sig") as file:
            key = file.readline().strip()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"api_key_file cannot be read: {error}. Correct the path.") from None
    if not key:
        raise UsageError(f"api_key_file has no key. Put it on the first line of {api_key_file}.")
    return key
