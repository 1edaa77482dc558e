"""Completes the resume of Lightning's own fine-tuning and weight-averaging callbacks."""

import sys
from typing import Any

from waypost.tune.integration import _lightning_model_state
from waypost.tune.integration._lightning_packages import AVERAGING, FINETUNING


def finetuning(trainer: Any) -> list[Any]:
    return [each for each in trainer.callbacks if isinstance(each, FINETUNING)]


def _averaging(trainer: Any) -> list[Any]:
    return [each for each in trainer.callbacks if isinstance(each, AVERAGING)]


def keep_built_groups(trainer: Any) -> None:
    """Stop the callbacks from replacing the optimizers' groups, which hold a clone's settings."""
    for callback in finetuning(trainer):
        callback._restarting = False


def scale_backbone_rate(trainer: Any, factor: float) -> None:
    """Follow a clone's change of rate, since BackboneFinetuning derives each rate from its last."""
    for callback in finetuning(trainer):
        if getattr(callback, "previous_backbone_lr", None) and not callback.backbone_initial_lr:
            callback.previous_backbone_lr *= factor


def resume_averaging(trainer: Any, in_mid_epoch: bool) -> None:
    """Set the averaging up again. It does so itself only at the start of an epoch that averages."""
    model = trainer.lightning_module
    for callback in _averaging(trainer):
        if callback._scheduler_state is not None:
            place = callback._max_epochs, callback._latest_update_epoch
            callback._max_epochs = callback._latest_update_epoch = sys.maxsize  # Only set up.
            callback.on_train_epoch_start(trainer, model)
            callback._max_epochs, callback._latest_update_epoch = place
        if in_mid_epoch and trainer.current_epoch == callback.swa_end + 1:
            # This epoch only measures the batch norms, whose sums so far the hook would reset.
            weights = _lightning_model_state.copy_of_weights(model)
            callback.on_train_epoch_start(trainer, model)
            _lightning_model_state.set_weights(model, weights)


def average_until(trainer: Any, epochs: int) -> None:
    """Have the averaging go on in a training that now lasts this many epochs."""
    for callback in _averaging(trainer):
        if callback._max_epochs != -1:
            # With batch norms, the last epoch measures them.
            last = epochs - bool(callback._model_contains_batch_norm)
            callback._max_epochs = max(callback._max_epochs, last)
