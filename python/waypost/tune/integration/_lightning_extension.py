"""Lets an extended trial train past the Trainer's `max_epochs` and `max_steps`."""

import sys
from typing import Any

from waypost._tracking import spent_schedule
from waypost.tune.integration import _lightning_stock_callbacks
from waypost.tune.integration._torch_call import TorchCall


class Extension:
    """Keeps the limits just ahead of training, since the user's code may compute with them."""

    def __init__(self, trainer: Any, call: TorchCall) -> None:
        self._trainer, self._call = trainer, call
        self._planned_epochs: int = trainer.max_epochs
        self._planned_steps: int = trainer.max_steps
        self._has_warned = False

    def before_epoch(self, unsent_reports: int = 0) -> None:
        trainer, left = self._trainer, self._call.reports_left() - unsent_reports
        epochs = trainer.fit_loop.epoch_progress.current.processed
        if left > 0:
            if trainer.max_epochs != -1:
                trainer.fit_loop.max_epochs = max(trainer.max_epochs, epochs + 1)
            _lightning_stock_callbacks.average_until(trainer, epochs + left)
            self._allow_steps(left)
        elif unsent_reports and self._is_past_plan():
            # End as any training does, so that the last checkpoint holds what the end changes.
            trainer.fit_loop.max_epochs = epochs

    def before_batch(self) -> None:
        self._allow_steps(self._call.reports_left())
        if not self._is_past_plan():
            return
        trainer = self._trainer
        configs = trainer.lr_scheduler_configs
        for config in configs:
            scheduler = config.scheduler
            # OneCycleLR raises at a step past its end, and its last one overshoots.
            if hasattr(scheduler, "total_steps") and spent_schedule.has_ended(scheduler):
                config.frequency = sys.maxsize
                for group in scheduler.optimizer.param_groups:
                    group["lr"] = group.get("min_lr", group["lr"])
        self._has_warned = self._has_warned or spent_schedule.warn_if_spent(
            trainer.optimizers, [config.scheduler for config in configs], "its length"
        )

    def _allow_steps(self, reports_left: int) -> None:
        step, planned = self._trainer.global_step, self._planned_steps
        # The planned end may make the last report by itself.
        if planned != -1 and reports_left > (step < planned):
            # A batch may step each optimizer, and must not reach the limit.
            ahead = step + len(self._trainer.optimizers) + 1
            self._trainer.fit_loop.epoch_loop.max_steps = max(planned, ahead)

    def _is_past_plan(self) -> bool:
        return bool(
            0 <= self._planned_epochs <= self._trainer.current_epoch
            or 0 <= self._planned_steps <= self._trainer.global_step
        )
