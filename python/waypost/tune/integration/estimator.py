"""Trials that train a TensorFlow Estimator. TensorFlow 2.15 is the last that has them."""

import contextlib
import inspect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from waypost import _core, tune
from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, local_path
from waypost._worker import session as sessions

try:
    import tensorflow as tf

    _SessionRunHook: Any = tf.estimator.SessionRunHook
except (ImportError, AttributeError):
    raise ImportError(
        "Estimators need TensorFlow 2.15 or older: pip install 'waypost[estimator]'."
    ) from None

__all__ = ["RunHook", "run_estimator", "save_model"]


class RunHook(_SessionRunHook):
    """A training hook that can also keep files of its own in the trial's checkpoints."""

    def on_checkpoint_load(self, checkpoint_dir: str) -> None:
        """Before the estimator is built. Only read from the directory, and only during the call."""

    def on_checkpoint_end(self, checkpoint_dir: str) -> None:
        """On the chief, once the model is in the directory."""


def run_estimator(
    build: Callable[[str], Any], train_spec: Any, eval_spec: Any, length: Any = None, **periods: Any
) -> None:
    """Train the estimator that `build(model_dir)` gives, reporting each evaluation.

    `length` and `periods` are as for `tune.workloads`; the length is by default the spec's
    `max_steps`. The training input must be a `tf.data.Dataset` of at least that many batches.
    """
    hooks = [hook for hook in train_spec.hooks if isinstance(hook, RunHook)]
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            for hook in hooks:
                hook.on_checkpoint_load(directory)
    with _private_directory() as model_dir:
        estimator = build(model_dir)
        if getattr(estimator, "model_dir", None) != model_dir:
            raise UsageError("build must return an Estimator with the model_dir that it is given.")
        runner = _WorkloadHook(estimator, eval_spec, hooks)
        length = train_spec.max_steps if length is None else length
        runner.start(tune.workloads(length, save=runner.save, **periods))
        if runner.work is None:
            return
        input_fn = _skipping(train_spec.input_fn, runner.work.batches.start)
        estimator.train(input_fn, hooks=[*train_spec.hooks, runner])
        if runner.work:
            raise UsageError(
                f"Training ended at batch {runner.trained}, short of its length. If the input ran "
                "out, add .repeat() to the dataset."
            )


def save_model(estimator: Any, target: PathLike) -> None:
    """Copy the directory of the estimator's latest model to `target`, which is absent or empty."""
    path = local_path(target)
    if os.path.exists(path) and (not os.path.isdir(path) or os.listdir(path)):
        raise UsageError(f"{path} is not an empty directory. Give a new one.")
    latest = estimator.latest_checkpoint()
    if latest is None:
        raise UsageError(f"{estimator.model_dir} holds no model yet. Train first.")
    shutil.copytree(os.path.dirname(latest), path, dirs_exist_ok=True)
    _core.relocate_tensorflow_states(path)


def _private_directory() -> contextlib.AbstractContextManager[str]:
    if sessions.current is None:
        return tempfile.TemporaryDirectory()
    # The directory stays until the trial ends, since a later report or the return saves from it.
    return contextlib.nullcontext(str(tune.get_context().private_copy()))


def _skipping(input_fn: Callable[..., Any], batches: int) -> Callable[..., Any]:
    def skipped(mode: Any, params: Any, config: Any) -> Any:
        offered = {"mode": mode, "params": params, "config": config}
        taken = inspect.signature(input_fn).parameters
        dataset = input_fn(**{name: value for name, value in offered.items() if name in taken})
        if not hasattr(dataset, "skip"):
            raise UsageError("The training input_fn must return a tf.data.Dataset.")
        return dataset.skip(batches)

    return skipped


class _WorkloadHook(_SessionRunHook):
    """Runs the workloads inside one call of `train`, so that the input keeps its position."""

    def __init__(self, estimator: Any, eval_spec: Any, hooks: list[RunHook]) -> None:
        self._estimator = estimator
        self._eval_spec = eval_spec
        self._hooks = hooks
        self._is_written = False

    def start(self, workloads: Iterator[tune.Workload]) -> None:
        self._workloads = workloads
        self.work = next(workloads, None)
        self.trained = self.work.batches.start if self.work else 0
        # With no work left, the checkpoint already holds the final model.
        self._is_written = self.work is None

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._session = session
        self._saver = session.graph.get_collection(tf.compat.v1.GraphKeys.SAVERS)[0]
        self._step = tf.compat.v1.train.get_global_step(session.graph)

    def before_run(self, run_context: Any) -> None:
        self._advance(run_context)  # An initial validation has no batches.

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self.trained += 1
        self._is_written = False
        if run_context.stop_requested:  # One of the user's hooks has asked to stop.
            # Dropping the iterator ends the loop, so the trial cannot pause at the last report.
            self._workloads, self.work = iter(()), None
            self._validate()
        self._advance(run_context)

    def _advance(self, run_context: Any) -> None:
        if self.work is None or self.trained < self.work.batches.stop:
            return
        if self.work.validate:
            self._validate()
        self.work = next(self._workloads, None)
        if self.work is None:
            run_context.request_stop()

    def _validate(self) -> None:
        self._write_model()
        spec = self._eval_spec
        metrics = self._estimator.evaluate(spec.input_fn, spec.steps, spec.hooks, name=spec.name)
        # Summaries come as bytes.
        tune.report({k: v for k, v in metrics.items() if not isinstance(v, bytes)})

    def _write_model(self) -> None:
        if self._is_written:
            return
        model_dir = self._estimator.model_dir
        newest = self._saver.save(self._session, os.path.join(model_dir, "model.ckpt"), self._step)
        for name in os.listdir(model_dir):
            path = os.path.join(model_dir, name)
            if name.startswith("model.ckpt-") and os.path.splitext(path)[0] != newest:
                os.remove(path)
        self._is_written = True

    def save(self, directory: str) -> None:
        self._write_model()
        save_model(self._estimator, directory)
        for hook in self._hooks:
            hook.on_checkpoint_end(directory)
