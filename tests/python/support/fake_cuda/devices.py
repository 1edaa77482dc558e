"""The stand-in's devices: their memory, streams and events."""

import collections
import contextlib
import threading
import time

import torch


@contextlib.contextmanager
def on_host():
    """Runs torch's own operations, unseen by the stand-in."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Device:
    def __init__(self, index, total_bytes):
        self.index, self.total = index, total_bytes
        self.name = torch.device("cuda", index)
        self.generator = torch.Generator()
        self.has_context = False
        self.streams = []
        self.used_by_others = 0
        self.fraction = 1.0
        self.allocated = self.peak_allocated = self.peak_reserved = 0
        self._cached = collections.Counter()  # Freed bytes, by the stream that may use them again.

    @property
    def reserved(self):
        return self.allocated + self._cached.total()

    def allocate(self, size, stream):
        limit = min(self.total - self.used_by_others, self.total * self.fraction)
        if self.reserved + size - min(size, self._cached[stream]) > limit:
            self.empty_cache()
            if self.reserved + size > limit:
                raise torch.cuda.OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {size} bytes."
                )
        self._cached[stream] -= min(size, self._cached[stream])
        self.allocated += size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        self.peak_reserved = max(self.peak_reserved, self.reserved)

    def free(self, size, stream):
        self.allocated -= size
        self._cached[stream] += size

    def empty_cache(self):
        self._cached.clear()

    def reset_peaks(self):
        self.peak_allocated, self.peak_reserved = self.allocated, self.reserved

    def free_and_total(self):
        self.has_context = True
        return self.total - self.used_by_others - self.reserved, self.total

    def stats(self):
        return {
            "allocated_bytes": {"all": {"current": self.allocated, "peak": self.peak_allocated}},
            "reserved_bytes": {"all": {"current": self.reserved, "peak": self.peak_reserved}},
        }


class Stream:
    def __init__(self, runtime, device):
        self.device, self.owner = device.name, device
        self.launched = self.done = 0
        self.clock = 0.0  # The seconds that its finished work took.
        self._runtime = runtime
        self._queue = collections.deque()
        self._lock = threading.RLock()
        device.streams.append(self)

    def launch(self, work=None, *, seconds=0, after=None):
        """Queues a function, which runs only once the threading.Event `after` is set."""
        self.owner.has_context = True
        self._queue.append((work, seconds, after))
        self.launched += 1

    def run_to(self, position, *, blocks=True):
        """Returns whether that much work is done."""
        self._runtime.hold_if_background()
        while self.done < position:
            with self._lock:
                if self.done >= position:
                    break
                work, seconds, after = self._queue[0]
                if after is None or after.is_set():
                    self._queue.popleft()
                    try:
                        with on_host(), torch.inference_mode():
                            work and work()
                    finally:
                        self.clock += seconds
                        self.done += 1
                    continue
            if not blocks:
                return False
            after.wait()
        return True

    def synchronize(self):
        self._runtime.host_waits += 1
        self.run_to(self.launched)

    def record_event(self):
        event = Event(self._runtime)
        event.record(self)
        return event

    def wait_event(self, event):
        stream, position = event.stream, event.position
        if stream is not self:
            self.launch(lambda: stream.run_to(position))

    def wait_stream(self, other):
        self.wait_event(other.record_event())


class Event:
    def __init__(self, runtime, enable_timing=False, blocking=False):
        self._runtime, self._has_timing = runtime, enable_timing
        self.stream = None

    def record(self, stream=None):
        self.stream = stream = stream or self._runtime.current_stream()
        stream.launch(lambda: setattr(self, "_reached_at", stream.clock))
        self.position, self._was_asked = stream.launched, False

    def query(self):
        """Asking once is no wait, but asking again is."""
        was_asked, self._was_asked = self._was_asked, True
        if was_asked:
            self.stream.run_to(self.position, blocks=False)
        return self.stream.done >= self.position

    def synchronize(self):
        self._runtime.host_waits += 1
        self.stream.run_to(self.position)

    def elapsed_time(self, end):
        if not all(each._has_timing and each.stream.done >= each.position for each in (self, end)):
            raise RuntimeError("CUDA error: device not ready")
        return (end._reached_at - self._reached_at) * 1000


class _Current(threading.local):
    def __init__(self):
        self.index = 0
        self.streams = {}


class Runtime:
    def __init__(self, devices):
        self.devices = devices
        self.faults = []  # What would corrupt memory on a real device.
        self.host_waits = 0
        self.pinned = {}  # Sizes, by address.
        self.times_pinned = 0
        self.pin_error = 0
        self.copy_error = None  # What a copy to the host raises.
        # While this is clear, a thread such as the drain makes no progress until it is joined.
        self.background = threading.Event()
        self.background.set()
        self.awaited = {threading.main_thread()}
        self._default_streams = [Stream(self, each) for each in devices]
        self._current = _Current()

    def hold_if_background(self):
        thread = threading.current_thread()
        while not (self.background.is_set() or thread.daemon or thread in self.awaited):
            time.sleep(0.001)

    def device(self, name=None):
        torch.cuda.init()
        index = name if name is None or isinstance(name, int) else torch.device(name).index
        index = self._current.index if index is None else index
        if index >= len(self.devices):
            raise RuntimeError("CUDA error: invalid device ordinal")
        return self.devices[index]

    def set_device(self, name):
        device = self.device(name)
        self._current.index, device.has_context = device.index, True

    @contextlib.contextmanager
    def using_device(self, name):
        before = self._current.index
        self.set_device(name)
        try:
            yield
        finally:
            self._current.index = before

    def current_stream(self, name=None):
        index = self.device(name).index
        return self._current.streams.get(index, self._default_streams[index])

    @contextlib.contextmanager
    def using_stream(self, stream):
        index, before = self._current.index, self.current_stream(stream.device)
        self.set_device(stream.device)
        self._current.streams[stream.device.index] = stream
        try:
            yield
        finally:
            self._current.streams[stream.device.index] = before
            self.set_device(index)

    def synchronize(self, name=None):
        device = self.device(name)
        device.has_context = True
        for stream in device.streams:
            stream.synchronize()

    def pin(self, address, size, flags):
        self.device().has_context = True
        if not self.pin_error:
            self.pinned[address] = size
            self.times_pinned += 1
        return self.pin_error

    def unpin(self, address):
        self.device().has_context = True
        del self.pinned[address]
        return 0

    def is_pinned(self, address):
        return any(0 <= address - start < size for start, size in list(self.pinned.items()))
