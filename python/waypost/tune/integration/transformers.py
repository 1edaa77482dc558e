"""Pause, clone and resume for the `Trainer` of Hugging Face Transformers."""

import contextlib
import os
import shutil
import sys
from typing import Any, TypeVar

from waypost import tune
from waypost._util import random_state
from waypost._util.errors import UsageError

try:
    import torch
    from transformers import Trainer, TrainerCallback
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, TrainOutput
except ImportError as error:
    raise UsageError("This needs Transformers. Run: pip install 'waypost[transformers]'") from error

from waypost._tracking import spent_schedule
from waypost.tune.integration._metric_names import MetricNames, Metrics
from waypost.tune.integration._torch_call import TorchCall
from waypost.tune.integration._training_call import is_in_trial
from waypost.tune.integration._transformers_data import Stream, warn_if_batches_are_random

__all__ = ["RayTrainReportCallback", "prepare_trainer"]

_AnyTrainer = TypeVar("_AnyTrainer")

# These metrics are logged every logging_steps, which may be after the first report.
_TRAINING_LOGS = {"loss", "grad_norm", "learning_rate"}


class _NothingLeft(Exception):
    """Ends a Trainer that resumes from its last step, which would otherwise take one more."""


class RayTrainReportCallback(TrainerCallback):
    """Reports the latest logged metrics with the Trainer's checkpoint. See `prepare_trainer`.

    `metrics` is a logged name, a list of them, or a dict from the name to report to the logged
    one; by default all are reported. Outside a trial it does nothing.
    """

    CHECKPOINT_NAME = "checkpoint"

    def __init__(self, metrics: Metrics = None) -> None:
        self._names = MetricNames(metrics, "The Trainer", "log it")
        self._prepared: TorchCall | None = None
        self._attempt: TorchCall | None = None  # Set while the Trainer trains in a trial.
        self._loading = contextlib.ExitStack()
        self._training = contextlib.ExitStack()
        self._logged: dict[str, Any] = {}
        self._evaluated_at: int | None = None
        self._reported_at: int | None = None
        self._stream: Stream | None = None
        self._is_resuming = False  # True until the first epoch after a resume begins.
        self._planned_steps = 0
        self._has_warned_of_schedule = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        if not is_in_trial():
            return
        if args.eval_strategy == "no" and args.save_strategy == "no":
            raise UsageError(
                "This Trainer neither evaluates nor saves, so the trial would report nothing. "
                "Set eval_strategy or save_strategy in its TrainingArguments."
            )
        call = self._prepared or TorchCall()
        needs_help = state.global_step == 0 or tune.get_context().config_changed
        if call.checkpoint and needs_help and not self._prepared:
            raise UsageError(
                "The trial has a checkpoint, and this Trainer would ignore it or train with its "
                "donor's settings. Call prepare_trainer(trainer) before trainer.train()."
            )
        call.apply_new_settings()
        call.begin_training(event["model"])
        self._attempt, self._evaluated_at, self._reported_at = call, None, None
        self._training.callback(setattr, args, "output_dir", args.output_dir)
        args.output_dir = _own_directory(args.output_dir)
        self._logged = {name: value for log in state.log_history for name, value in log.items()}
        self._planned_steps, self._is_resuming = state.max_steps, state.global_step > 0
        loader = event.get("train_dataloader")
        if isinstance(getattr(loader, "dataset", None), torch.utils.data.IterableDataset):
            self._stream = Stream(loader)
        elif loader is not None and self._is_resuming and state.epoch % 1:
            warn_if_batches_are_random(loader)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._extend(args, state)
        if self._prepared and self._prepared.checkpoint:
            stopped_early = self._prepared.stays_stopped("stopped_early")
            if stopped_early or state.global_step >= state.max_steps:
                raise _NothingLeft
        if self._stream and self._attempt:
            self._stream.begin_pass()
            if self._is_resuming:
                self._stream.check_resume(self._attempt.notes.get("stream"), args, state.epoch)
        self._is_resuming = False

    def on_step_begin(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        if self._extend(args, state) and state.global_step >= self._planned_steps:
            self._has_warned_of_schedule = self._has_warned_of_schedule or (
                spent_schedule.warn_if_spent(
                    [event["optimizer"]], [event["lr_scheduler"]], "num_train_epochs or max_steps"
                )
            )

    def _extend(self, args: Any, state: Any) -> bool:
        """Keep the last step of an extended trial ahead of it, and say whether it is one."""
        if not (self._prepared and _is_extended(self._prepared, args)):
            return False
        step, planned = state.global_step, self._planned_steps
        # The planned end makes a report by itself, which may be the last one wanted.
        goes_on = step >= planned or self._prepared.reports_left() > 1
        state.max_steps = max(planned, step + 2) if goes_on else planned
        return True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._loading.close()  # The random states are the last thing read, in the first step.
        if self._attempt and args.eval_strategy == "steps" and state.global_step >= state.max_steps:
            control.should_evaluate = True  # Version 4 would leave the final weights unreported.

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        stops_early = control.should_training_stop and step < state.max_steps
        if self._attempt and stops_early and self._reported_at != step:
            # The Trainer would not report the steps since its last save.
            control.should_evaluate = args.eval_strategy != "no" and self._evaluated_at != step
            control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, **event: Any) -> None:
        self._logged.update(event["logs"], step=state.global_step)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._evaluated_at = state.global_step
        if self._attempt and not _saves_with_evaluations(args, state):
            control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_scored = args.eval_strategy == "no" or self._evaluated_at == state.global_step
        if not (self._attempt and is_scored) or self._attempt.is_in_history:
            return
        self._evaluated_at, self._reported_at = None, state.global_step
        self._names.require(self._logged, "among those logged", but=_TRAINING_LOGS)
        metrics = self._names.present_in(self._logged)
        stopped_early = control.should_training_stop and state.global_step < state.max_steps
        if args.world_size > 1 and torch.distributed.is_initialized():
            torch.distributed.barrier()  # Every rank writes into the directory.
        notes = {"stopped_early": stopped_early, "stream": self._stream and self._stream.place()}
        self._attempt.capture_attributes()
        with self._attempt.reporting(metrics, **notes) as directory:
            if state.is_world_process_zero:
                saved = os.path.join(
                    args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}"
                )
                transfer = shutil.move if args.save_strategy == "no" else shutil.copytree
                transfer(saved, os.path.join(directory, self.CHECKPOINT_NAME))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end()

    def _end(self) -> None:
        self._attempt = self._prepared = self._stream = None
        self._loading.close()
        self._training.close()


