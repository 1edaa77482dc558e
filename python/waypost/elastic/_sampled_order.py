"""The order of samples that a user's sampler gives, drawn once for each pass over the data."""

import copy
import itertools
import operator
from typing import Any

import torch.utils.data

from waypost._util.errors import UsageError
from waypost.elastic import _draws


class SampledOrder:
    """Every rank draws the whole order with the same seed, and then takes its share."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.name = type(sampler).__name__
        if hasattr(sampler, "num_replicas"):
            raise UsageError(
                f"The sampler {self.name} divides the data among the ranks, which an elastic "
                "DataLoader does itself. Use shuffle=True, or a sampler over all the data."
            )
        if not (hasattr(sampler, "__len__") and hasattr(sampler, "__iter__")):
            raise UsageError(
                f"The sampler {self.name} needs __iter__ and __len__, so that an epoch can be "
                "divided among the ranks."
            )
        self._is_stateful = hasattr(sampler, "state_dict") and hasattr(sampler, "load_state_dict")
        self._pass: tuple[int, int] | None = None
        self._order = torch.empty(0)
        self._check_repeatable()

    def of_pass(self, epoch: int, turn: int, seed: int) -> torch.Tensor:
        if self._pass != (epoch, turn):
            self._order, self._pass = self._draw(epoch, seed), (epoch, turn)
        return self._order

    def state(self, epoch: int, turn: int) -> dict[str, Any]:
        # The order of a pass that has begun is kept, since the sampler's weights may have changed.
        order = self._order if self._pass == (epoch, turn) else None
        return {"order": order, "sampler_state": self._sampler_state()}

    def restore(self, state: dict[str, Any], epoch: int, turn: int) -> None:
        self._pass = None
        if state["order"] is not None:
            self._order, self._pass = state["order"].cpu(), (epoch, turn)
        self._set_sampler_state(state["sampler_state"])

    def _sampler_state(self) -> Any:
        return copy.deepcopy(self._sampler.state_dict()) if self._is_stateful else None

    def _set_sampler_state(self, state: Any) -> None:
        if self._is_stateful and state is not None:
            self._sampler.load_state_dict(copy.deepcopy(state))

    def _draw(self, epoch: int, seed: int) -> torch.Tensor:
        with _draws.seeded(_draws.generators_in(self._sampler), seed):
            if hasattr(self._sampler, "set_epoch"):
                self._sampler.set_epoch(epoch)
            length = len(self._sampler)
            drawn = list(itertools.islice(self._sampler, length + 1))
        if not 0 < len(drawn) <= length:
            raise UsageError(
                f"The sampler {self.name} must give at least one index, and no more than its "
                f"length of {length}."
            )
        try:
            return torch.tensor(list(map(operator.index, drawn)), device="cpu")
        except TypeError:
            raise UsageError(
                f"The sampler {self.name} gives items such as {drawn[0]!r}. An elastic DataLoader "
                "needs one whole number for each sample, and makes the batches itself."
            ) from None

    def _check_repeatable(self) -> None:
        """Refuse a sampler whose order depends on something that a resume would not bring back."""
        state, orders, numbers = self._sampler_state(), [], []
        for _ in range(2):
            orders.append(self._draw(0, 0))
            self._set_sampler_state(state)
            attributes = getattr(self._sampler, "__dict__", {})
            numbers.append({key: each for key, each in attributes.items() if type(each) is int})
        counters = [key for key, each in numbers[1].items() if numbers[0].get(key) != each]
        if counters or not torch.equal(*orders):
            what = f"changes its '{counters[0]}'" if counters else "gives another order"
            raise UsageError(
                f"The sampler {self.name} {what} each time, even with the same seed, so it cannot "
                "resume. Have it depend only on set_epoch and on generators that are global or "
                "its attributes, or give it state_dict and load_state_dict."
            )
