"""Copies a checkpoint's CUDA tensors into a snapshot, through torch's own CUDA runtime.

If the GPU has enough free memory, training waits only for a copy on the device, and a background
thread then drains that copy. Otherwise training waits for the copy into the snapshot's pinned
memory.
"""

import contextlib
import ctypes
import mmap
import os
import threading
import time
from collections import defaultdict
from typing import Any

import torch

from waypost._util import gpus
from waypost._util.log import logger, warn_once

# The part of a trial's device memory that must stay free, on top of training's peak use.
_SPARE_SHARE = 0.1
_POLL_SECONDS = 0.001
_RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_MAX_PINNED_BUFFERS = 6
# Any dtype can be copied as integers, whether or not CUDA has kernels for it.
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _PinnedBuffer:
    """A snapshot buffer, mapped so that CUDA can write to it. Pinning is slow, so it is kept."""

    def __init__(self, descriptor: int) -> None:
        self._device = torch.cuda.current_device()
        self._descriptor = os.dup(descriptor)
        self._mapping = mmap.mmap(descriptor, 0)
        self._mapping.madvise(mmap.MADV_DONTFORK)
        self.bytes = torch.frombuffer(self._mapping, dtype=torch.uint8)
        code = torch.cuda.cudart().cudaHostRegister(self.bytes.data_ptr(), self.bytes.numel(), 1)
        self._pinned = int(code) == 0
        if not self._pinned:
            warn_once(f"CUDA refused to pin memory (error {int(code)}), so saves are slower.")
            # CUDA reports the error again at the next kernel, so run a dummy one before training's.
            with contextlib.suppress(RuntimeError):
                torch.zeros(1, device="cuda").add_(1)

    def is_discarded(self) -> bool:
        return os.fstat(self._descriptor).st_blocks == 0

    def close(self) -> None:
        if self._pinned:
            with torch.cuda.device(self._device):
                torch.cuda.cudart().cudaHostUnregister(self.bytes.data_ptr())
        os.close(self._descriptor)


_lock = threading.RLock()
_buffers: dict[int, _PinnedBuffer] = {}  # Keyed by inode, with the most recent last.
_streams: dict[Any, Any] = {}  # By device.
_training_peak: dict[Any, int] = defaultdict(int)
_largest_copy: dict[Any, int] = defaultdict(int)
_drain: threading.Thread | None = None


def finish_draining() -> None:
    with _lock:
        if _drain:
            _drain.join()


def release_discarded_buffers() -> None:
    """Unpin the buffers that the engine has discarded, so that their pages can be freed."""
    if threading.current_thread() is _drain:
        return  # The garbage collector has closed a manager in the middle of a copy.
    with _lock:
        finish_draining()
        for position, (inode, buffer) in enumerate(reversed(list(_buffers.items()))):
            if position >= _MAX_PINNED_BUFFERS or buffer.is_discarded():
                _buffers.pop(inode).close()


def forget_memory_use() -> None:
    """A reused worker's next trial has its own peak, and may have another share."""
    for device in _training_peak:
        torch.cuda.reset_peak_memory_stats(device)
    _training_peak.clear()
    _largest_copy.clear()


def _pinned_bytes(descriptor: int) -> torch.Tensor:
    inode = os.fstat(descriptor).st_ino
    _buffers[inode] = _buffers.pop(inode) if inode in _buffers else _PinnedBuffer(descriptor)
    return _buffers[inode].bytes


def _side_stream(device: Any) -> Any:
    if device not in _streams:
        _streams[device] = torch.cuda.Stream(device)
    return _streams[device]


def _is_flat(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's elements in a row. Unless it is flat, that is a copy."""
    if not _is_flat(tensor):
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    # A tensor of one element counts as contiguous whatever its strides.
    return tensor.as_strided((tensor.numel(),), (1,)).view(_INTEGERS[tensor.element_size()])


def _has_free_memory(device: Any, size: int) -> bool:
    if os.environ.get("WAYPOST_SNAPSHOT_ON_DEVICE") == "0":
        return False
    try:
        # Asking for one figure would flatten and sort all of them.
        stats = torch.cuda.memory_stats_as_nested_dict(device)
    except RuntimeError:
        return False  # An allocator of the user's own keeps no figures.
    allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
    free, total = torch.cuda.mem_get_info(device)
    # Before torch 2.6 this limit cannot be read, and a copy beyond it fails in `_clone`.
    fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)(device)
    granted = total * gpus.share
    usable = min(granted, total * fraction, free + reserved["current"])
    # torch gives up the blocks that it has cached for its own process, but not for a neighbour.
    peak = (reserved if gpus.share < 1 else allocated)["peak"]
    # That peak counts our own earlier copies, and the user may reset it.
    _training_peak[device] = max(_training_peak[device], peak - _largest_copy[device])
    return bool(_training_peak[device] + size + granted * _SPARE_SHARE <= usable)


