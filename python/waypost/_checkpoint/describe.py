"""Tells the engine what each leaf of a dict is, and where its bytes are.

This module looks only at frameworks that are already imported.
"""

import functools
import sys
from collections import OrderedDict
from typing import Any

import cloudpickle

from waypost._checkpoint import dtypes, pytrees, sharding
from waypost._checkpoint.archive import FILES_KEY
from waypost._core import Tagged
from waypost._util.rank_info import PerRank

# Kind, dtype, shape, address (None if the owner is bytes), the owner of the memory, and a sixth
# item if that memory is a GPU's.
Description = tuple[Any, ...]


def describe(leaf: Any) -> Description | Tagged:
    kind = type(leaf)
    torch = sys.modules.get("torch")
    if torch and (kind is torch.Tensor or kind is torch.nn.Parameter):
        return _describe_torch(torch, leaf)
    if torch and sharding.is_distributed(leaf):
        return _describe_distributed(torch, leaf)
    if kind is PerRank:
        return Tagged("$per_rank", [None, [leaf.value]])
    numpy = sys.modules.get("numpy")
    if numpy and (kind is numpy.ndarray or kind is numpy.memmap):
        return _describe_numpy("numpy", leaf, leaf)
    if numpy and isinstance(leaf, numpy.generic):
        return _describe_numpy("numpy_scalar", numpy.asarray(leaf), leaf)
    jax = sys.modules.get("jax")
    if jax and isinstance(leaf, jax.Array):
        return _describe_jax(jax, leaf)
    if kind is OrderedDict:
        # torch keeps each module's version in an attribute of its state dict.
        attributes = {name: value for name, value in vars(leaf).items() if name != FILES_KEY}
        return Tagged("$ordered", [dict(leaf), attributes])
    if isinstance(leaf, tuple) and hasattr(leaf, "_make") and not getattr(leaf, "__dict__", None):
        return Tagged("$namedtuple", [dict(zip(kind._fields, leaf, strict=True)), kind])
    if kind is bytes:
        return "bytes", "U8", (len(leaf),), None, leaf
    if node := pytrees.node_of(leaf):
        # The structure is pickled separately, so that the children load even if the class cannot.
        return Tagged("$pytree", [node.children, cloudpickle.dumps(node.structure)])
    return _describe_pickled(leaf)


def _describe_pickled(leaf: Any) -> Description:
    data = cloudpickle.dumps(leaf)
    return "pickle", "U8", (len(data),), None, data


@functools.cache
def stored_torch_dtype(dtype: Any) -> str | None:
    return dtypes.STORED.get(str(dtype).removeprefix("torch."))


def _is_on_gpu(tensor: Any) -> Any:
    return tensor.is_cuda


def _describe_torch(torch: Any, tensor: Any) -> Description | Tagged:
    dtype = stored_torch_dtype(tensor.dtype)
    if dtype is None or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return _describe_pickled(tensor)
    is_parameter = type(tensor) is not torch.Tensor
    if is_parameter or tensor.requires_grad:
        return Tagged("$autograd", [tensor.detach(), is_parameter, tensor.requires_grad])
    shape = tensor.shape
    if dtype == "F4":
        if not shape:
            return _describe_pickled(tensor)
        shape, tensor = (*shape[:-1], shape[-1] * 2), tensor.view(torch.uint8)
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    if _is_on_gpu(tensor) and tensor.numel():
        return "torch", dtype, shape, tensor.data_ptr(), tensor, True
    if not tensor.is_cpu:
        tensor = tensor.cpu()
    return "torch", dtype, shape, tensor.data_ptr(), tensor


def _describe_distributed(torch: Any, tensor: Any) -> Description | Tagged:
    local = tensor._local_tensor.detach()
    local = local.wait() if hasattr(local, "wait") else local
    if not sharding.is_split(tensor):
        return _describe_torch(torch, local)
    if (dtype := stored_torch_dtype(tensor.dtype)) in (None, "F4"):
        raise TypeError(f"a sharded tensor cannot be of {tensor.dtype}")
    is_own = local.numel() > 0 and sharding.is_first_replica(tensor)
    slices = [[sharding.local_corner(tensor), list(local.shape), local]] if is_own else []
    return Tagged("$sharded", [{"dtype": dtype, "shape": list(tensor.shape)}, slices])


@functools.cache
def stored_numpy_dtype(dtype: Any) -> str | None:
    return dtypes.STORED.get(dtype.name) if dtype.isnative else None


def _describe_numpy(kind: str, array: Any, leaf: Any) -> Description:
    dtype = stored_numpy_dtype(array.dtype)
    if dtype is None or array.size * dtypes.PACKED_BITS.get(dtype, 8) % 8:
        return _describe_pickled(leaf)
    shape = array.shape
    if not array.flags.c_contiguous:
        array = array.copy(order="C")
    if dtype in dtypes.PACKED_BITS:
        array = dtypes.pack(array, dtypes.PACKED_BITS[dtype])
    return kind, dtype, shape, array.ctypes.data, array


def _describe_jax(jax: Any, array: Any) -> Description | Tagged:
    import numpy

    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return Tagged("$jax_key", [jax.random.key_data(array), str(jax.random.key_impl(array))])
    # A weakly typed scalar takes the dtype of the other operand, and must still do so once loaded.
    kind = "jax_weak" if array.weak_type and array.ndim == 0 else "jax"
    return _describe_numpy(kind, numpy.asarray(array), array)
