"""What a sweep file's `trackers` may be, and the keys of theirs that name a place."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from waypost._trackers.mlflow_callback import MLflowLoggerCallback
from waypost._trackers.wandb_callback import WandbLoggerCallback
from waypost._ui.cli.yaml_nodes import Node
from waypost._worker.tracker_paths import absolute_path, absolute_uri


def _wandb(
    project: str | None = None,
    entity: str | None = None,
    group: str | None = None,
    job_type: str | None = None,
    tags: Sequence[str] | None = None,
    mode: str | None = None,
    dir: str | None = None,
    api_key_file: str | None = None,
    excludes: Sequence[str] | None = None,
    log_config: bool = False,
    upload_checkpoints: bool = False,
    upload_timeout: float = 60,
) -> WandbLoggerCallback:
    """The signature lists the keys, since the callback takes most of them as `**kwargs`."""
    return WandbLoggerCallback(**{k: v for k, v in locals().items() if v is not None})


def _directory_of(node: Node) -> str:
    return os.path.dirname(os.path.abspath(node.source))


TRACKERS: dict[str, Callable[..., Any]] = {"mlflow": MLflowLoggerCallback, "wandb": _wandb}
# Paths are relative to the sweep file.
READERS: dict[str, Callable[[Node], Any]] = {
    "tracking_uri": lambda node: absolute_uri(node.text("tracking_uri"), _directory_of(node)),
    "registry_uri": lambda node: absolute_uri(node.text("registry_uri"), _directory_of(node)),
    "api_key_file": lambda node: absolute_path(node.text("api_key_file"), _directory_of(node)),
    "dir": lambda node: absolute_path(node.text("dir"), _directory_of(node)),
}
