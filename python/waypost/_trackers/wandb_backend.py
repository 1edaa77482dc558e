"""Writes runs to Weights & Biases."""

import contextlib
import glob
import os
import re
import shutil
from dataclasses import dataclass
from typing import Any

from waypost._trackers.runs import Update

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255}
# Each open run holds files and threads, and a search may have thousands of paused trials.
_MAX_OPEN_RUNS = 128
# These would describe the sender's process, and not the trial.
_SETTINGS = {
    "console": "off",
    "silent": True,
    "disable_code": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


@dataclass
class _Run:
    handle: Any
    next_step: int
    config: dict[str, Any]
    checkpoint: str | None = None


class WandbBackend:
    def __init__(self, arguments: dict[str, Any], upload_checkpoints: bool) -> None:
        self._arguments, self._upload_checkpoints = arguments, upload_checkpoints
        self._runs: dict[str, _Run] = {}  # The one that has waited longest comes first.

    def is_open(self, key: str) -> bool:
        return key in self._runs

    def write(self, update: Update) -> list[str]:
        run = self._runs.pop(update.key, None) or self._open(update)
        try:
            if update.config != run.config:
                run.handle.config.update(update.config, allow_val_change=True)
                run.config = update.config
            for step, seconds, values in update.rows:
                if step >= run.next_step:
                    run.handle.log({**values, "_timestamp": seconds}, step=step, commit=True)
                    run.next_step = step + 1
            if self._upload_checkpoints and update.checkpoint not in (None, run.checkpoint):
                _upload_checkpoint(run.handle, update)
                run.checkpoint = update.checkpoint
        except Exception:
            with contextlib.suppress(Exception):
                run.handle.finish(exit_code=_EXIT_CODES["stopped"])
            raise
        if update.status == "running":
            self._runs[update.key] = run
        else:
            run.handle.finish(exit_code=_EXIT_CODES[update.status])
        return []

    def _open(self, update: Update) -> _Run:
        import wandb

        if len(self._runs) >= _MAX_OPEN_RUNS:
            self._runs.pop(next(iter(self._runs))).handle.finish()
        given = self._arguments
        # W&B cannot continue an offline run. All the rows follow, so it is written anew.
        for folder in ("wandb", ".wandb"):
            parent = glob.escape(os.path.join(given["dir"], folder))
            for earlier in glob.glob(f"{parent}/offline-run-*-{glob.escape(update.key)}*"):
                shutil.rmtree(earlier)
        os.makedirs(given["dir"], exist_ok=True)
        handle = wandb.init(
            **{
                "name": update.name,
                **given,
                "id": update.key,
                "resume": "allow",
                "reinit": "create_new",
                "allow_val_change": True,
                "config": {**given.get("config", {}), **update.config},
                "settings": wandb.Settings(**{**_SETTINGS, **given.get("settings", {})}),
            }
        )
        return _Run(handle, handle.step if handle.resumed else 0, update.config)


def _upload_checkpoint(handle: Any, update: Update) -> None:
    import wandb

    assert update.checkpoint
    artifact = wandb.Artifact(re.sub(r"[^\w.-]", "_", f"checkpoint_{update.name}"), type="model")
    try:
        artifact.add_dir(update.checkpoint, skip_cache=True)
    except (OSError, ValueError):
        if os.path.isdir(update.checkpoint):
            raise
    if os.path.isdir(update.checkpoint):  # Otherwise retention has deleted it meanwhile.
        handle.log_artifact(artifact)
