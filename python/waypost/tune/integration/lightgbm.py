"""Reports, saves and resumes LightGBM's training."""

import warnings
from pathlib import Path
from typing import Any

try:
    import lightgbm
except ModuleNotFoundError as error:
    if error.name != "lightgbm":
        raise
    raise ImportError(
        "This callback needs LightGBM. Run: pip install 'waypost[lightgbm]'"
    ) from None

from waypost._checkpoint import Checkpoint
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._worker import trial_api
from waypost.tune.integration._boosting import BoostingOptions, Postprocess, ReportsOnly
from waypost.tune.integration._metric_names import MetricNames, Metrics
from waypost.tune.integration._training_call import (
    Progress,
    TrainingCall,
    is_in_trial,
    progress_of_next_call,
    saved_model,
)

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]


class TuneReportCheckpointCallback:
    """Reports each round's scores, named like "eval-binary_logloss".

    It saves every `frequency` rounds, and a trial can pause only there. 0 saves only at the end.
    LightGBM lets no callback load a model, so to resume, also pass `**callback.remaining(rounds)`.
    """

    CHECKPOINT_NAME = "model.txt"

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = CHECKPOINT_NAME,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocess | None = None,
    ) -> None:
        names = MetricNames(metrics, "LightGBM", "add it to valid_sets and the 'metric' parameter")
        self._options = BoostingOptions(
            names, filename, frequency, checkpoint_at_end, results_postprocessing_fn
        )
        self._call: TrainingCall | None = None
        self._total_rounds: int | None = None  # From `remaining`, for the next call.
        self._reported_rounds = 0

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, filename: str = CHECKPOINT_NAME) -> lightgbm.Booster:
        """The booster in a checkpoint that this callback saved."""
        with saved_model(filename, checkpoint) as path:
            return lightgbm.Booster(model_file=path)

    def remaining(self, num_boost_round: int) -> dict[str, Any]:
        """The `init_model` and `num_boost_round` for `lightgbm.train` to reach that many in all."""
        total = self._total_rounds = checks.whole("num_boost_round", num_boost_round, 1)
        saved = progress_of_next_call("lightgbm")
        # LightGBM refuses to train no rounds, so a finished model has its last one made again.
        kept = min(saved["rounds"], total - 1) if saved else 0
        model = None
        if kept:
            with saved_model(self._options.filename, trial_api.get_checkpoint()) as path:
                text = lightgbm.Booster(model_file=path).model_to_string(num_iteration=kept)
            model = lightgbm.Booster(model_str=text)
        return {"init_model": model, "num_boost_round": total - kept}

    def __call__(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            self._begin(env)
        rounds = env.iteration + 1
        if self._call is None or rounds <= self._reported_rounds:
            return
        metrics = self._options.metrics(_scores(env.evaluation_result_list))
        is_last = rounds == env.end_iteration
        is_due = self._options.is_due(rounds) or (is_last and self._options.checkpoint_at_end)
        # lightgbm.cv has a model for each fold, and none to save.
        if is_due and isinstance(env.model, lightgbm.Booster):
            self._call.report_and_save(
                metrics, lambda directory: self._save(env, directory), is_last
            )
        else:
            self._call.report(metrics)

    def _begin(self, env: Any) -> None:
        total, self._total_rounds = self._total_rounds, None
        self._call, self._reported_rounds = None, 0
        if not is_in_trial():
            return
        if total not in (None, env.end_iteration):
            raise UsageError(
                f"The callback was told of {total} rounds, and LightGBM trains to round "
                f"{env.end_iteration}. Take num_iterations and its aliases out of the parameters."
            )
        self._call = TrainingCall(
            "lightgbm", lambda saved: total is None and saved["rounds"] == env.begin_iteration
        )
        if self._call.resumes_from and total is not None:
            self._reported_rounds = self._call.resumes_from["rounds"]
        elif self._call.resumes_from:
            warnings.warn(
                "This trial has a checkpoint, but LightGBM starts again. To resume, pass "
                "**callback.remaining(rounds) to lightgbm.train in place of num_boost_round.",
                stacklevel=4,
            )

    def _save(self, env: Any, directory: Path) -> Progress:
        env.model.save_model(directory / self._options.filename)
        return {"rounds": env.iteration + 1}


class TuneReportCallback(ReportsOnly, TuneReportCheckpointCallback):
    """Ray's older callback. It only reports, so the trial cannot pause or resume."""


def _scores(results: list[Any]) -> dict[str, float]:
    scores = {}
    for data, metric, value, _, *rest in results:
        scores[f"{data}-{metric}"] = value
        if rest and rest[0] is not None:  # From lightgbm.cv.
            scores.update({f"{data}-{metric}-mean": value, f"{data}-{metric}-stdv": rest[0]})
    return scores
