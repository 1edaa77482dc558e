import os

import lightning.pytorch as pl
import pytest
import torch

from waypost import UsageError, train
from waypost.train.lightning import (
    RayDDPStrategy,
    RayLightningEnvironment,
    RayTrainReportCallback,
    prepare_trainer,
)
from waypost.train.torch import TorchTrainer
from waypost.tune.integration.pytorch_lightning import TuneReportCallback

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Line(pl.LightningModule):
    def __init__(self, crash_marker=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(3.0))
        self.crash_marker = crash_marker

    def training_step(self, x):
        is_due = self.crash_marker and (self.current_epoch, self.global_rank) == (2, 1)
        if is_due and not os.path.exists(self.crash_marker):
            os.mkdir(self.crash_marker)
            os._exit(1)
        return (self.weight * x - x).square().mean()

    def on_train_epoch_end(self):
        self.log("weight", self.weight, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)


def batches(size):
    # One batch for each epoch, so the order of the samples does not matter.
    return torch.utils.data.DataLoader(torch.arange(8.0) / 8, size)


pytestmark = pytest.mark.usefixtures("two_cpus")


def on_ranks(config):
    with pytest.raises(UsageError, match="would use 1 of the trial's 2 ranks"):
        prepare_trainer(pl.Trainer(**QUIET))
    trainer = pl.Trainer(
        max_epochs=4,
        devices="auto",
        accelerator="auto",
        strategy=RayDDPStrategy(find_unused_parameters=True),
        plugins=[RayLightningEnvironment()],
        callbacks=[RayTrainReportCallback(), TuneReportCallback({"last": "weight"}, "train_end")],
        **QUIET,
    )
    prepare_trainer(trainer).fit(Line(config["marker"]), batches(4))


def trained_alone():
    model = Line()
    pl.Trainer(max_epochs=4, accelerator="cpu", **QUIET).fit(model, batches(8))
    return model.weight.item()


def test_two_ranks_of_which_one_dies_end_as_one_process_would(tmp_path):
    result = TorchTrainer(
        on_ranks,
        train_loop_config={"marker": str(tmp_path / "crashed")},
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig("ranks", tmp_path, failure_config=train.FailureConfig(1)),
    ).fit()
    assert (tmp_path / "crashed").exists()
    progress = result.metrics_dataframe[["epoch", "step"]].dropna().values.tolist()
    assert progress == [[0, 1], [1, 2], [2, 3], [3, 4]]
    with result.checkpoint.as_directory() as directory:
        saved = Line.load_from_checkpoint(f"{directory}/{RayTrainReportCallback.CHECKPOINT_NAME}")
    (last,) = result.metrics_dataframe["last"].dropna()
    assert [saved.weight.item(), last] == pytest.approx([trained_alone()] * 2)
    assert len(result.best_checkpoints) == 4  # The older callback saved none.
