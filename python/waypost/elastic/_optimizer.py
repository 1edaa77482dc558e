"""An optimizer that measures gradient noise, and can adapt the batch size to it."""

import math
import time
from collections.abc import Iterable
from typing import Any

import torch

from waypost import _core
from waypost._checkpoint import sharding
from waypost._util import checks, rank_info
from waypost._util.errors import UsageError
from waypost.elastic._loader import DataLoader
from waypost.elastic._noise import NoiseMeter

# The batch size is chosen again after _FIRST_CHOICE_STEPS, then after twice as many steps each
# time, and at least every _CHOICE_SECONDS.
_FIRST_CHOICE_STEPS = 8
_CHOICE_SECONDS = 30


class AdaptiveOptimizer(torch.optim.Optimizer):
    """Wraps `optimizer`, which trains on the batches of `loader`. Call `step` after each batch.

    With `max_batch_size`, the total batch moves between the loader's and that, to wherever training
    progresses fastest, and `lr_scaling` adjusts each step's learning rate to it. `model` is the
    DistributedDataParallel, which is then spared from averaging gradients that only accumulate.
    Gradients are clipped to `max_grad_norm` after they have been measured.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        loader: DataLoader,
        model: torch.nn.Module | None = None,
        *,
        max_batch_size: int | None = None,
        local_batch_bounds: tuple[int, int] | None = None,
        gradient_accumulation: bool = False,
        lr_scaling: str | None = None,
        warmup_epochs: float = 1,
        max_grad_norm: float | None = None,
    ) -> None:
        if not (isinstance(optimizer, torch.optim.Optimizer) and isinstance(loader, DataLoader)):
            raise UsageError(
                "AdaptiveOptimizer takes a torch optimizer, then an elastic.DataLoader."
            )
        self._inner, self._loader, self._model = optimizer, loader, model
        if any(map(sharding.is_distributed, self._parameters())):
            raise UsageError("Gradient noise cannot be measured on sharded parameters. Use DDP.")
        self._adapts = max_batch_size is not None
        self._range = _batch_range(
            loader.batch_size, max_batch_size, local_batch_bounds, gradient_accumulation
        )
        self._is_adam = isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW)
        self._rule = lr_scaling or ("adamscale" if self._is_adam else "adascale")
        _core.learning_rate_factor(self._rule, 1, 1, 1)
        if not warmup_epochs > 0:
            raise UsageError(f"warmup_epochs must be above 0, not {warmup_epochs!r}.")
        self._warmup_epochs, self._max_grad_norm = warmup_epochs, max_grad_norm
        self._warn_of_unused(lr_scaling)
        self._meter = NoiseMeter(optimizer)
        self._batching: tuple[int, int] | None = None  # The local batch, and the extra passes.
        self._last_total: int | None = None
        self._passes = self._samples = self._steps = 0
        self._ends_step = True
        self._missed_a_step = False
        self._waited = 0.0
        self._chosen_at = time.monotonic()
        loader._optimizer = self

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return self._inner.param_groups

    @property
    def state(self) -> Any:  # type: ignore[override]
        return self._inner.state

    @property
    def defaults(self) -> dict[str, Any]:  # type: ignore[override]
        return self._inner.defaults

    @property
    def noise_scale(self) -> float:
        """The total batch at which a sample is worth about half of one in a tiny batch."""
        signal, variance = self._meter.total()
        return self._loader.batch_size * variance / signal if signal else math.inf

    @property
    def total_batch_size(self) -> int:
        """The samples in a step, over all ranks and accumulated passes."""
        passes = self._current_batching()[1] + 1 if self._adapts else 1
        return self._loader.local_batch_size * rank_info.place()[1] * passes

    def __getattr__(self, name: str) -> Any:
        """Forward torch's hook tables, so that hooks are registered on the wrapped optimizer."""
        if name.startswith("_optimizer_"):
            return getattr(self._inner, name)
        raise AttributeError(name)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add it to the wrapped optimizer."""
        self._inner.add_param_group(param_group)
        self._meter.start_over()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Does nothing while gradients accumulate. `step` clears them anyway."""
        if self._passes == 0:
            self._inner.zero_grad(set_to_none)
            self._meter.start_over()
            self._missed_a_step = False

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Step the wrapped optimizer and clear the gradients, unless they are to accumulate."""
        if closure is not None:
            raise UsageError("AdaptiveOptimizer takes no closure. Call backward before step.")
        if self._missed_a_step:
            raise UsageError(
                "Call AdaptiveOptimizer.step after every batch. To accumulate gradients, give it "
                "max_batch_size, local_batch_bounds and gradient_accumulation=True."
            )
        self._passes += 1
        if not self._ends_step:
            return
        self._waited = self._meter.averaging.seconds()
        passes, self._passes = self._passes, 0
        scale, self._samples = (
            (self._samples or self._loader.batch_size) / self._loader.batch_size,
            0,
        )
        for parameter in self._parameters() if passes > 1 else ():
            if parameter.grad is not None:
                parameter.grad.div_(passes)
        self._steps += 1
        *squares, local, extra_passes = self._sum_over_ranks(
            [*self._meter.local_squares(), *self._proposal()]
        )
        self._meter.update(squares, passes * rank_info.place()[1], scale)
        if self._max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._parameters(), self._max_grad_norm)
        self._step_scaled(max(scale, 1))
        self._inner.zero_grad()
        if local:
            self._batching = round(local), round(extra_passes)

    def state_dict(self) -> dict[str, Any]:
        """The wrapped optimizer's state, and the estimates of noise."""
        own = {"noise": [each.state() for each in self._meter.estimates], "total": self._last_total}
        return {**self._inner.state_dict(), "adaptive": own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load that, or a plain optimizer's state."""
        self._inner.load_state_dict(
            {key: part for key, part in state_dict.items() if key != "adaptive"}
        )
        if own := state_dict.get("adaptive"):
            self._meter.estimates = [_core.NoiseEstimate.from_state(each) for each in own["noise"]]
            self._last_total, self._batching = own["total"], None

    def _warn_of_unused(self, lr_scaling: str | None) -> None:
        if lr_scaling not in (None, "none") and not self._adapts:
            checks.ignored("lr_scaling", "lr_scaling has no effect without a max_batch_size.")
        if self._warmup_epochs != 1 and self._rule != "legw":
            checks.ignored(
                "warmup_epochs", "warmup_epochs has no effect without lr_scaling='legw'."
            )
        if not isinstance(self._model, torch.nn.Module | None):
            checks.ignored(
                "model",
                f"AdaptiveOptimizer's third argument is the model, so {self._model!r:.60} has no "
                "effect there. Pass the others by keyword.",
            )
        if self._max_grad_norm is not None and not self._max_grad_norm > 0:
            checks.ignored(
                "max_grad_norm",
                f"max_grad_norm={self._max_grad_norm!r} zeroes or reverses every gradient. For no "
                "clipping, pass None.",
            )

    def _parameters(self) -> list[torch.Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _begin_pass(self, samples: int, is_last: bool) -> float:
        """Note a batch, and return the progress that one of its samples is worth."""
        self._missed_a_step = self._passes == 0 and self._meter.has_gradients()
        self._samples = samples + (self._samples if self._passes else 0)
        if not self._adapts:
            return 1
        self._ends_step = is_last or self._passes >= self._current_batching()[1]
        if hasattr(self._model, "require_backward_grad_sync"):
            vars(self._model)["require_backward_grad_sync"] = self._ends_step
        scale = self.total_batch_size / self._loader.batch_size
        return _core.gain(*self._meter.total(), scale) / scale

    def _current_batching(self) -> tuple[int, int]:
        """The local batch and the extra passes. Every rank makes the same first choice."""
        if self._batching is None:
            local, extra_passes = self._batching = self._choose((0, 0))
            if local * (extra_passes + 1) * rank_info.place()[1] < self._loader.batch_size:
                raise UsageError(
                    f"{rank_info.place()[1]} rank(s) cannot hold a batch of "
                    f"{self._loader.batch_size} within local_batch_bounds. Pass "
                    "gradient_accumulation=True, or use more ranks."
                )
        return self._batching

    def _choose(self, present: tuple[int, int]) -> tuple[int, int]:
        return _core.next_batching(
            self._loader._profile(), rank_info.nodes(), rank_info.place()[1], *present
        )

    def _proposal(self) -> tuple[int, int]:
        """A new batching if one is due, or zeros.

        Only rank 0 proposes, since timings differ by rank.
        """
        is_due = self._steps >= _FIRST_CHOICE_STEPS and self._steps.bit_count() == 1
        is_due = is_due or time.monotonic() - self._chosen_at > _CHOICE_SECONDS
        if not (self._adapts and is_due and rank_info.place()[0] == 0):
            return 0, 0
        self._chosen_at = time.monotonic()
        return self._choose(self._current_batching())

    def _sum_over_ranks(self, values: list[float]) -> list[float]:
        if rank_info.place()[1] == 1:
            return values
        if not rank_info.distributed():
            raise UsageError("Call torch.distributed.init_process_group before the first step.")
        summed = torch.tensor(values, dtype=torch.float64, device=self._parameters()[0].device)
        rank_info.distributed().all_reduce(summed)
        return summed.tolist()

    def _step_scaled(self, scale: float) -> None:
        if not self._adapts:
            self._inner.step()
            return
        # Adam's moments were measured at the old batch size, whose gradients had another variance.
        if self._is_adam and self._last_total not in (None, self.total_batch_size):
            self._inner.state.clear()
        self._last_total = self.total_batch_size
        place = self._loader._place
        warm_ups = (place.epoch + place.progress / self._loader._samples) / self._warmup_epochs
        rates = [group["lr"] for group in self.param_groups]
        try:
            for group, estimate in zip(self.param_groups, self._meter.estimates, strict=True):
                gain = _core.gain(*estimate.noise(), scale)
                group["lr"] = group["lr"] * _core.learning_rate_factor(
                    self._rule, scale, gain, warm_ups
                )
            self._inner.step()
        finally:
            for group, rate in zip(self.param_groups, rates, strict=True):
                group["lr"] = rate

    def _profile(self) -> dict[str, Any]:
        signal, variance = self._meter.total()
        return {**self._range, "signal": signal, "variance": variance}


def _batch_range(initial: int, most: int | None, bounds: Any, accumulates: bool) -> dict[str, Any]:
    if most is None:
        if bounds is not None or accumulates:
            raise UsageError("local_batch_bounds and gradient_accumulation need a max_batch_size.")
        return {}
    if bounds is not None:
        checks.instance("local_batch_bounds", bounds, Iterable, "(least, most)")
        bounds = [checks.whole("Each of local_batch_bounds", each, 1) for each in bounds]
        if len(bounds) != 2 or bounds[0] > min(bounds[1], initial):
            raise UsageError(
                f"local_batch_bounds must be (least, most), and allow a batch of {initial}, "
                f"not {bounds}."
            )
    return {
        "max_batch": checks.whole("max_batch_size", most, initial),
        "local_bounds": bounds,
        "accumulates": checks.flag("gradient_accumulation", accumulates),
    }
