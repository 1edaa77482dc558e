"""Saves and resumes one `Trainer.fit`. All use of Lightning's private names is here."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._util import random_state
from waypost._util.errors import UsageError
from waypost.tune.integration._lightning_io import WaypostCheckpointIO
from waypost.tune.integration._lightning_packages import ASYNC_PLUGINS, TorchCheckpointIO
from waypost.tune.integration._torch_call import TorchCall


class Fit:
    def __init__(self, trainer: Any, filename: str) -> None:
        self.call = TorchCall()
        self._trainer = trainer
        self._between_epochs = False
        # The saved random states are kept here until they are restored.
        self._random_states = self.call.notes.get("random_states")
        self._after_epoch: list[Callable[[], None]] = []
        trainer.fit_loop.on_advance_end = self._end_epoch
        if checkpoint := self.call.checkpoint:
            self._load_instead(checkpoint, self.call.notes.get("filename", filename))

    def on_optimizers_built(self) -> None:
        schedulers = [config.scheduler for config in self._trainer.lr_scheduler_configs]
        self.call.record_settings([*self._trainer.optimizers, *schedulers])
        # EarlyStopping's verdict is not in Lightning's checkpoint.
        self._trainer.should_stop |= self.call.stays_stopped("should_stop")

    def on_restored(self) -> None:
        self.call.apply_new_settings()
        # On SIGTERM, Lightning's handler would exit with no save, as if the trial had finished.
        self._trainer._signal_connector.teardown()
        if self.call.notes:
            _before_next_call(self._trainer.fit_loop, "on_advance_start", self._resume_loop)

    def after_this_epoch(self, action: Callable[[], None]) -> None:
        self._after_epoch.append(action)

    def close(self) -> None:
        vars(self._trainer.fit_loop).pop("on_advance_end", None)
        # If no epoch was left to run, the code after `fit` still needs the saved random states.
        self._restore_random_states()

    def _end_epoch(self) -> None:
        """Run the epoch's deferred saves.

        A hook cannot do this, because every hook runs before ReduceLROnPlateau's step.
        """
        loop = self._trainer.fit_loop
        type(loop).on_advance_end(loop)
        self._between_epochs = True
        while self._after_epoch:
            self._after_epoch.pop(0)()
        self._between_epochs = False

    def report(self, metrics: Mapping[str, Any], filename: str) -> None:
        trainer = self._trainer
        with self.call.reporting(
            metrics,
            filename=filename,
            between_epochs=self._between_epochs,
            should_stop=bool(trainer.should_stop),
            reloaded_at=trainer.fit_loop._last_train_dl_reload_epoch,
            random_states=random_state.plain_global_states(),
        ) as directory:
            plugin = trainer.strategy.checkpoint_io
            if isinstance(plugin, (WaypostCheckpointIO, *ASYNC_PLUGINS)):
                # The file must be whole when it is reported.
                trainer.strategy.checkpoint_io = TorchCheckpointIO()
            try:
                trainer.save_checkpoint(os.path.join(directory, filename), weights_only=False)
            finally:
                trainer.strategy.checkpoint_io = plugin

    def _load_instead(self, checkpoint: Checkpoint, filename: str) -> None:
        """Have `fit` load this checkpoint.

        It chooses `ckpt_path` before any hook, so patch the load.
        """
        connector = self._trainer._checkpoint_connector

        def load(*_: Any, **__: Any) -> None:
            del connector.resume_start
            # The trial wrote the file itself, and its hyperparameters may be of any class.
            has_option = "weights_only" in inspect.signature(connector.resume_start).parameters
            options = {"weights_only": False} if has_option else {}
            with checkpoint.as_directory() as directory:
                if not os.path.exists(path := os.path.join(directory, filename)):
                    raise UsageError(
                        f"The trial resumes from {directory}, which has no '{filename}'. Give "
                        "the callback the filename of the Lightning checkpoint there."
                    )
                connector.resume_start(path, **options)

        connector.resume_start = load

    def _resume_loop(self) -> None:
        notes, loop = self.call.notes, self._trainer.fit_loop
        if notes["between_epochs"]:
            # Begin the epoch as an unbroken run does. A resuming loop would keep the order that
            # it drew while setting up, and with max_steps would count an empty epoch first.
            loop._restarting = loop._resuming_from_checkpoint = False
            loop.epoch_loop.restarting = False
            for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
                if hasattr(each, "reset_restart_stage"):
                    each.reset_restart_stage()
            loop._last_train_dl_reload_epoch = notes["reloaded_at"]
        self._restore_random_states()

    def _restore_random_states(self) -> None:
        if self._random_states:
            random_state.set_plain_global_states(self._random_states)
        self._random_states = None


def _before_next_call(owner: Any, method: str, action: Callable[[], None]) -> None:
    def act_and_call() -> None:
        delattr(owner, method)
        action()
        getattr(owner, method)()

    setattr(owner, method, act_and_call)
