import os

from ray import tune

CURVES = {"peaks": [1, 9, 2], "climbs": [2, 3, 5], "steady": [4.5, 4.5, 4.5]}
COMMON = {"storage_path": os.path.abspath("runs"), "verbose": 0}


class Curve(tune.Trainable):
    def setup(self, config):
        self.total = 0

    def step(self):
        score = CURVES[self.config["curve"]][self.iteration % 3]
        self.total += score
        return {"score": score, "total": self.total}

    def save_checkpoint(self, directory):
        return {"total": self.total}

    def load_checkpoint(self, state):
        self.total = state["total"]


def fails(config):
    raise ValueError("always")


analysis = tune.run(
    Curve,
    config={"curve": tune.grid_search(list(CURVES))},
    metric="score",
    mode="max",
    stop={"training_iteration": 3},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
    **COMMON,
)
peaks = analysis.get_best_trial(scope="all")
warm = tune.run(
    Curve,
    config={"curve": "steady"},
    restore=analysis.get_best_checkpoint(peaks).path,
    stop={"total": 18},
    **COMMON,
)
reopened = tune.ExperimentAnalysis(analysis.experiment_path, default_metric="score")
try:
    tune.run(fails, **COMMON)
except tune.TuneError as error:
    raised = "Trials did not complete" in str(error)

answer = {
    "best": [analysis.best_config, analysis.best_result["score"], analysis.best_trial.status],
    "by scope": [analysis.get_best_config(scope=each) for each in ("all", "avg", "last-5-avg")],
    "checkpoints": [
        os.path.basename(each.path)
        for each in (
            analysis.best_checkpoint,
            analysis.get_best_checkpoint(peaks),
            analysis.get_last_checkpoint(peaks),
        )
    ],
    "statistics": peaks.metric_analysis["score"],
    "last rows": sorted(analysis.results_df["score"]),
    "best rows": sorted(analysis.dataframe("score", "max")["score"]),
    "columns": [sorted(analysis.results_df.columns), sorted(analysis.dataframe().columns)],
    "curve": analysis.best_dataframe["score"].tolist(),
    "reopened": reopened.get_best_config(mode="min"),
    "warm start": [warm.trials[0].last_result[key] for key in ("total", "training_iteration")],
    "raised": raised,
    "not raised": tune.run(fails, raise_on_failed_trial=False, **COMMON).trials[0].status,
}
