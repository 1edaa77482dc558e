import os
import tempfile
from pathlib import Path

from ray import tune

SCORES = [3, 9, 1, 7, 7, 2]


def train(config):
    for score in SCORES:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "score").write_text(str(score))
            tune.report({"score": score}, checkpoint=tune.Checkpoint.from_directory(directory))


class Steps(tune.Trainable):
    def step(self):
        self.score = SCORES[self.iteration]
        return {"score": self.score, "done": self.iteration == 4}

    def save_checkpoint(self, directory):
        Path(directory, "score").write_text(str(self.score))


def kept(trainable, **options):
    run_config = tune.RunConfig(
        storage_path=os.path.abspath("runs"),
        checkpoint_config=tune.CheckpointConfig(**options),
        verbose=0,
    )
    (result,) = tune.Tuner(trainable, run_config=run_config).fit()
    with result.get_best_checkpoint("score", "max").as_directory() as directory:
        best = Path(directory, "score").read_text()
    return {
        "on disk": sorted(path.name for path in Path(result.path).glob("checkpoint_*")),
        "latest": os.path.basename(result.checkpoint.path),
        "ranked": [metrics["training_iteration"] for _, metrics in result.best_checkpoints],
        "best": best,
    }


answer = [
    kept(train),
    kept(train, num_to_keep=2),
    kept(train, num_to_keep=2, checkpoint_score_attribute="score"),
    kept(train, num_to_keep=1, checkpoint_score_attribute="score", checkpoint_score_order="min"),
    kept(Steps),
    kept(Steps, checkpoint_frequency=2),
    kept(Steps, checkpoint_frequency=2, checkpoint_at_end=False, num_to_keep=1),
]
