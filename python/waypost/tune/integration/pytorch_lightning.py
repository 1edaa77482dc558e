"""Pause, clone and resume for PyTorch Lightning, as `lightning.pytorch` or `pytorch_lightning`."""

import os
from collections.abc import Callable
from typing import Any

# This import comes first, since it says what to install even if torch is missing too.
from waypost.tune.integration._lightning_packages import Callback

# isort: split
from waypost import _core, tune
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost.tune.integration._lightning_fit import Fit
from waypost.tune.integration._lightning_io import WaypostCheckpointIO
from waypost.tune.integration._metric_names import MetricNames, Metrics
from waypost.tune.integration._training_call import is_in_trial

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback", "WaypostCheckpointIO"]

# A report from one of these hooks would save inside a save, a load or a failure.
_UNFIT_HOOKS = {"on_save_checkpoint", "on_load_checkpoint", "on_exception"}
_EVENTS = [name[3:] for name in dir(Callback) if name[:3] == "on_" and name not in _UNFIT_HOOKS]
# The hooks whose names begin like this come again for as long as training goes on.
_REGULAR_EVENTS = ("train_batch", "train_epoch", "validation", "before_", "after_")


class TuneReportCheckpointCallback(Callback):
    """Reports logged metrics with a checkpoint, and has `fit` resume from the trial's checkpoint.

    `metrics` is a logged name, a list of them, or a dict from the name to report to the logged
    one; by default all are reported. `on` names one or more of Lightning's hooks, without "on_".
    The Lightning checkpoint is the file `filename` in the trial's. Outside a trial it does nothing.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | list[str] = "validation_end",
    ) -> None:
        super().__init__()
        self._names = MetricNames(metrics, "Lightning", "log it")
        self._on = list(on) if isinstance(on, list | tuple) and on else [on]
        for event in self._on:
            if event not in _EVENTS:
                raise UsageError(
                    f"on={event!r} is not a hook to report from."
                    f"{_core.did_you_mean(str(event), _EVENTS)} Choose among {_EVENTS}."
                )
        if not (isinstance(filename, str) and filename and os.sep not in filename):
            raise UsageError(f"filename takes a name with no directory, not {filename!r}.")
        self._filename = filename
        self._saves = checks.flag("save_checkpoints", save_checkpoints)
        self._fit: Fit | None = None
        self._leads = False
        self._seen: set[str] = set()
        self._in_epoch = False
        self._is_due = False

    @property
    def state_key(self) -> str:
        return f"{type(self).__qualname__}{(self._on, self._names.sources)}"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._fit, self._leads, self._seen = None, False, set()
        self._in_epoch = self._is_due = False
        if not (is_in_trial() and stage == "fit" and self._saves):
            return
        # Of several such callbacks, the first resumes for all.
        first = next(
            each
            for each in trainer.callbacks
            if isinstance(each, TuneReportCheckpointCallback) and each._saves
        )
        self._leads = first is self
        is_regular = any(
            str(event).startswith(_REGULAR_EVENTS)
            for each in trainer.callbacks
            if isinstance(each, TuneReportCheckpointCallback) and each._saves
            for event in each._on
        )
        self._fit = Fit(trainer, self._filename, is_regular) if self._leads else first._fit

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._fit:
            self._fit.close()
            self._fit = None

    def _handle(self, event: str, trainer: Any) -> None:
        if not is_in_trial() or trainer.sanity_checking:
            return
        self._seen.add(event)
        if event == "fit_start" and self._fit and self._leads:
            self._fit.on_optimizers_built()
        elif event == "train_start":
            self._check_validates(trainer)
            if self._fit and self._leads:
                self._fit.on_restored()
        elif event in ("train_batch_start", "train_epoch_start", "train_end"):
            self._in_epoch = event == "train_batch_start"
            if self._in_epoch and self._fit and self._leads:
                self._fit.before_batch()
        if event not in self._on or self._is_due:
            return
        has_only_resumed = self._fit and self._fit.call.notes and not self._in_epoch
        if has_only_resumed and "validation" in event:
            return  # Older versions run again the validation that they resume from.
        is_last_batch = trainer.is_last_batch or 0 <= trainer.max_steps <= trainer.global_step
        ends_epoch = event == "train_epoch_end" or (self._in_epoch and is_last_batch)
        if self._fit and ends_epoch:
            # Only a checkpoint from between two epochs resumes exactly.
            self._is_due = True
            self._fit.after_this_epoch(lambda: self._report(trainer, is_settled=True))
        else:
            self._report(trainer, is_settled=event != "train_epoch_end")

    def _report(self, trainer: Any, is_settled: bool) -> None:
        self._is_due = False
        if self._fit and self._fit.call.is_in_history:
            return
        logged = trainer.callback_metrics
        if is_settled and self._has_run_all_that_logs(trainer):
            self._names.require(logged, "among those logged")
        metrics = self._metrics_in(logged)
        if metrics and self._fit:
            self._fit.report(metrics, self._filename)
        elif metrics:
            tune.report(metrics)

    def _metrics_in(self, logged: dict[str, Any]) -> dict[str, Any]:
        return {name: value.tolist() for name, value in self._names.present_in(logged).items()}

    def _has_run_all_that_logs(self, trainer: Any) -> bool:
        """Whether every stage that logs has run. Until then, a missing metric may still come."""
        if trainer.state.fn != "fit":
            has_ended = bool(self._seen & {"validation_end", "test_end"})
            return has_ended and trainer.callback_metrics.keys().isdisjoint(
                self._names.sources.values()
            )
        if any(str(event).startswith("test") for event in self._on):
            return False
        needed = {"train_epoch_end", "validation_end" if trainer.enable_validation else "fit_start"}
        return needed <= self._seen or "train_end" in self._seen

    def _check_validates(self, trainer: Any) -> None:
        if not trainer.enable_validation and all("validation" in str(on) for on in self._on):
            raise UsageError(
                "The callback reports on validation, and this Trainer does not validate. Give "
                "fit a validation loader, or pass on='train_epoch_end' to the callback."
            )


class TuneReportCallback(TuneReportCheckpointCallback):
    """Ray's older callback. It only reports, so the trial cannot pause or resume."""

    def __init__(self, metrics: Metrics = None, on: str | list[str] = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)


def _hook(event: str) -> Callable[..., None]:
    def hook(self: TuneReportCheckpointCallback, trainer: Any, *_: Any, **__: Any) -> None:
        self._handle(event, trainer)

    return hook


for _event in _EVENTS:
    setattr(TuneReportCheckpointCallback, f"on_{_event}", _hook(_event))
