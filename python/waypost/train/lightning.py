"""Ray Train's names for running Lightning on a trial's ranks."""

from typing import Any, TypeVar

from waypost import tune
from waypost._util.errors import UsageError
from waypost.tune.integration._lightning_packages import DDPStrategy, Environment
from waypost.tune.integration.pytorch_lightning import TuneReportCheckpointCallback

# isort: split
# This import comes last, since those above say what to install if torch is missing.
from waypost.train._torch_ranks import get_device

__all__ = ["RayDDPStrategy", "RayLightningEnvironment", "RayTrainReportCallback", "prepare_trainer"]

_AnyTrainer = TypeVar("_AnyTrainer")


class RayDDPStrategy(DDPStrategy):
    """Lightning's DDPStrategy, with its arguments, on the trial's ranks whatever `devices` is."""

    @property
    def root_device(self) -> Any:
        return get_device()

    @property
    def distributed_sampler_kwargs(self) -> dict[str, int]:
        return {"num_replicas": self.world_size, "rank": self.global_rank}


class RayLightningEnvironment(Environment):
    """The plugin that tells Lightning this rank's place in the trial."""

    def world_size(self) -> int:
        return tune.get_context().get_world_size()

    def global_rank(self) -> int:
        return tune.get_context().get_world_rank()

    def local_rank(self) -> int:
        return tune.get_context().get_local_rank()

    def node_rank(self) -> int:
        return tune.get_context().get_node_rank()

    def teardown(self) -> None:
        """Lightning's own would remove WORLD_SIZE, which a later `fit` needs."""


class RayTrainReportCallback(TuneReportCheckpointCallback):
    """After each epoch, reports all that was logged, `epoch` and `step`, with a checkpoint.

    `fit` resumes from the trial's checkpoint, in which Lightning's file is CHECKPOINT_NAME.
    """

    CHECKPOINT_NAME = "checkpoint.ckpt"

    def __init__(self) -> None:
        super().__init__(filename=self.CHECKPOINT_NAME, on="train_epoch_end")
        self._progress: dict[str, int] = {}

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        # The report comes once Lightning has counted the next epoch.
        self._progress = {"epoch": trainer.current_epoch, "step": trainer.global_step}
        self._handle("train_epoch_end", trainer)

    def _metrics_in(self, logged: dict[str, Any]) -> dict[str, Any]:
        return super()._metrics_in(logged) | self._progress


def prepare_trainer(trainer: _AnyTrainer) -> _AnyTrainer:
    """Check that a Lightning Trainer trains on all of the trial's ranks, and return it."""
    seen, ranks = getattr(trainer, "world_size", None), tune.get_context().get_world_size()
    if seen is None:
        raise UsageError(
            f"prepare_trainer takes Lightning's Trainer, not a {type(trainer).__name__}."
        )
    if seen != ranks:
        raise UsageError(
            f"The Trainer would use {seen} of the trial's {ranks} ranks. Give it "
            "strategy=RayDDPStrategy() and plugins=[RayLightningEnvironment()]."
        )
    return trainer
