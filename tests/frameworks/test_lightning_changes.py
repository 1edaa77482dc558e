"""Lightning trials whose callbacks change the model or its optimizer, and extended ones."""

from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
import torchmetrics
from cases import Pauses, cloned_cases, search_cases
from interrupted import history
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import waypost
from waypost import tune
from waypost.tune.integration.pytorch_lightning import TuneReportCheckpointCallback

BUILT = {"lr": 0.02, "decay": 0.01}
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}

search = partial(search_cases, BUILT)


pytestmark = pytest.mark.usefixtures("two_cpus")


class Model(pl.LightningModule):
    def __init__(self, lr, decay, case):
        super().__init__()
        self.lr, self.decay, self.case = lr, decay, case
        norm = nn.BatchNorm1d(4) if "norm" in case else nn.Identity()
        self.backbone, self.head = nn.Sequential(nn.Linear(3, 4), norm), nn.Linear(4, 1)
        self.dropout, self.samples = nn.Dropout(0.2), torchmetrics.SumMetric()

    def training_step(self, batch):
        self.samples.update(len(batch))
        self.log("samples", self.samples, on_step=False, on_epoch=True)
        assert self.samples.sum_value <= 12  # Each epoch counts from zero.
        group = self.trainer.optimizers[0].param_groups[-1]
        self.log_dict({"rate": group["lr"], "decay": group["weight_decay"], "draw": torch.rand(())})
        return (self.head(self.dropout(self.backbone(batch))) - batch[:, :1]).square().mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        trained = self.head if "backbone" in self.case or "staged" in self.case else self
        optimizer = torch.optim.AdamW(trained.parameters(), self.lr, weight_decay=self.decay)
        if self.case == "one_cycle":
            cycle = lr_scheduler.OneCycleLR(optimizer, self.lr, total_steps=8)
            return [optimizer], [{"scheduler": cycle, "interval": "step"}]
        return [optimizer], [lr_scheduler.StepLR(optimizer, 1, 0.9)]


class Stages(pl.Callback):
    """Changes things once, and has no state of its own."""

    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 1:
            trainer.optimizers[0].add_param_group({"params": model.backbone.parameters()})
            model.head.bias.requires_grad = False
            model.backbone.eval()
            model.dropout.p = 0.5


class SwapsScheduler(pl.Callback):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 2:
            swapped = lr_scheduler.ExponentialLR(trainer.optimizers[0], 0.5)
            trainer.lr_scheduler_configs[0].scheduler = swapped


def train(config, epochs=4):
    case = config["case"]
    torch.set_num_threads(1)
    torch.manual_seed(0)
    callbacks = {
        "backbone": [pl.callbacks.BackboneFinetuning(1, train_bn=False, should_align=False)],
        "staged": [Stages()],
        "swa": [pl.callbacks.StochasticWeightAveraging(0.01, 2, annealing_epochs=3)],
        "ema": [pl.callbacks.EMAWeightAveraging(decay=0.7)],
        "swapped": [SwapsScheduler()],
    }.get(case.split("_")[0], [])
    options = {"max_steps": 2 * epochs} if "steps" in case else {"max_epochs": epochs}
    if "seldom" in case:
        options["check_val_every_n_epoch"] = 3
    trainer = pl.Trainer(
        callbacks=[*callbacks, TuneReportCheckpointCallback()],
        enable_checkpointing=False,
        **options,
        **QUIET,
    )
    data = torch.randn(12, 3, generator=torch.Generator().manual_seed(1))
    trainer.fit(model := Model(**config), DataLoader(data, 6, shuffle=True), DataLoader(data, 12))
    return None if tune.get_context().get_trial_id() else model.state_dict()


def assert_ends_as_alone(result, epochs=4):
    saved = torch.load(Path(result.checkpoint.path, "checkpoint"), weights_only=True)["state_dict"]
    alone = train(result.config, epochs)
    assert result.error is None, result.error
    assert all(torch.equal(saved[name], alone[name]) for name in alone), result.config["case"]


@pytest.mark.slow(seconds=12)
def test_fine_tuning_and_averaging_resume_exactly_and_end_in_the_checkpoint(tmp_path, capfd):
    cases = ["backbone_norm", "staged_norm", "swa", "swa_norm", "swa_seldom", "ema", "swapped"]
    *exact, swapped = search(train, cases, tmp_path, Pauses())
    for result in exact:
        assert_ends_as_alone(result)
    warning = " ".join(capfd.readouterr().err.split())
    assert f"{swapped.metrics['trial_id']}: It was saved with AdamW, ExponentialLR" in warning


@pytest.mark.slow(seconds=8)
def test_an_extended_trial_trains_as_a_longer_one_and_hears_of_a_spent_schedule(tmp_path, capfd):
    cases = ["plain", "steps", "swa", "ema", "one_cycle"]
    *others, one_cycle = search(train, cases, tmp_path)
    experiment = waypost.open_experiment(tmp_path / "run")
    experiment.extend(others, iterations=6)
    for result in list(search(train, cases, tmp_path))[:-1]:
        assert history(result, "training_iteration") == [1, 2, 3, 4, 5, 6]
        assert_ends_as_alone(result, epochs=6)
    assert "is spent" not in " ".join(capfd.readouterr().err.split())

    experiment.extend([others[0], one_cycle], iterations=7)
    plain, *_, one_cycle = search(train, cases, tmp_path)
    assert_ends_as_alone(plain, epochs=7)
    assert one_cycle.error is None and one_cycle.metrics["training_iteration"] == 7
    assert "(OneCycleLR) is spent" in " ".join(capfd.readouterr().err.split())


@pytest.mark.slow(seconds=5)
def test_a_clones_settings_reach_added_groups_and_it_draws_its_own_numbers(tmp_path):
    changes = {case: {"lr": 0.06, "decay": 0.5} for case in ("backbone", "staged")}
    for donor, clone in cloned_cases(BUILT, train, changes, tmp_path).values():
        assert history(clone, "rate")[-2:] == pytest.approx(
            [3 * rate for rate in history(donor, "rate")[-2:]]
        )
        assert history(clone, "decay")[-2:] == [0.5, 0.5]
        assert not set(history(clone, "draw")[-2:]) & set(history(donor, "draw"))