class _Transfer:
    """The copy of one device's tensors to their offsets in a snapshot."""

    def __init__(self, device: Any, tensors: dict[int, torch.Tensor]) -> None:
        self.device = device
        self._runs = [(tensor, [(at, tensor.nbytes)]) for at, tensor in tensors.items()]
        self._stream = torch.cuda.current_stream(device)
        size = sum(each.nbytes * (1 if _is_flat(each) else 2) for each in tensors.values())
        self.is_detached = _has_free_memory(device, size) and self._clone()
        if self.is_detached:
            _largest_copy[device] = max(_largest_copy[device], size)
            self._cloned = self._stream.record_event()

    def _clone(self) -> bool:
        """Copy the tensors on training's own stream, so that no later kernel changes them first."""
        groups = defaultdict(list)
        for tensor, places in self._runs:
            groups[tensor.element_size()].append((tensor, places[0]))
        try:
            rows = [[_as_integers(each) for each, _ in group] for group in groups.values()]
            # torch caches memory by stream, so training cannot take pieces of these blocks and
            # leave the next copy in need of new ones.
            with torch.cuda.device(self.device), torch.cuda.stream(_side_stream(self.device)):
                clones = [
                    torch.empty(sum(map(torch.numel, row)), dtype=row[0].dtype, device=self.device)
                    for row in rows
                ]
        except torch.cuda.OutOfMemoryError:
            return False
        # In deterministic mode, torch fills new memory.
        self._stream.wait_stream(_side_stream(self.device))
        self._runs = [
            (torch.cat(row, out=clone), [place for _, place in group])
            for row, clone, group in zip(rows, clones, groups.values(), strict=True)
        ]
        return True

    def start(self, snapshot: torch.Tensor) -> None:
        if self.is_detached:
            self._leave_training_stream()
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            for run, places in self._runs:
                parts = _as_integers(run).view(torch.uint8).split([size for _, size in places])
                for part, (at, size) in zip(parts, places, strict=True):
                    snapshot[at : at + size].copy_(part, non_blocking=True)
                del parts, part  # One flattened copy is freed before the next is made.

    def _leave_training_stream(self) -> None:
        self._stream = _side_stream(self.device)
        # The clone may be queued behind a collective that never ends, so this must be able to stop.
        while not self._cloned.query():
            if gpus.is_stuck():
                raise TimeoutError("The GPU still waits for another rank.")
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        # A wait for the stream itself would keep one of training's cores busy.
        copied = torch.cuda.Event(blocking=self.is_detached)
        copied.record(self._stream)
        copied.synchronize()
        self._runs = []


def _run(transfers: list[_Transfer], descriptor: int) -> None:
    # Buffers outlive the caller's mode, and tensors made in inference mode cannot be written later.
    # Pinning makes a context on the current device, which may be another rank's.
    with torch.inference_mode(False), torch.cuda.device(transfers[0].device):
        snapshot = _pinned_bytes(descriptor)
    try:
        for transfer in transfers:
            transfer.start(snapshot)
    finally:
        for transfer in transfers:
            transfer.finish()


def _allow_graph_capture() -> None:
    """By default, this thread's calls would spoil a CUDA graph that training is capturing."""
    with contextlib.suppress(OSError):  # There is no such library under ROCm.
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))


def _run_in_background(transfers: list[_Transfer], descriptor: int, signal: int) -> None:
    try:
        # A new thread starts on device 0, and would make a context there.
        torch.cuda.set_device(transfers[0].device)
        _allow_graph_capture()
        _run(transfers, descriptor)
        with contextlib.suppress(BrokenPipeError):  # The engine has discarded the snapshot.
            os.write(signal, b"\1")
    except Exception:
        logger.exception("A checkpoint could not be copied from the GPU.")
    finally:
        os.close(signal)
        os.close(descriptor)


class DeviceTensors:
    """The CUDA tensors of one dict, by index. The engine calls the methods."""

    def __init__(self, tensors: dict[int, torch.Tensor]) -> None:
        self._tensors = tensors
        devices = {tensor.device for tensor in tensors.values()}
        self._training_streams = {device: torch.cuda.current_stream(device) for device in devices}

    def snapshot(self, descriptor: int, offsets: list[int]) -> int | None:
        """Start the copy.

        If it continues in the background, return a pipe that gets a byte at its end.
        """
        global _drain
        by_device: dict[Any, dict[int, torch.Tensor]] = defaultdict(dict)
        for index, tensor in self._tensors.items():
            by_device[tensor.device][offsets[index]] = tensor
        with _lock:
            # This also waits for the last drain, so that a device holds one copy at most.
            release_discarded_buffers()
            transfers = [_Transfer(device, tensors) for device, tensors in by_device.items()]
            if blocking := [transfer for transfer in transfers if not transfer.is_detached]:
                _run(blocking, descriptor)
            background = [transfer for transfer in transfers if transfer.is_detached]
            if not background:
                return None
            done, signal = os.pipe()
            _drain = threading.Thread(
                target=_run_in_background,
                args=(background, os.dup(descriptor), signal),
                name="waypost-drain",
            )
            _drain.start()
            return done

    def fetch(self, index: int, address: int) -> None:
        tensor = self._tensors[index]
        self._training_streams[tensor.device].synchronize()
        memory = (ctypes.c_char * tensor.nbytes).from_address(address)
        torch.frombuffer(memory, dtype=torch.uint8).copy_(_as_integers(tensor).view(torch.uint8))
