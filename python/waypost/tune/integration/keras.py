"""Reports, saves and resumes the training of Keras 3, on any of its backends."""

from pathlib import Path
from typing import Any

try:
    import keras
except ModuleNotFoundError as error:
    if error.name != "keras":
        raise
    raise ImportError("This callback needs Keras 3. Run: pip install 'waypost[keras]'") from None

from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._worker import trial_api
from waypost.tune.integration import _keras_state
from waypost.tune.integration._metric_names import MetricNames, Metrics
from waypost.tune.integration._training_call import Progress, TrainingCall, is_in_trial, saved_model

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

if keras.__version__.startswith("2."):
    raise ImportError("This callback needs Keras 3, not 2. Run: pip install 'waypost[keras]'")

_MODEL_FILE = "model.keras"
_EVENTS = [
    f"{span}_{edge}"
    for span in ("epoch", "train", "train_batch", "test", "test_batch", "predict", "predict_batch")
    for edge in ("begin", "end")
]

_Logs = dict[str, Any] | None


class TuneReportCheckpointCallback(keras.callbacks.Callback):
    """Reports the logs of `fit`, saves the model as model.keras, and resumes from the checkpoint.

    Events are the names of Keras's hooks without "on_". One that saves also reports. An epoch that
    `validation_freq` leaves unvalidated does neither, unless `metrics` names only training ones.
    """

    def __init__(
        self,
        checkpoint_on: str | list[str] = "epoch_end",
        report_metrics_on: str | list[str] = "epoch_end",
        metrics: Metrics = None,
    ) -> None:
        super().__init__()
        self._saves_on = _events("checkpoint_on", checkpoint_on)
        self._reports_on = self._saves_on | _events("report_metrics_on", report_metrics_on)
        self._names = MetricNames(metrics, "Keras", "add it to compile or pass validation_data")
        # Keras may then call the batch hooks from other threads, and need not wait for each batch.
        self.async_safe = not any("batch" in event for event in self._reports_on)
        self._fit: _Fit | None = None

    def on_train_begin(self, logs: _Logs = None) -> None:
        self._fit = _Fit(self.model, self.params["epochs"]) if is_in_trial() else None
        if not (self._fit and self._fit.call.resumes_from):
            self._on("train_begin", logs)

    def on_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        if self._fit:
            self._fit.begin_epoch(epoch)
        self._on("epoch_begin", logs)

    def on_epoch_end(self, epoch: int, logs: _Logs = None) -> None:
        if self._fit:
            self._fit.end_epoch(logs or {})
        if not self._awaits_validation(logs or {}):
            self._on("epoch_end", logs)

    def on_train_end(self, logs: _Logs = None) -> None:
        if self._fit and self._fit.end():
            self._on("train_end", logs or self._fit.last_logs)

    def on_train_batch_begin(self, batch: int, logs: _Logs = None) -> None:
        self._on("train_batch_begin", logs)

    def on_train_batch_end(self, batch: int, logs: _Logs = None) -> None:
        self._on("train_batch_end", logs)

    def on_test_begin(self, logs: _Logs = None) -> None:
        self._on("test_begin", logs)

    def on_test_end(self, logs: _Logs = None) -> None:
        self._on("test_end", logs)

    def on_test_batch_begin(self, batch: int, logs: _Logs = None) -> None:
        self._on("test_batch_begin", logs)

    def on_test_batch_end(self, batch: int, logs: _Logs = None) -> None:
        self._on("test_batch_end", logs)

    def on_predict_begin(self, logs: _Logs = None) -> None:
        self._on("predict_begin", logs)

    def on_predict_end(self, logs: _Logs = None) -> None:
        self._on("predict_end", logs)

    def on_predict_batch_begin(self, batch: int, logs: _Logs = None) -> None:
        self._on("predict_batch_begin", logs)

    def on_predict_batch_end(self, batch: int, logs: _Logs = None) -> None:
        self._on("predict_batch_end", logs)

    def _awaits_validation(self, logs: dict[str, Any]) -> bool:
        """Whether `validation_freq` has left this epoch without the search's metrics."""
        if not (self._fit and self._fit.validates) or any(map(_is_of_validation, logs)):
            return False
        return not self._names.sources or any(map(_is_of_validation, self._names.sources.values()))

    def _on(self, event: str, logs: _Logs) -> None:
        if event not in self._reports_on or not is_in_trial():
            return
        model = self.model  # On JAX, this brings the variables back from the training step.
        if self._fit and not self._fit.take_report():
            return
        metrics = self._names.pick(logs or {}, f"at {event}")
        fit = self._fit
        # Without a fit, this is an evaluation or a prediction, with no progress to record.
        call = fit.call if fit else TrainingCall("keras evaluation", lambda _: False)

        def save(directory: Path) -> Progress:
            model.save(directory / _MODEL_FILE)
            return fit.progress() if fit else {}

        if event in self._saves_on:
            call.report_and_save(metrics, save, is_last=fit is None or fit.is_trained())
        else:
            call.report(metrics)


