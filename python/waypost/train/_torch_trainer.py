"""Turns a training loop and its sizes into a trainable with ranks."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from waypost import _core, tune
from waypost._checkpoint import Checkpoint
from waypost._driver.configs import RunConfig
from waypost._driver.trainer import LOOP_CONFIG, ScalingConfig, Trainer
from waypost._results.result import Result
from waypost._space.parameters import first_parameter
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost.train._torch_ranks import join_process_group


@dataclass
class TorchConfig:
    """The process group's backend, by default NCCL on GPUs and else gloo.

    The trial fails if a rank keeps the others waiting for `timeout_s`.
    """

    backend: str | None = None
    timeout_s: float = 1800


class TorchTrainer(Trainer):
    """Runs a function on each rank of a process group. It takes no argument, or the config.

    Call `fit`, or give the trainer to a Tuner, whose `param_space["train_loop_config"]` is merged
    into `train_loop_config`. Each trial begins from `resume_from_checkpoint`.
    """

    def __init__(
        self,
        train_loop_per_worker: Callable[..., Any],
        *,
        train_loop_config: Mapping[str, Any] | None = None,
        torch_config: TorchConfig | None = None,
        scaling_config: ScalingConfig | None = None,
        run_config: RunConfig | None = None,
        resume_from_checkpoint: Checkpoint | None = None,
        **others: Any,
    ) -> None:
        _refuse(others)
        checks.instance("train_loop_config", train_loop_config, Mapping, "a dict")
        checks.instance("torch_config", torch_config, TorchConfig, "a TorchConfig")
        checks.instance("scaling_config", scaling_config, ScalingConfig, "a ScalingConfig")
        checks.instance("run_config", run_config, RunConfig, "a RunConfig")
        checks.instance(
            "resume_from_checkpoint", resume_from_checkpoint, Checkpoint, "a Checkpoint"
        )
        if (found := first_parameter(train_loop_config)) is not None:
            raise UsageError(
                f"train_loop_config has {found!r:.80}, which only a Tuner draws. Move it to "
                f"param_space[{LOOP_CONFIG!r}]."
            )
        if not _takes_config(train_loop_per_worker) and train_loop_config:
            raise UsageError("The loop takes no argument, so it cannot get train_loop_config.")
        scaling, group = scaling_config or ScalingConfig(), torch_config or TorchConfig()
        function = tune.with_parameters(
            train_loop,
            loop=train_loop_per_worker,
            defaults=dict(train_loop_config or {}),
            backend=group.backend,
        )
        ranks = tune.with_workers(function, scaling.num_workers, timeout_s=group.timeout_s)
        self._trainable = tune.with_resources(ranks, scaling._resources())
        self._run_config, self._first_checkpoint = run_config, resume_from_checkpoint

    def fit(self) -> Result:
        """Train once, and raise the error if that fails."""
        result = tune.Tuner(self).fit()[0]
        if result.error:
            raise result.error
        return result

    def as_trainable(self) -> "TorchTrainer":
        """The trainer itself, which a Tuner takes as it is."""
        return self


def train_loop(
    config: dict[str, Any], loop: Callable[..., Any], defaults: dict[str, Any], backend: str | None
) -> None:
    join_process_group(backend)
    merged = _merged(defaults, config.get(LOOP_CONFIG, {}))
    if _takes_config(loop):
        loop(merged)
    elif merged:
        raise UsageError("The loop takes no argument, so it cannot get train_loop_config.")
    else:
        loop()


def _merged(defaults: Any, chosen: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(chosen, dict)):
        return chosen
    merged = copy.copy(defaults)
    for key, value in chosen.items():
        merged[key] = _merged(defaults.get(key), value)
    return merged


def _takes_config(loop: Any) -> bool:
    for count in (1, 0) if callable(loop) else ():
        try:
            inspect.signature(loop).bind(*[None] * count)
        except TypeError:
            continue
        return count == 1
    raise UsageError(
        f"train_loop_per_worker must be a function of the config or of nothing, not {loop!r}."
    )


def _refuse(others: dict[str, Any]) -> None:
    known = list(inspect.signature(TorchTrainer).parameters)
    for name, value in others.items():
        if name not in ("datasets", "dataset_config", "metadata"):
            raise UsageError(
                f"TorchTrainer does not take {name}=.{_core.did_you_mean(name, known)}"
            )
        if value:
            raise UsageError(
                f"TorchTrainer does not take {name}=. Load the data in the loop, or pass it in "
                "train_loop_config, and split it with prepare_data_loader."
            )