def prepare_trainer(trainer: _AnyTrainer) -> _AnyTrainer:
    """Have `trainer.train()` report, resume from the trial's checkpoint, and keep a clone's config.

    It changes the trainer in place and returns it, with a `RayTrainReportCallback` if it had none.
    Outside a trial it changes nothing.
    """
    given: Any = trainer
    if not isinstance(given, Trainer):
        raise UsageError(
            f"prepare_trainer takes a transformers.Trainer, not a {type(trainer).__name__}."
        )
    if is_in_trial() and not hasattr(given, "_waypost_resumer"):
        _Resumer(given)
    return trainer


class _Resumer:
    """Stands in for some of a Trainer's methods, since its callbacks come too late for a load."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._train, self._create_scheduler = trainer.train, trainer.create_scheduler
        self._attempt: TorchCall | None = None
        trainer.train, trainer.create_scheduler = self.train, self.create_scheduler
        self._load_rng_state, trainer._load_rng_state = trainer._load_rng_state, self.load_rng_state
        if hasattr(trainer, "set_initial_training_values"):  # Older versions cannot be extended.
            self._plan = trainer.set_initial_training_values
            trainer.set_initial_training_values = self.plan
        trainer._waypost_resumer = self

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        callback = self._callback()
        self._attempt = callback._prepared = TorchCall()
        try:
            if checkpoint := self._attempt.checkpoint:
                directory = callback._loading.enter_context(checkpoint.as_directory())
                resume_from_checkpoint = os.path.join(directory, callback.CHECKPOINT_NAME)
                self._check_resumable(resume_from_checkpoint)
            return self._train(resume_from_checkpoint, *args, **kwargs)
        except _NothingLeft:
            return self._finish()
        finally:
            self._attempt = None
            callback._end()

    def create_scheduler(self, *args: Any, **kwargs: Any) -> Any:
        scheduler = self._create_scheduler(*args, **kwargs)
        if self._attempt:
            self._attempt.record_settings([self._trainer.optimizer, self._trainer.lr_scheduler])
        return scheduler

    def load_rng_state(self, checkpoint: str | None) -> None:
        if self._attempt and self._attempt.training_seed is not None:
            random_state.seed_all(self._attempt.training_seed)
        else:
            self._load_rng_state(checkpoint)

    def plan(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Lift an extended trial's limit on epochs. Its schedule keeps the planned length."""
        epochs, *rest = self._plan(*args, **kwargs)
        is_extended = self._attempt and _is_extended(self._attempt, self._trainer.args)
        return (sys.maxsize if is_extended else epochs, *rest)

    def _callback(self) -> RayTrainReportCallback:
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, RayTrainReportCallback):
                return callback
        self._trainer.add_callback(added := RayTrainReportCallback())
        return added

    def _check_resumable(self, directory: str) -> None:
        if self._trainer.args.save_only_model:
            raise UsageError(
                "The trial cannot resume, because save_only_model leaves out the optimizer. "
                "Remove it from the TrainingArguments, and start the search again."
            )
        if not os.path.isdir(directory):
            raise UsageError(
                f"The trial resumes from {os.path.dirname(directory)}, which has no "
                f"'{os.path.basename(directory)}' directory. Put the Trainer's files in one."
            )

    def _finish(self) -> Any:
        trainer = self._trainer
        if trainer.args.load_best_model_at_end and trainer.state.best_model_checkpoint:
            trainer._load_best_model()
        trainer.callback_handler.on_train_end(trainer.args, trainer.state, trainer.control)
        trainer.is_in_train = False
        return TrainOutput(trainer.state.global_step, 0.0, {})


def _is_extended(call: TorchCall, args: Any) -> bool:
    # A Trainer that saves only its best might never report again.
    return call.reports_left() > 0 and args.save_strategy != "best"


def _own_directory(output_dir: str) -> str:
    """An output directory for this trial alone, so that trials never mix their checkpoints."""
    trial = tune.get_context().get_trial_id()
    if trial not in os.path.abspath(output_dir):
        os.makedirs(output_dir := os.path.join(output_dir, trial), exist_ok=True)
    return output_dir


def _saves_with_evaluations(args: Any, state: Any) -> bool:
    """Whether each of the Trainer's own saves comes right after an evaluation."""
    if args.save_strategy == args.eval_strategy == "steps":
        return bool(state.save_steps and state.save_steps % state.eval_steps == 0)
    return args.save_strategy in (args.eval_strategy, "best") or args.eval_strategy == "no"
