"""Puts tensors on the stand-in's devices, and queues the operations on them.

Such a tensor is a plain CPU tensor whose storage has an `allocation`. One of torch's modes takes
the devices out of Python's calls, and another sees each kernel, those of a backward pass too.
"""

import contextlib
import threading
import weakref

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from support.fake_cuda.devices import on_host

_CPU = torch.device("cpu")
_NOT_A_NUMBER = 0xFF
_COPY = torch.ops.aten.copy_.default
_NEEDS_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class _Allocation:
    """Queued work reaches the bytes through `memory`, so it keeps no tensor from being freed."""

    def __init__(self, runtime, device, size):
        self.device, self.size = device, size
        self.stream = runtime.current_stream(device.index)
        self.last_use = {}  # A position, by stream.
        self.bytes = bytearray([_NOT_A_NUMBER]) * max(size, 8)
        self.memory = self.new_storage()
        self._faults = runtime.faults
        device.has_context = True
        device.allocate(size, self.stream)

    def new_storage(self):
        return torch.frombuffer(self.bytes, dtype=torch.uint8).untyped_storage()

    def free(self):
        self.device.free(self.size, self.stream)
        if any(s is not self.stream and s.done < last for s, last in self.last_use.items()):
            self._faults.append("Memory was freed while another stream still had work on it.")


def _allocation_of(tensor):
    with torch._C.DisableTorchFunction():
        has_memory = type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(
            tensor
        )
        return getattr(tensor.untyped_storage(), "allocation", None) if has_memory else None


def _view(storage, like, offset):
    with on_host():
        view = torch.empty(0, dtype=like.dtype).set_(storage, offset, like.shape, like.stride())
        torch._C._set_conj(view, like.is_conj())
        torch._C._set_neg(view, like.is_neg())
        return view


def alias(tensor):
    """A host tensor on the same bytes, as they are now."""
    allocation = _allocation_of(tensor)
    return _view(allocation.memory, tensor, tensor.storage_offset()) if allocation else tensor


def _tensors_in(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


class _Target(threading.local):
    device = None  # Where a kernel without inputs puts its result.


_target = _Target()


@contextlib.contextmanager
def _targeting(device):
    before, _target.device = _target.device, device
    try:
        yield
    finally:
        _target.device = before


class _Calls(TorchFunctionMode):
    def __init__(self, runtime):
        self._runtime = runtime

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        allocation = next(filter(None, map(_allocation_of, _tensors_in(args))), None)
        if name == "to":
            return self._to(*args, **kwargs)
        if name in ("cpu", "cuda"):
            index = args[1] if args[1:] else kwargs.get("device")
            return self._moved(args[0], self._runtime.device(index) if name == "cuda" else None)
        if allocation and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda device type tensor to numpy.")
        if allocation and name in ("tolist", "__repr__", "__format__"):
            return function(self._moved(args[0].detach(), None), *args[1:], **kwargs)
        if allocation and name == "__deepcopy__":
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        if kwargs.get("device") is None or str(kwargs["device"]) == "meta":
            with _targeting(allocation and allocation.device):
                return function(*args, **kwargs)
        device = self._device(kwargs["device"])
        with _targeting(device):
            made = function(*args, **{**kwargs, "device": _CPU})
        moved = self._moved(made, device)
        return moved if moved is made else moved.detach().requires_grad_(made.requires_grad)

    def _device(self, name):
        is_host = not isinstance(name, int) and torch.device(name).type == "cpu"
        return None if is_host else self._runtime.device(name)

    def _to(self, tensor, *args, copy=False, memory_format=torch.preserve_format, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            args = args[0].device, args[0].dtype
        name, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if name is not None and name.type == "meta":
            return tensor.to(name, dtype)
        moved = tensor if name is None else self._moved(tensor, self._device(name))
        return moved.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format)

    def _moved(self, tensor, device):
        if getattr(_allocation_of(tensor), "device", None) is device:
            return tensor
        strides = torch.empty_like(tensor, device="meta").stride()
        with _targeting(device):
            moved = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype)
        return moved.copy_(tensor)


def _unpickle(tensor, device, requires_grad):
    return tensor.to(device).requires_grad_(requires_grad)


