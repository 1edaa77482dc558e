"""Adapters between the leaves of a checkpoint's dict and the engine's plain arrays.

No framework is imported until a leaf of its kind is loaded.
"""

import functools
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import cloudpickle

from waypost._core import Tagged
from waypost._errors import DamagedError, WaypostError

# Kind, dtype, shape, address (None if the owner is bytes), and the owner of the memory.
Description = tuple[str, str, tuple[int, ...], int | None, Any]

# safetensors' name for each dtype, and the one that NumPy, ml_dtypes and torch share.
_DTYPES = {
    "BOOL": "bool",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}
_STORED_DTYPES = {name: stored for stored, name in _DTYPES.items()}


def describe(leaf: Any) -> Description | Tagged:
    kind = type(leaf)
    torch = sys.modules.get("torch")
    if torch and (kind is torch.Tensor or kind is torch.nn.Parameter):
        return _describe_torch(torch, leaf)
    numpy = sys.modules.get("numpy")
    if numpy and kind is numpy.ndarray:
        return _describe_numpy("numpy", leaf, leaf)
    if numpy and isinstance(leaf, numpy.generic):
        return _describe_numpy("numpy_scalar", numpy.asarray(leaf), leaf)
    if kind is OrderedDict:
        # torch keeps each module's version in an attribute of its state dict.
        return Tagged("$ordered", [dict(leaf), vars(leaf)])
    if kind is bytes:
        return "bytes", "U8", (len(leaf),), None, leaf
    return _describe_pickled(leaf)


def _describe_pickled(leaf: Any) -> Description:
    data = cloudpickle.dumps(leaf)
    return "pickle", "U8", (len(data),), None, data


@functools.cache
def _stored_torch_dtype(dtype: Any) -> str | None:
    return _STORED_DTYPES.get(str(dtype).removeprefix("torch."))


def _describe_torch(torch: Any, tensor: Any) -> Description | Tagged:
    dtype = _stored_torch_dtype(tensor.dtype)
    if dtype is None or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return _describe_pickled(tensor)
    is_parameter = type(tensor) is not torch.Tensor
    if is_parameter or tensor.requires_grad:
        return Tagged("$autograd", [tensor.detach(), is_parameter, tensor.requires_grad])
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg().contiguous().cpu()
    return "torch", dtype, tuple(tensor.shape), tensor.data_ptr(), tensor


@functools.cache
def _stored_numpy_dtype(dtype: Any) -> str | None:
    return _STORED_DTYPES.get(dtype.name) if dtype.isnative else None


def _describe_numpy(kind: str, array: Any, leaf: Any) -> Description:
    dtype = _stored_numpy_dtype(array.dtype)
    if dtype is None:
        return _describe_pickled(leaf)
    if not array.flags.c_contiguous:
        array = array.copy(order="C")
    return kind, dtype, array.shape, array.ctypes.data, array


def allocate(kind: str, dtype: str, shape: list[int], size: int) -> tuple[tuple[str, Any], int]:
    """Private memory for the engine to read one tensor into, and its address."""
    if dtype not in _DTYPES or kind not in ("torch", "numpy", "numpy_scalar", "bytes", "pickle"):
        raise WaypostError(f"Cannot load a {kind} tensor of dtype {dtype}. Upgrade Waypost.")
    name = _DTYPES[dtype]
    array: Any
    if kind == "torch":
        import torch

        array = torch.empty(shape, dtype=getattr(torch, name), device="cpu")
        address = array.data_ptr()
    else:
        import numpy

        if "float8" in name or name == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy these names)
        array = numpy.empty(shape, dtype=name)
        address = array.ctypes.data
    if array.nbytes != size:
        raise DamagedError(f"A stored {dtype} tensor of shape {shape} cannot take {size} bytes.")
    return (kind, array), address


def decoder(loaded: list[tuple[str, Any]]) -> Callable[[str, Any], Any]:
    """Turns the tags that `describe` gave rise to back into objects."""
    leaves = [_finish(kind, array) for kind, array in loaded]

    def decode(tag: str, payload: Any) -> Any:
        if tag == "$tensor":
            return leaves[payload]
        if tag == "$ordered":
            ordered = OrderedDict(payload[0])
            vars(ordered).update(payload[1])
            return ordered
        if tag == "$autograd":
            import torch

            tensor, is_parameter, requires_grad = payload
            if is_parameter:
                return torch.nn.Parameter(tensor, requires_grad)
            return tensor.detach().requires_grad_(requires_grad)
        raise WaypostError(f"Cannot load a value tagged {tag}. Upgrade Waypost.")

    return decode


def _finish(kind: str, array: Any) -> Any:
    if kind == "pickle":
        return pickle.loads(array)
    if kind == "bytes":
        return array.tobytes()
    return array[()] if kind == "numpy_scalar" else array
