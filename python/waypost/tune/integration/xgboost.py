"""Reports, saves and resumes XGBoost's training."""

from pathlib import Path
from typing import Any

try:
    import xgboost
except ModuleNotFoundError as error:
    if error.name != "xgboost":
        raise
    raise ImportError("This callback needs XGBoost. Run: pip install 'waypost[xgboost]'") from None

from waypost._checkpoint import Checkpoint
from waypost._worker import trial_api
from waypost.tune.integration._boosting import BoostingOptions, Postprocess, ReportsOnly
from waypost.tune.integration._metric_names import MetricNames, Metrics
from waypost.tune.integration._training_call import Progress, TrainingCall, is_in_trial, saved_model

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

# Each round's score, by data set and metric.
_History = dict[str, dict[str, list[Any]]]


class TuneReportCheckpointCallback(xgboost.callback.TrainingCallback):
    """Reports each round's scores, named like "eval-logloss", and resumes from the checkpoint.

    It saves every `frequency` rounds, and a trial can pause only there. 0 saves only at the end.
    """

    CHECKPOINT_NAME = "model.ubj"

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = CHECKPOINT_NAME,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocess | None = None,
    ) -> None:
        super().__init__()
        names = MetricNames(metrics, "XGBoost", "add it to evals and eval_metric")
        self._options = BoostingOptions(
            names, filename, frequency, checkpoint_at_end, results_postprocessing_fn
        )
        self._call: TrainingCall | None = None
        self._history: _History = {}
        self._rounds = 0
        self._saved_rounds = 0

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, filename: str = CHECKPOINT_NAME) -> xgboost.Booster:
        """The booster in a checkpoint that this callback saved."""
        with saved_model(filename, checkpoint) as path:
            return xgboost.Booster(model_file=path)

    def before_training(self, model: Any) -> Any:
        self._call, self._history, self._rounds, self._saved_rounds = None, {}, 0, 0
        if not is_in_trial():
            return model
        self._call = TrainingCall(
            "xgboost", lambda saved: saved["boosted_rounds"] == model.num_boosted_rounds()
        )
        if not isinstance(model, xgboost.Booster):
            return model
        if self._options.frequency:
            # XGBoost does not save its random state, and needs none if it reseeds each round.
            model.set_param("seed_per_iteration", True)
        if saved := self._call.resumes_from:
            self._saved_rounds = saved["rounds"]
            _Replay(model, saved, self._options.filename).begin()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._history, self._rounds = evals_log, epoch + 1
        if self._rounds > self._saved_rounds:
            self._report(model, self._options.is_due(self._rounds), is_last=False)
        return False

    def after_training(self, model: Any) -> Any:
        _Replay.end(model)
        is_unsaved = self._rounds > self._saved_rounds and isinstance(model, xgboost.Booster)
        if self._options.checkpoint_at_end and is_unsaved:
            self._report(model, saves=True, is_last=True)
        return model

    def _report(self, model: Any, saves: bool, is_last: bool) -> None:
        if self._call is None:
            return
        scores = _scores(self._history, -1)
        if isinstance(model, xgboost.Booster):
            metrics = self._options.metrics(scores)
        else:
            metrics = self._cv_metrics(scores)
        # xgboost.cv has a model for each fold, and none to save.
        if saves and isinstance(model, xgboost.Booster):
            self._saved_rounds = self._rounds
            self._call.report_and_save(metrics, lambda path: self._save(model, path), is_last)
        else:
            self._call.report(metrics)

    def _cv_metrics(self, pairs: dict[str, Any]) -> dict[str, Any]:
        if not self._options.has_postprocess:
            return self._options.metrics(_as_numbers(pairs))
        # The user's function is given the (mean, std) pairs, as XGBoost has them.
        return _as_numbers(self._options.metrics(pairs))

    def _save(self, model: xgboost.Booster, directory: Path) -> Progress:
        model.save_model(directory / self._options.filename)
        # Reloading the config resets the samplers, as a resume from here would.
        model.load_config(model.save_config())
        return {
            "rounds": self._rounds,
            "boosted_rounds": model.num_boosted_rounds(),
            "history": self._history,
        }


class TuneReportCallback(ReportsOnly, TuneReportCheckpointCallback):
    """Ray's older callback. It only reports, so the trial cannot pause or resume."""


class _Replay:
    """Stands in for a booster during the saved rounds, and gives their scores without training.

    XGBoost's loop always counts from 0. Going through it this way also brings early stopping, rate
    schedules and `evals_result` to where they were.
    """

    def __init__(self, model: Any, saved: Progress, filename: str) -> None:
        self._model = model
        self._saved = saved
        self._filename = filename

    def begin(self) -> None:
        vars(self._model).update(update=self._update, eval_set=self._eval_set)

    @staticmethod
    def end(model: Any) -> None:
        for method in ("update", "eval_set"):
            vars(model).pop(method, None)

    def _update(self, dtrain: Any, iteration: int, fobj: Any = None) -> None:
        # The model is loaded only here, or early stopping would add its rounds to the count.
        if iteration == 0:
            # The file has the objective's old settings, and a clone's own must win.
            settings = self._model.save_config()
            with saved_model(self._filename, trial_api.get_checkpoint()) as path:
                self._model.load_model(path)
            self._model.load_config(settings)

    def _eval_set(self, evals: Any, iteration: int, *_: Any, **__: Any) -> str:
        if iteration + 1 == self._saved["rounds"]:
            self.end(self._model)
        scores = _scores(self._saved["history"], iteration)
        return "\t".join([f"[{iteration}]", *(f"{name}:{score}" for name, score in scores.items())])


def _scores(history: _History, index: int) -> dict[str, Any]:
    return {
        f"{data}-{metric}": scores[index]
        for data, metrics in history.items()
        for metric, scores in metrics.items()
        if index < len(scores)
    }


def _as_numbers(scores: dict[str, Any]) -> dict[str, Any]:
    """Name the parts of each (mean, std) pair as `xgboost.cv` does. The bare name is the mean."""
    numbers = {}
    for name, score in scores.items():
        if isinstance(score, tuple) and len(score) == 2:
            numbers.update({name: score[0], f"{name}-mean": score[0], f"{name}-std": score[1]})
        else:
            numbers[name] = score
    return numbers
