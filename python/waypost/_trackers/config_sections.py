"""Ray's older way to set up a tracker in a trial: a "mlflow" or "wandb" dict in the config."""

import sys
from collections.abc import Mapping
from typing import Any

from waypost._trackers.secret import without_password
from waypost._util import user_warnings
from waypost._util.errors import UsageError

_KEYS = {"mlflow": ("token", "MLFLOW_TRACKING_TOKEN"), "wandb": ("api_key", "WANDB_API_KEY")}


def split_config(
    config: Mapping[str, Any] | None, library: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters, and the library's section."""
    parameters = dict(config or {})
    if not isinstance(parameters.get(library), Mapping):
        return parameters, {}
    if user_warnings.client and (complaint := _credentials_in(parameters, library)):
        user_warnings.warn("tracker", complaint, library)
    return parameters, dict(parameters.pop(library))


def refuse_credentials(space: Any) -> None:
    # In a program that has not imported setup_mlflow or setup_wandb, these keys are its own affair.
    if "waypost._trackers.in_trial" in sys.modules and isinstance(space, Mapping):
        for library in _KEYS:
            if complaint := _credentials_in(space, library):
                raise UsageError(complaint)


def _credentials_in(config: Mapping[str, Any], library: str) -> str | None:
    if not isinstance(section := config.get(library), Mapping):
        return None
    key, variable = _KEYS[library]
    uri = section.get("tracking_uri")
    if isinstance(uri, str) and without_password(uri) != uri:
        key, variable = "tracking_uri", "MLFLOW_TRACKING_URI"
    if not section.get(key):
        return None
    return (
        f"{library}/{key} in param_space has credentials, and an experiment stores its parameters. "
        f"Remove it, and set {variable}."
    )
