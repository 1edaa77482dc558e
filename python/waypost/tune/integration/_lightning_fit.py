"""Saves and resumes one `Trainer.fit`, at places in its loop where Lightning has no hook."""

import contextlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from waypost import tune
from waypost._checkpoint import Checkpoint
from waypost._util import random_state, user_warnings
from waypost._util.errors import UsageError
from waypost.tune.integration import _lightning_model_state as model_state
from waypost.tune.integration import _lightning_stock_callbacks as stock_callbacks
from waypost.tune.integration._lightning_extension import Extension
from waypost.tune.integration._lightning_io import WaypostCheckpointIO
from waypost.tune.integration._lightning_packages import ASYNC_PLUGINS, TorchCheckpointIO
from waypost.tune.integration._torch_call import TorchCall

# Under other strategies, a rank's parameters may be shards or placeholders.
_WHOLE_MODEL_STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy")

_Report = tuple[Mapping[str, Any], str]  # The metrics, and the name of Lightning's file.


class Fit:
    def __init__(self, trainer: Any, filename: str, reports_regularly: bool) -> None:
        self.call = TorchCall()
        self._trainer = trainer
        self._between_epochs = False
        # The saved random states are kept here until they are restored.
        self._random_states = self.call.notes.get("random_states")
        self._training_seed = self.call.training_seed
        self._after_epoch: list[Callable[[], None]] = []
        # Training on would never end if it brought no more reports.
        self._may_extend = reports_regularly and self.call.reports_left() > 0
        self._extension: Extension | None = None
        self._built_groups: list[int] = []
        self._built_modes: model_state.Modes = {}
        self._modes_to_restore: model_state.Modes = self.call.notes.get("modes", {})
        self._last_report: _Report | None = self.call.notes.get("last_report")
        self._held_reports: list[_Report] | None = None  # Those that wait for training to end.
        trainer.fit_loop.on_advance_end = self._end_epoch
        trainer.fit_loop.on_run_end = self._end_training
        connector = trainer._checkpoint_connector
        _around_next_call(connector, "restore_training_state", self._prepare_load, self._loaded)
        if "groups" in self.call.notes:
            _around_next_call(
                connector,
                "restore_callbacks",
                after=lambda: stock_callbacks.keep_built_groups(trainer),
            )
        if checkpoint := self.call.checkpoint:
            self._load_instead(checkpoint, self.call.notes.get("filename", filename))

    def on_optimizers_built(self) -> None:
        schedulers = [config.scheduler for config in self._trainer.lr_scheduler_configs]
        self.call.record_settings([*self._trainer.optimizers, *schedulers])
        # EarlyStopping's verdict is not in Lightning's checkpoint.
        self._trainer.should_stop |= self.call.stays_stopped("should_stop")

    def on_restored(self) -> None:
        self._apply_new_settings()
        # On SIGTERM, Lightning's handler would exit with no save, as if the trial had finished.
        self._trainer._signal_connector.teardown()
        _around_next_call(self._trainer.fit_loop, "on_advance_start", self._begin_loop)

    def before_batch(self) -> None:
        if self._extension:
            self._extension.before_batch()

    def after_this_epoch(self, action: Callable[[], None]) -> None:
        self._after_epoch.append(action)

    def close(self) -> None:
        for method in ("on_advance_start", "on_advance_end", "on_run_end"):
            vars(self._trainer.fit_loop).pop(method, None)
        # If no epoch was left to run, the code after `fit` still needs these.
        if not self._built_modes:
            self.call.begin_training(self._trainer.lightning_module)
        self._restore_modes()
        self._restore_random_states()

    def _prepare_load(self) -> None:
        trainer, notes = self._trainer, self.call.notes
        self._built_groups = [len(each.param_groups) for each in trainer.optimizers]
        model_state.add_saved_groups(
            trainer.lightning_module, trainer.optimizers, notes.get("groups", [])
        )
        if self._may_extend:
            self._extension = Extension(trainer, self.call)
        # Lightning refuses a checkpoint from beyond max_epochs, as an extended trial's is.
        if 0 <= trainer.max_epochs < notes.get("epoch", 0):
            trainer.fit_loop.max_epochs = notes["epoch"]

    def _loaded(self) -> None:
        if self._extension:
            self._extension.before_epoch()

    def _apply_new_settings(self) -> None:
        optimizers = self._trainer.optimizers
        rate = optimizers[0].param_groups[0].get("lr") if optimizers else None
        with contextlib.ExitStack() as stack:
            for optimizer, built in zip(optimizers, self._built_groups, strict=False):
                stack.enter_context(model_state.added_groups_following(optimizer, built))
            self.call.apply_new_settings()
        if rate:
            factor = float(optimizers[0].param_groups[0]["lr"] / rate)
            stock_callbacks.scale_backbone_rate(self._trainer, factor)

    def _end_epoch(self) -> None:
        """Run the epoch's deferred saves.

        A hook cannot do this, because every hook runs before ReduceLROnPlateau's step.
        """
        loop = self._trainer.fit_loop
        type(loop).on_advance_end(loop)
        self._held_reports = []
        while self._after_epoch:
            self._after_epoch.pop(0)()
        # A trial that logs nothing would never reach its number of reports.
        if self._extension and (self._held_reports or self._last_report or self.call.notes):
            self._extension.before_epoch(unsent_reports=len(self._held_reports))
        if not self._is_trained():
            self._send_held_reports(modes=self._changed_modes())

    def _is_trained(self) -> bool:
        trainer, loop = self._trainer, self._trainer.fit_loop
        return bool(
            0 <= trainer.max_epochs <= loop.epoch_progress.current.processed
            or 0 <= trainer.max_steps <= trainer.global_step
            or (trainer.should_stop and loop._can_stop_early)
        )

    def _end_training(self) -> None:
        """Save after the hooks at the end of training, which may put averages into the model."""
        trainer, model = self._trainer, self._trainer.lightning_module
        self._held_reports = held = self._held_reports or []
        modes, weights = self._changed_modes(), {}
        is_whole = type(trainer.strategy).__name__ in _WHOLE_MODEL_STRATEGIES
        if is_whole and not self.call.is_in_history:
            weights = model_state.copy_of_weights(model)
        type(trainer.fit_loop).on_run_end(trainer.fit_loop)
        weights = model_state.since_replaced(model, weights)
        if is_whole and not held and self._last_report:
            has_changed = trainer.strategy.reduce_boolean_decision(bool(weights), all=False)
            held += [self._last_report] if has_changed else []
        # An extension or a clone trains on from the weights as they were before those hooks.
        self._send_held_reports(modes=modes, weights_in_training=weights)

    def _send_held_reports(self, **notes: Any) -> None:
        held, self._held_reports = self._held_reports or [], None
        self._between_epochs = True
        for metrics, filename in held:
            self._save_and_report(metrics, filename, **notes)
        self._between_epochs = False

    def report(self, metrics: Mapping[str, Any], filename: str) -> None:
        if self._held_reports is None:
            self._save_and_report(metrics, filename, modes=self._changed_modes())
        else:
            self._held_reports.append((metrics, filename))

    def _changed_modes(self) -> model_state.Modes:
        """The modes that training has changed. The others are left to a clone's own config."""
        if not self._built_modes:
            return self._modes_to_restore
        trainer = self._trainer
        modes = model_state.modes_of(trainer.lightning_module)
        if trainer.validating:
            # Validation has put every module in eval mode, and remembers how they were.
            before = getattr(trainer.fit_loop.epoch_loop.val_loop, "_module_mode", None)
            for name, _ in trainer.lightning_module.named_modules():
                modes[name, "training"] = before.mode.get(name, True) if before else True
        return {key: mode for key, mode in modes.items() if self._built_modes.get(key) != mode}

    def _save_and_report(self, metrics: Mapping[str, Any], filename: str, **notes: Any) -> None:
        trainer, self._last_report = self._trainer, (metrics, filename)
        # In a validation, the model may hold outputs that a later hook would have cleared.
        if not trainer.validating:
            self.call.capture_attributes()
        with self.call.reporting(
            metrics,
            **notes,
            filename=filename,
            last_report=self._last_report,
            epoch=trainer.current_epoch,
            groups=model_state.groups_of(trainer.lightning_module, trainer.optimizers),
            optimizing=self._optimizing(),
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

    def _begin_loop(self) -> None:
        self._built_modes = model_state.modes_of(self._trainer.lightning_module)
        self.call.begin_training(self._trainer.lightning_module)
        if self.call.notes:
            self._resume_loop()
        self._restore_random_states()

    def _resume_loop(self) -> None:
        trainer, notes, loop = self._trainer, self.call.notes, self._trainer.fit_loop
        if notes["between_epochs"]:
            # Begin the epoch as an unbroken run does. A resuming loop would keep the order that
            # it drew while setting up, and with max_steps would count an empty epoch first.
            loop._restarting = loop._resuming_from_checkpoint = False
            loop.epoch_loop.restarting = False
            for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
                if hasattr(each, "reset_restart_stage"):
                    each.reset_restart_stage()
            loop._last_train_dl_reload_epoch = notes["reloaded_at"]
        model_state.set_weights(trainer.lightning_module, notes.pop("weights_in_training", {}))
        stock_callbacks.resume_averaging(trainer, in_mid_epoch=not notes["between_epochs"])
        self._restore_modes()
        self._warn_of_lost_state()

    def _optimizing(self) -> list[str]:
        schedulers = [config.scheduler for config in self._trainer.lr_scheduler_configs]
        return [type(each).__name__ for each in (*self._trainer.optimizers, *schedulers)]

    def _warn_of_lost_state(self) -> None:
        notes, built = self.call.notes, self._optimizing()
        if notes.get("optimizing", built) != built and not tune.get_context().config_changed:
            user_warnings.warn(
                "lightning",
                f"It was saved with {', '.join(notes['optimizing'])}, but resumes with "
                f"{', '.join(built)}. Code that replaces an optimizer or a scheduler in training "
                "must do so again in on_fit_start when the trial resumes.",
                "optimizers",
            )
        if "modes" not in notes and (callbacks := stock_callbacks.finetuning(self._trainer)):
            name = type(callbacks[0]).__name__
            user_warnings.warn(
                "lightning",
                f"Its checkpoint is from Waypost 0.1, which did not save what {name} had unfrozen. "
                "Those layers are frozen again, unless the trial runs from scratch.",
                name,
            )

    def _restore_modes(self) -> None:
        model_state.set_modes(self._trainer.lightning_module, self._modes_to_restore)
        self._modes_to_restore = {}

    def _restore_random_states(self) -> None:
        if self._training_seed is not None:
            random_state.seed_all(self._training_seed)
        elif self._random_states:
            random_state.set_plain_global_states(self._random_states)
        self._random_states = self._training_seed = None


def _around_next_call(
    owner: Any,
    method: str,
    before: Callable[[], None] = lambda: None,
    after: Callable[[], None] = lambda: None,
) -> None:
    def act_and_call() -> None:
        delattr(owner, method)
        before()
        getattr(owner, method)()
        after()

    setattr(owner, method, act_and_call)
