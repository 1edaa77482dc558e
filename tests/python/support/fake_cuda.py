"""Stands in for torch's CUDA runtime, and has every torch tensor taken for a GPU's."""

import contextlib
import threading
import types

import torch

from waypost._checkpoint import describe


class FakeCuda:
    def __init__(self, patch, free_bytes):
        self.pinned = {}
        self.times_pinned = 0
        self.may_copy = threading.Event()
        self.may_copy.set()
        self.failure = None
        runtime = types.SimpleNamespace(
            cudaHostRegister=self.pin, cudaHostUnregister=self.pinned.pop
        )
        patch.setattr(describe, "_is_on_gpu", lambda tensor: True)
        patch.setattr("waypost._checkpoint.cuda._streams", {})
        for name, replacement in {
            "cudart": lambda: runtime,
            "current_stream": lambda device: self,
            "Stream": lambda device: self,
            "stream": lambda stream: contextlib.nullcontext(),
            "mem_get_info": lambda device: (free_bytes, 10**9),
            "set_device": lambda device: None,
            "get_per_process_memory_fraction": lambda device: 1.0,
            "memory_reserved": lambda device: 0,
            "max_memory_allocated": lambda device: 0,
        }.items():
            patch.setattr(torch.cuda, name, replacement)

    def pin(self, address, size, flags):
        self.pinned[address] = size
        self.times_pinned += 1
        return 0

    def record_event(self):
        return None

    def wait_event(self, event):
        self.may_copy.wait()
        if self.failure:
            raise self.failure

    def synchronize(self):
        pass
