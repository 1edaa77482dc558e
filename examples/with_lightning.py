"""Population-based training of a Lightning module. Kill it and run it again: it continues."""

import sys
from typing import Any

import lightning.pytorch as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from waypost import tune
from waypost.tune.integration.pytorch_lightning import TuneReportCheckpointCallback


class Classifier(pl.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("accuracy", (self.net(batch[0]).argmax(dim=1) == batch[1]).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams["lr"])


def points_in_a_circle(seed: int) -> TensorDataset:
    points = torch.randn(256, 2, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(points, (points.norm(dim=1) < 1.2).long())


def train(config: dict[str, Any]) -> None:
    trainer = pl.Trainer(
        max_epochs=6,
        callbacks=[TuneReportCheckpointCallback()],  # Reports, saves and resumes.
        enable_checkpointing=False,
        enable_progress_bar=False,
        logger=False,
    )
    trainer.fit(
        Classifier(config["lr"]),
        DataLoader(points_in_a_circle(0), batch_size=32, shuffle=True),
        DataLoader(points_in_a_circle(1), batch_size=256),
    )


rates = {"lr": tune.loguniform(1e-3, 1e-1)}
results = tune.Tuner(
    train,
    param_space=rates,
    tune_config=tune.TuneConfig(
        metric="accuracy",
        mode="max",
        num_samples=4,
        seed=0,
        scheduler=tune.schedulers.PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=3,
            hyperparam_mutations=rates,
            keep_in_range=True,
        ),
    ),
    run_config=tune.RunConfig(
        name="lightning", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
winner = Classifier.load_from_checkpoint(f"{best.checkpoint.path}/checkpoint")
print(f"Reloaded a model with lr {winner.hparams['lr']:.4f}")
print(f"Its accuracy is {best.metrics['accuracy']:.4f}")
