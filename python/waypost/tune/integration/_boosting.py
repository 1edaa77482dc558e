"""The arguments that the XGBoost and LightGBM callbacks have in common."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from waypost._util import checks
from waypost._util.errors import UsageError
from waypost.tune.integration._metric_names import MetricNames, Metrics
from waypost.tune.integration._training_call import PROGRESS_FILE

Postprocess = Callable[[dict[str, Any]], dict[str, Any]]


class BoostingOptions:
    def __init__(
        self,
        names: MetricNames,
        filename: str,
        frequency: int,
        checkpoint_at_end: bool,
        postprocess: Postprocess | None,
    ) -> None:
        is_name = isinstance(filename, str) and os.path.basename(filename) == filename
        if not is_name or filename in ("", ".", "..", PROGRESS_FILE):
            raise UsageError(f"filename must be a name of its own with no '/', not {filename!r}.")
        checks.instance("results_postprocessing_fn", postprocess, Callable, "a function")
        self.filename = filename
        self.frequency = checks.whole("frequency", frequency, 0)
        self.checkpoint_at_end = checks.flag("checkpoint_at_end", checkpoint_at_end)
        self.has_postprocess = postprocess is not None
        self._names = names
        self._postprocess = postprocess

    def is_due(self, rounds: int) -> bool:
        return self.frequency > 0 and rounds % self.frequency == 0

    def metrics(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        picked = self._names.pick(scores, "after a round")
        metrics = self._postprocess(picked) if self._postprocess else picked
        if not isinstance(metrics, Mapping):
            raise UsageError(f"results_postprocessing_fn must return a dict, not {metrics!r}.")
        return metrics


class ReportsOnly:
    """Goes before a library's checkpoint callback among the bases, and keeps it from saving."""

    def __init__(
        self, metrics: Metrics = None, results_postprocessing_fn: Postprocess | None = None
    ) -> None:
        super().__init__(  # type: ignore[call-arg]
            metrics, checkpoint_at_end=False, results_postprocessing_fn=results_postprocessing_fn
        )