class _Kernels(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # That would import the compiler.

    def __init__(self, runtime):
        super().__init__()
        self._runtime = runtime

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._dispatch(kernel, args, kwargs or {})

    def _dispatch(self, kernel, args, kwargs):
        inputs = _tensors_in((args, kwargs))
        devices = {each.device for each in map(_allocation_of, inputs) if each}
        is_view = kernel.is_view or torch.Tag.inplace_view in kernel.tags
        is_made_here = _target.device and not inputs and kernel.namespace == "aten"
        if is_view or str(kwargs.get("device")) == "meta" or not (devices or is_made_here):
            return kernel(*args, **kwargs)
        if kernel is _COPY and not (len(devices) == 1 and all(map(_allocation_of, inputs))):
            return self._transfer(*args, **kwargs)
        on_the_host = [each for each in inputs if each.dim() and not _allocation_of(each)]
        if len(devices) > 1 or (on_the_host and not kernel.__name__.startswith("index")):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {kernel}.")
        stream = self._runtime.current_stream((devices.pop() if devices else _target.device).index)
        # A kernel is given the values that the host's tensors have at its launch.
        own = tree_map_only(
            torch.Tensor, lambda t: alias(t) if _allocation_of(t) else t.clone(), (args, kwargs)
        )

        def run():
            return kernel(*own[0], **own[1])

        if torch.Tag.nondeterministic_seeded in kernel.tags:
            run = self._drawn_now(run, stream)
        elif _NEEDS_VALUES.intersection(kernel.tags):
            stream.synchronize()
        if kernel._schema.is_mutable:
            self._launch(stream, run, inputs)
            return _written_by(kernel, args, kwargs)
        return self._launch_with_results(stream, run, self._shapes(kernel, own, stream), inputs)

    def _drawn_now(self, run, stream):
        """A device's generator advances when a kernel is launched."""
        stream.run_to(stream.launched)
        host_state = torch.get_rng_state()
        torch.set_rng_state(stream.owner.generator.get_state())
        try:
            drawn = run()
            stream.owner.generator.set_state(torch.get_rng_state())
        finally:
            torch.set_rng_state(host_state)
        return lambda: drawn

    def _shapes(self, kernel, own, stream):
        """The kernel's results from copies of whatever its inputs hold now."""

        def rehearse():
            args, kwargs = tree_map_only(torch.Tensor, torch.clone, own)
            is_random = torch.Tag.nondeterministic_seeded in kernel.tags
            with torch.random.fork_rng([], enabled=is_random):
                return kernel(*args, **kwargs)

        try:
            return rehearse()
        except (RuntimeError, IndexError):  # It has checked values that are not there yet.
            stream.run_to(stream.launched)
            return rehearse()

    def _launch_with_results(self, stream, run, shapes, inputs):
        results = tree_map_only(torch.Tensor, lambda like: self._new(stream.owner, like), shapes)
        outputs = [alias(each) for each in _tensors_in(results)]

        def work():
            for output, value in zip(outputs, _tensors_in(run()), strict=True):
                output.copy_(value)

        if outputs:
            self._launch(stream, work, inputs + _tensors_in(results))
        return results

    def _new(self, device, like):
        allocation = _Allocation(self._runtime, device, like.untyped_storage().nbytes())
        storage = allocation.new_storage()
        storage.allocation = allocation
        weakref.finalize(storage, allocation.free)
        return _view(storage, like, 0)

    def _launch(self, stream, work, tensors):
        stream.launch(work)
        for allocation in filter(None, map(_allocation_of, tensors)):
            allocation.last_use[stream] = stream.launched

    def _transfer(self, target, source, non_blocking=False):
        runtime, to, of = self._runtime, alias(target), alias(source)
        is_to_host = _allocation_of(target) is None
        is_queued = is_to_host and non_blocking and runtime.is_pinned(target.data_ptr())

        def work():
            if is_to_host and runtime.copy_error:
                raise runtime.copy_error
            if is_queued and not runtime.is_pinned(to.data_ptr()):
                runtime.faults.append("Memory was unpinned while a copy into it was queued.")
            to.copy_(of)

        *earlier, stream = [runtime.current_stream(t.device) for t in (source, target) if t.is_cuda]
        for each in earlier:
            stream.wait_stream(each)
        self._launch(stream, work, [source, target])
        if not is_queued:
            stream.synchronize()
        return target


def _written_by(kernel, args, kwargs):
    """What a kernel that works in place returns."""
    schema = kernel._schema
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    written = [given[a.name] for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    returned = tuple(written[: len(schema.returns)])
    return returned if len(returned) > 1 else returned[0] if returned else None


@contextlib.contextmanager
def intercepted(patch, runtime):
    """In this thread, and in those that Python starts."""

    @contextlib.contextmanager
    def modes():
        # torch 2.4 crashes when it pops a mode that nothing else refers to.
        calls, kernels = _Calls(runtime), _Kernels(runtime)
        torch._C._push_on_torch_function_stack(calls)
        torch._C._push_on_torch_dispatch_stack(kernels)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)
            torch._C._pop_torch_function_stack()

    def replace(name, on_device):
        real = getattr(torch._C.TensorBase, name)

        def get(tensor):
            allocation = _allocation_of(tensor)
            return on_device(allocation.device) if allocation else real.__get__(tensor)

        patch.setattr(torch.Tensor, name, property(get))

    def reduce(tensor, protocol, real=torch.Tensor.__reduce_ex__):
        if not tensor.is_cuda:
            return real(tensor, protocol)
        return _unpickle, (tensor.detach().cpu(), tensor.device, tensor.requires_grad)

    patch.setattr(torch.Tensor, "__reduce_ex__", reduce)
    replace("device", lambda device: device.name)
    replace("is_cuda", lambda device: True)
    replace("is_cpu", lambda device: False)
    patch.setattr(threading.Thread, "_bootstrap_inner", modes()(threading.Thread._bootstrap_inner))
    with modes():
        yield
