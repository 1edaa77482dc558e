"""Measures how noisy an optimizer's gradients are."""

import functools
from typing import Any

import torch

from waypost import _core
from waypost.elastic._timing import AveragingTimer

# Adam's second moments are too noisy to use in the first few steps.
_FIRST_PRECONDITIONED_STEP = 5


class NoiseMeter:
    """Keeps an estimate of the gradient noise for each parameter group."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        self.estimates: list[_core.NoiseEstimate] = []
        self.averaging = AveragingTimer()
        self._local_squares: list[Any] = []  # Summed over this step's passes.
        self._previous: dict[torch.Tensor, torch.Tensor] = {}
        self._hooked: set[torch.Tensor] = set()
        self.start_over()

    def start_over(self) -> None:
        """Begin a step. Groups may have been added since the last one, and layers unfrozen."""
        groups = self._optimizer.param_groups
        self.estimates += [_core.NoiseEstimate() for _ in groups[len(self.estimates) :]]
        self._local_squares = [0.0] * len(groups)
        for index, group in enumerate(groups):
            for parameter in group["params"]:
                if parameter.requires_grad and parameter not in self._hooked:
                    self._hooked.add(parameter)
                    parameter.register_hook(functools.partial(self._on_gradient, index, parameter))

    def has_gradients(self) -> bool:
        return any(isinstance(each, torch.Tensor) for each in self._local_squares)

    def local_squares(self) -> list[float]:
        return [float(each) for each in self._local_squares]

    def update(self, summed_squares: list[float], count: int, scale: float) -> None:
        """Update the estimates.

        The parameters' gradients must be the mean of the `count` measured ones.
        """
        previous, self._previous = self._previous, {}
        for index, summed in enumerate(summed_squares):
            trained = [
                p for p in self._optimizer.param_groups[index]["params"] if p.grad is not None
            ]
            if count > 1:
                of_mean = sum(self._square(index, p, p.grad) for p in trained)
                self.estimates[index].update(summed / count, float(of_mean), count, scale)
                continue
            self._previous.update({p: p.grad.detach().clone() for p in trained})
            if trained and all(p in previous for p in trained):
                before = float(sum(self._square(index, p, previous[p]) for p in trained))
                of_mean = sum(self._square(index, p, (p.grad + previous[p]) / 2) for p in trained)
                self.estimates[index].update((summed + before) / 2, float(of_mean), 1, scale)
        self.start_over()

    def total(self) -> tuple[float, float]:
        """The squared norm of the true gradient, and the variance."""
        measured = [noise for each in self.estimates if (noise := each.noise())[1] > 0] or [(1, 0)]
        return sum(signal for signal, _ in measured), sum(variance for _, variance in measured)

    def _on_gradient(self, group: int, parameter: torch.Tensor, gradient: torch.Tensor) -> None:
        """Measure a gradient before it is added to earlier ones, or averaged with other ranks'."""
        self._local_squares[group] += self._square(group, parameter, gradient)
        self.averaging.start(gradient.device)

    def _square(self, group: int, parameter: torch.Tensor, gradient: torch.Tensor) -> Any:
        """The gradient's squared norm.

        For Adam, the gradient is first scaled as its step would be.
        """
        gradient = gradient.detach()
        if gradient.is_sparse:
            return gradient.coalesce().values().float().square().sum()
        state, settings = (
            self._optimizer.state.get(parameter, {}),
            self._optimizer.param_groups[group],
        )
        if "exp_avg_sq" not in state:
            return gradient.float().square().sum()
        # A fused or capturable Adam counts on the device, where reading the count is a wait.
        step = state["step"] if getattr(state["step"], "is_cuda", False) else float(state["step"])
        is_scaled = step >= _FIRST_PRECONDITIONED_STEP
        if is_scaled is not False:
            moment = state["exp_avg_sq"] / (1 - settings["betas"][1] ** step)
            scaled = gradient / (moment.sqrt() + settings["eps"])
            gradient = scaled if is_scaled is True else torch.where(is_scaled, scaled, gradient)
        return gradient.float().square().sum()
