"""Builds the leaves of a dict from the engine's plain arrays.

No framework is imported until a leaf of its kind is loaded.
"""

import pickle
from typing import Any, NamedTuple

from waypost._checkpoint import dtypes
from waypost._util.errors import DamagedError, UsageError, WaypostError

ARRAY_KINDS = ("torch", "numpy", "numpy_scalar", "jax", "jax_weak")


class Spec(NamedTuple):
    kind: str
    dtype: str
    shape: list[int]
    size: int  # In bytes.


def allocate(spec: Spec) -> Any:
    """Allocate private memory for the engine to read one tensor into."""
    if spec.dtype not in dtypes.NAMES or spec.kind not in (*ARRAY_KINDS, "bytes", "pickle"):
        raise WaypostError(
            f"Cannot load a {spec.kind} tensor of dtype {spec.dtype}. Upgrade Waypost."
        )
    try:
        array = _allocate_torch(spec) if spec.kind == "torch" else _allocate_numpy(spec)
    except (ImportError, AttributeError) as error:
        package = "torch" if spec.kind == "torch" else "ml_dtypes"
        raise WaypostError(
            f"The checkpoint holds a {spec.kind} tensor of dtype {spec.dtype}, which cannot be "
            f"built here ({error}). Run: pip install --upgrade {package}"
        ) from None
    if array.nbytes != spec.size:
        raise DamagedError(
            f"A stored {spec.dtype} tensor of shape {spec.shape} cannot take {spec.size} bytes."
        )
    return array


def _allocate_torch(spec: Spec) -> Any:
    import torch

    name, shape = dtypes.NAMES[spec.dtype], spec.shape
    if spec.dtype == "F4":
        name, shape = dtypes.TORCH_F4, [*shape[:-1], shape[-1] // 2]
    return torch.empty(shape, dtype=getattr(torch, name), device="cpu")


def _allocate_numpy(spec: Spec) -> Any:
    import numpy

    dtype = dtypes.numpy_dtype(spec.dtype)
    if spec.dtype in dtypes.PACKED_BITS:
        return numpy.empty(spec.size, "uint8")
    return numpy.empty(spec.shape, dtype)


def in_buffer(spec: Spec, buffer: memoryview) -> Any:
    """Like `allocate`, at the start of the buffer, for a torch or NumPy tensor of whole bytes."""
    if spec.kind == "torch":
        import torch

        dtype = getattr(torch, dtypes.NAMES[spec.dtype])
        return torch.frombuffer(buffer[: spec.size], dtype=dtype).view(spec.shape)
    import numpy

    return numpy.frombuffer(buffer[: spec.size], dtypes.numpy_dtype(spec.dtype)).reshape(spec.shape)


def address_of(array: Any) -> int:
    return int(array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data)


def finish(spec: Spec, array: Any, device: Any) -> Any:
    """Build the leaf from the array that the engine has filled."""
    if spec.kind == "torch":
        return array if device is None else array.to(device)
    if spec.kind == "pickle":
        return pickle.loads(array)
    if spec.kind == "bytes":
        return array.tobytes()
    if spec.dtype in dtypes.PACKED_BITS:
        array = dtypes.unpack(array, spec.dtype, spec.shape)
    if spec.kind.startswith("jax"):
        return _to_jax(array, device, weak=spec.kind == "jax_weak")
    return array[()] if spec.kind == "numpy_scalar" else array


def _to_jax(array: Any, device: Any, weak: bool) -> Any:
    try:
        import jax
        import jax.experimental
    except ImportError:
        raise WaypostError("The checkpoint holds JAX arrays. Run: pip install jax") from None

    value = array.item() if weak and array.itemsize >= 4 else array
    # Without x64 mode, JAX would silently narrow 64-bit values.
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(
        array.dtype.name.endswith(("int64", "float64"))
    ):
        if device is not None:
            return jax.device_put(value, _jax_device(jax, device))
        # An array that is not committed to the CPU moves to wherever it is used.
        with jax.default_device(jax.devices("cpu")[0]):
            return jax.device_put(value)


def _jax_device(jax: Any, device: Any) -> Any:
    if isinstance(device, jax.Device | jax.sharding.Sharding):
        return device
    platform, _, index = str(device).partition(":")
    try:
        return jax.devices(platform)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        raise UsageError(f"JAX has no device {device!r}: {error}") from None