class TuneReportCallback(TuneReportCheckpointCallback):
    """Ray's older callback. It only reports, so the trial cannot pause or resume."""

    def __init__(self, metrics: Metrics = None, on: str | list[str] = "epoch_end") -> None:
        super().__init__([], sorted(_events("on", on)), metrics)


class _Fit:
    """The progress of one call of `fit`. It starts from the checkpoint if this call saved that."""

    def __init__(self, model: Any, epochs: int) -> None:
        self._model = model
        self._epochs = epochs
        self.validates = _keras_state.will_validate(epochs)
        self._built_rate = _keras_state.learning_rate(model)
        self._shuffling = _keras_state.Shuffling()
        self._passes = self._shuffling.passes()
        self._epoch = 0
        self._in_epoch = False
        self._reports_in_epoch = 0
        self._reports_to_skip = 0
        self._has_ended = False
        self.last_logs: dict[str, float] = {}

        weights = self._built_weights = _keras_state.fingerprint(model)
        self.call = TrainingCall(
            "keras", lambda saved: weights == saved["weights"] != saved["built_weights"]
        )
        if saved := self.call.resumes_from:
            self._resume(saved)

    def begin_epoch(self, epoch: int) -> None:
        self._model._initial_epoch = None  # Otherwise the next fit would skip epochs too.
        self._epoch, self._in_epoch, self._reports_in_epoch = epoch, True, 0
        self._passes, self._has_ended = self._shuffling.passes(), False

    def end_epoch(self, logs: dict[str, Any]) -> None:
        self._epoch, self._in_epoch = self._epoch + 1, False
        self._reports_in_epoch = self._reports_to_skip = 0
        self._passes = self._shuffling.passes()
        self.last_logs = {name: log for name, log in logs.items() if isinstance(log, int | float)}

    def end(self) -> bool:
        """Note the end of training.

        Return False if the history has it already, from an earlier attempt.
        """
        self._model._initial_epoch = None
        had_ended, self._has_ended, self._in_epoch = self._has_ended, True, False
        return not had_ended

    def is_trained(self) -> bool:
        return self._has_ended or self._epoch >= self._epochs

    def take_report(self) -> bool:
        """Count a report, and return False if the history has it already.

        Keras cannot start inside an epoch. So the epoch of such a checkpoint runs up to the report
        that saved it, and the checkpoint is loaded again there.
        """
        if not self._in_epoch:
            return True
        self._reports_in_epoch += 1
        if self._reports_in_epoch == self._reports_to_skip and self.call.resumes_from:
            self._load(self.call.resumes_from)
        return self._reports_in_epoch > self._reports_to_skip

    def progress(self) -> Progress:
        return {
            "epoch": self._epoch,
            "reports_in_epoch": self._reports_in_epoch,
            "passes": self._passes,
            "ended": self._has_ended,
            "stopped_early": bool(self._model.stop_training) and not self._in_epoch,
            "logs": self.last_logs,
            "weights": _keras_state.fingerprint(self._model),
            "built_weights": self._built_weights,
            "built_rate": self._built_rate,
            "unsaved": _keras_state.unsaved_state(self._model),
        }

    def _resume(self, saved: Progress) -> None:
        self._load(saved)
        self._epoch, self._reports_to_skip = saved["epoch"], saved["reports_in_epoch"]
        self._passes, self._has_ended = saved["passes"], saved["ended"]
        self.last_logs = saved["logs"]
        self._shuffling.set_passes(self._passes)
        stays_stopped = saved["stopped_early"] and not trial_api.get_context().config_changed
        self._model.stop_training = stays_stopped
        # `_initial_epoch` overrides fit's argument. Keras's BackupAndRestore resumes the same way.
        self._model._initial_epoch = self._epochs if stays_stopped else self._epoch

    def _load(self, saved: Progress) -> None:
        model = self._model
        with saved_model(_MODEL_FILE, trial_api.get_checkpoint()) as path:
            _keras_state.build_as_saved(model, path)
            try:
                model.load_weights(path)
            except ValueError as error:
                raise UsageError(
                    "The checkpoint does not fit this model. A resumed trial or a clone must "
                    f"build the same layers and kind of optimizer. Keras says: {error}"
                ) from error
        _keras_state.rescale_learning_rate(model, saved["built_rate"], self._built_rate)
        _keras_state.set_unsaved_state(model, saved["unsaved"], self.call.training_seed)


def _is_of_validation(metric: str) -> bool:
    return metric.startswith("val_")


def _events(argument: str, value: Any) -> set[str]:
    events = value if isinstance(value, list | tuple) else [value]
    for event in events:
        checks.one_of(argument, event, *_EVENTS)
    return set(events)
