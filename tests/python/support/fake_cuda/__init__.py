"""A stand-in for CUDA, on which `torch.ones(3, device="cuda:1")` works without a GPU.

It is as unkind as CUDA may be. Work on a stream runs only when something waits for it, and until
then new memory holds NaN. Each device counts its own memory, and keeps freed blocks by stream.
Use the `cuda` fixture in a test, and call `install()` in a trial or a script.
"""

import atexit
import contextlib
import copy
import os
import threading
import types

import pytest
import torch

from support.fake_cuda import tensors
from support.fake_cuda.devices import Device, Event, Runtime, Stream
from waypost._checkpoint import cuda
from waypost._util import gpus

_installed: list[Runtime] = []
_for_good = contextlib.ExitStack()


def install(**options):
    """For the rest of this process, with as many devices as it was granted."""
    if not _installed:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        options.setdefault("devices", len(visible.split(",")) if visible else 0)
        _installed.append(_for_good.enter_context(_patched(**options)))
        atexit.register(_for_good.close)
    return _installed[0]


@contextlib.contextmanager
def installed(devices=2):
    with _patched(devices) as runtime:
        try:
            yield runtime
        finally:
            runtime.background.set()
            if cuda._drain:
                cuda._drain.join()


@contextlib.contextmanager
def _patched(devices, total_bytes=10**9):
    runtime = Runtime([Device(index, total_bytes) for index in range(devices)])
    with pytest.MonkeyPatch.context() as patch:
        _replace_functions(patch, runtime)
        _replace_start(patch, runtime)
        _forget_earlier_devices(patch)
        with tensors.intercepted(patch, runtime):
            yield runtime


def _replace_functions(patch, runtime):
    device, join, all_reduce = runtime.device, threading.Thread.join, torch.distributed.all_reduce
    cudart = types.SimpleNamespace(cudaHostRegister=runtime.pin, cudaHostUnregister=runtime.unpin)

    def join_and_release(thread, timeout=None):
        runtime.awaited.add(thread)
        join(thread, timeout)

    def queue_all_reduce(tensor, *arguments, **options):
        if not tensor.is_cuda:
            return all_reduce(tensor, *arguments, **options)
        memory = tensors.alias(tensor)
        runtime.current_stream(tensor.device).launch(
            lambda: all_reduce(memory, *arguments, **options)
        )
        return None

    functions = {
        "is_available": lambda: bool(runtime.devices),
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: len(runtime.devices),
        "get_device_name": lambda index=None: "the stand-in",
        "current_device": lambda: device().index,
        "set_device": runtime.set_device,
        "device": runtime.using_device,
        "cudart": lambda: cudart,
        "Stream": lambda index=None: Stream(runtime, device(index)),
        "Event": lambda **options: Event(runtime, **options),
        "current_stream": runtime.current_stream,
        "stream": runtime.using_stream,
        "synchronize": runtime.synchronize,
        "mem_get_info": lambda index=None: device(index).free_and_total(),
        "memory_stats_as_nested_dict": lambda index=None: device(index).stats(),
        "memory_allocated": lambda index=None: device(index).allocated,
        "memory_reserved": lambda index=None: device(index).reserved,
        "max_memory_allocated": lambda index=None: device(index).peak_allocated,
        "max_memory_reserved": lambda index=None: device(index).peak_reserved,
        "reset_peak_memory_stats": lambda index=None: device(index).reset_peaks(),
        "empty_cache": lambda: [each.empty_cache() for each in runtime.devices],
        "get_per_process_memory_fraction": lambda index=None: device(index).fraction,
        "set_per_process_memory_fraction": lambda fraction, index=None: setattr(
            device(index), "fraction", fraction
        ),
    }
    for name, function in functions.items():
        # What this release of torch lacks, the stand-in lacks too.
        for module in (torch.cuda, torch.cuda.random):
            if hasattr(module, name):
                patch.setattr(module, name, function)
    has_context = lambda index: runtime.devices[index].has_context  # noqa: E731
    patch.setattr(torch._C, "_cuda_hasPrimaryContext", has_context, raising=False)
    # A CUDA build of torch would go through these to the real driver.
    patch.setattr(torch._C, "_accelerator_getAccelerator", lambda: None, raising=False)
    patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
    patch.setattr(threading.Thread, "join", join_and_release)
    patch.setattr(torch.distributed, "all_reduce", queue_all_reduce)


def _replace_start(patch, runtime):
    """torch's own code starts the stand-in, and so orders the seeds and states that it queued."""
    is_compiled = torch.cuda._is_compiled()
    patch.setattr(torch.cuda, "_is_compiled", lambda: is_compiled)
    patch.setattr(torch._C, "_cuda_init", lambda: None, raising=False)
    patch.setattr(torch._C, "_cuda_getDeviceCount", lambda: len(runtime.devices), raising=False)
    patch.setattr(torch.cuda, "_cudart", object())
    patch.setattr(torch.cuda, "_initialized", False)
    patch.setattr(torch.cuda, "_queued_calls", [])
    patch.setattr(torch.cuda, "_lazy_seed_tracker", copy.copy(torch.cuda._lazy_seed_tracker))
    patch.setattr(torch.cuda, "default_generators", [each.generator for each in runtime.devices])


def _forget_earlier_devices(patch):
    for name in ("_buffers", "_streams", "_training_peak", "_largest_copy"):
        patch.setattr(cuda, name, emptied := copy.copy(getattr(cuda, name)))
        emptied.clear()
    patch.setattr(gpus, "_abandoned", None)
