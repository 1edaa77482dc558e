"""Times the averaging of gradients between ranks."""

import time
from typing import Any

import torch


class AveragingTimer:
    """Measures from a backward pass's last gradient to the optimizer's step.

    On a GPU the host only queues that work, so the device's own clock is read.
    """

    def __init__(self) -> None:
        self._started_at = 0.0
        self._stream: Any = None
        self._events: dict[torch.device, Any] = {}

    def start(self, device: torch.device) -> None:
        """Call this at every gradient."""
        self._started_at = time.perf_counter()
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        if self._stream is not None:
            if device not in self._events:
                self._events[device] = torch.cuda.Event(enable_timing=True)
            self._events[device].record(self._stream)

    def seconds(self) -> float:
        if self._stream is None:
            return time.perf_counter() - self._started_at
        end = torch.cuda.Event(enable_timing=True)
        end.record(self._stream)
        end.synchronize()
        return float(self._events[self._stream.device].elapsed_time(end)) / 1000
