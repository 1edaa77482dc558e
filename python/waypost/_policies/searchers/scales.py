"""Maps a numeric domain to a plain interval, for libraries that know less about distributions."""

import math
from numbers import Real
from typing import Any

from waypost._space.domains import Integer, Numeric
from waypost._util.errors import UsageError


class Scale:
    """A position is from 0 to 1, or for a normal distribution in standard deviations."""

    def __init__(self, domain: Numeric) -> None:
        arguments = domain._arguments
        self._is_integer = isinstance(domain, Integer)
        self._step = step = arguments.get("q", int(self._is_integer))
        self._is_log = "log" in domain._name
        self.is_normal = "sd" in arguments
        self._least, self._most = domain.lower, domain.upper - (self._is_integer and step == 1)
        if self.is_normal:
            self._start, self._width = arguments["mean"], arguments["sd"]
            return
        if step:
            self._least = math.ceil(self._least / step - 1e-9) * step
            self._most = math.floor(self._most / step + 1e-9) * step
        # The ends get as much room as the values between them.
        start, end = self._least - step / 2, self._most + step / 2
        if self._is_log:
            start, end = math.log(start), math.log(end)
        self._start, self._width = start, end - start

    def value_at(self, position: float) -> float:
        value = self._start + float(position) * self._width
        value = math.exp(value) if self._is_log else value
        value = round(value / self._step) * self._step if self._step else value
        value = min(max(value, self._least), self._most)
        if self._is_integer:
            return int(value)
        return float(f"{value:.15g}" if self._step else value)

    def position_of(self, value: float) -> float:
        if not self.is_normal:
            value = min(max(value, self._least), self._most)
        offset = (math.log(value) if self._is_log else value) - self._start
        return float(offset / self._width) if self._width else 0.5


def checked_number(name: str, value: Any) -> Any:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise UsageError(f"A point has {value!r:.60} for '{name}'. Give it a finite number.")
    return value
