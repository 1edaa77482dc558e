"""Tells the engine what each leaf of a dict is, and where its bytes are.

This module looks only at frameworks that are already imported.
"""

import functools
import random
import sys
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from waypost import _core
from waypost._checkpoint import dtypes, pickling, pytrees, sharding
from waypost._checkpoint.archive import FILES_KEY, Files
from waypost._checkpoint.leaves import address_of
from waypost._core import Tagged
from waypost._util.rank_info import PerRank

# Kind, dtype, shape, address (None if the owner is bytes), the owner of the memory, and a sixth
# item if that memory is a GPU's.
Description = tuple[Any, ...]


def source_of(
    tree: Any,
    files: Files,
    rank: int = 0,
    replicated: Sequence[tuple[str, Any]] = (),
    ranks: int = 1,
) -> _core.Source:
    """Open a dict and loose files for the engine to save. Nothing is copied.

    The `ranks` share the writing of `replicated`, which names plain arrays that they all have.
    """
    leaves: list[Any] = []
    pickles: list[pickling.Pickled] = []
    joined: dict[int, Tagged] = {}

    def describe(leaf: Any) -> Description | Tagged:
        leaves.append(leaf)
        if description := joined.get(id(leaf)) or _describe(leaf):
            return description
        pickles.append(pickled := pickling.Pickled(leaf))
        return pickled.leaves([None])[0] if pickled.arrays else _describe_pickle(pickled.data)

    source = _core.Source.of_memory(tree, describe, files, rank, list(replicated), ranks)
    # Which leaves share an object is known only once all of them have been pickled.
    if pickles and (linked := pickling.join_linked(pickles, leaves)):
        joined.update(linked)
        source = _core.Source.of_memory(tree, describe, files, rank, list(replicated), ranks)
    return source


def address_if_plain(leaf: Any) -> int | None:
    """The address of a tensor or a NumPy array that is saved from its own memory, as it is."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and type(leaf) is torch.Tensor:
        is_dense = leaf.layout is torch.strided and not leaf.is_nested and leaf.is_contiguous()
    else:
        is_dense = numpy and type(leaf) is numpy.ndarray and leaf.flags.c_contiguous
    description = _describe(leaf) if is_dense else None
    is_own = isinstance(description, tuple) and description[3] == address_of(leaf)
    return address_of(leaf) if is_own else None


def _describe(leaf: Any) -> Description | Tagged | None:
    """Returns None for a leaf that must be pickled."""
    kind = type(leaf)
    torch = sys.modules.get("torch")
    if torch and (kind is torch.Tensor or kind is torch.nn.Parameter):
        return _describe_torch(torch, leaf)
    if torch and sharding.is_distributed(leaf):
        return _describe_distributed(torch, leaf)
    if kind is PerRank:
        return Tagged("$per_rank", ["first" if leaf.falls_back_to_first else None, [leaf.value]])
    numpy = sys.modules.get("numpy")
    if numpy and (kind is numpy.ndarray or kind is numpy.memmap):
        return _describe_numpy("numpy", leaf)
    if numpy and isinstance(leaf, numpy.generic):
        return _describe_numpy("numpy_scalar", numpy.asarray(leaf))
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
    if kind is pickling.PickleData:
        return _describe_pickle(leaf.data)
    if kind is pickling.Links:
        return Tagged("$tuple", [])  # No pickle holds an object that it has a name for.
    if leaf is random or leaf is sys.modules.get("numpy.random", random):
        # A module is pickled by its name, which would leave its generator's state out.
        return Tagged("$tuple", list(leaf.getstate() if leaf is random else leaf.get_state()))
    if node := pytrees.node_of(leaf):
        # The structure is pickled separately, so that the children load even if the class cannot.
        return Tagged("$pytree", [node.children, pickling.dumps(node.structure)])
    return None


def _describe_pickle(data: bytes) -> Description:
    return "pickle", "U8", (len(data),), None, data


@functools.cache
def stored_torch_dtype(dtype: Any) -> str | None:
    return dtypes.STORED.get(str(dtype).removeprefix("torch."))


def _describe_torch(torch: Any, tensor: Any) -> Description | Tagged | None:
    dtype = stored_torch_dtype(tensor.dtype)
    if dtype is None or tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return None
    is_parameter = type(tensor) is not torch.Tensor
    if is_parameter or tensor.requires_grad or tensor.__dict__:
        return _describe_wrapped(tensor, is_parameter)
    pickling.require_storage(tensor)
    shape = tensor.shape
    if dtype == "F4":
        if not shape:
            return None
        shape, tensor = (*shape[:-1], shape[-1] * 2), tensor.view(torch.uint8)
    is_flat = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    if tensor.is_cuda and tensor.numel():
        # A GPU may have no room to flatten all its tensors at once, so that is left to the copy.
        # The engine uses such an address only to find tied tensors.
        return "torch", dtype, shape, tensor.data_ptr() if is_flat else id(tensor), tensor, True
    if not is_flat:
        tensor = tensor.resolve_conj().resolve_neg().contiguous()
    if not tensor.is_cpu:
        tensor = tensor.cpu()
    return "torch", dtype, shape, tensor.data_ptr(), tensor


def _describe_wrapped(tensor: Any, is_parameter: bool) -> Tagged:
    payload = [tensor.detach(), is_parameter, tensor.requires_grad]
    # Private attributes are the notes of libraries, such as torch.compile's.
    attributes = {name: value for name, value in vars(tensor).items() if not name.startswith("_")}
    return Tagged("$autograd", [*payload, attributes] if attributes else payload)


def _describe_distributed(torch: Any, tensor: Any) -> Description | Tagged | None:
    local = tensor._local_tensor.detach()
    local = local.wait() if hasattr(local, "wait") else local
    if not sharding.is_split(tensor):
        return _describe_torch(torch, local) or pickling.Pickled(local).leaves([None])[0]
    if (dtype := stored_torch_dtype(tensor.dtype)) in (None, "F4"):
        raise TypeError(f"a sharded tensor cannot be of {tensor.dtype}")
    is_own = local.numel() > 0 and sharding.is_first_replica(tensor)
    slices = [[sharding.local_corner(tensor), list(local.shape), local]] if is_own else []
    return Tagged("$sharded", [{"dtype": dtype, "shape": list(tensor.shape)}, slices])


@functools.cache
def stored_numpy_dtype(dtype: Any) -> str | None:
    return dtypes.STORED.get(dtype.name) if dtype.isnative else None


def _describe_numpy(kind: str, array: Any) -> Description | None:
    dtype = stored_numpy_dtype(array.dtype)
    if dtype is None or array.size * dtypes.PACKED_BITS.get(dtype, 8) % 8:
        return None
    shape = array.shape
    if not array.flags.c_contiguous:
        array = array.copy(order="C")
    if dtype in dtypes.PACKED_BITS:
        array = dtypes.pack(array, dtypes.PACKED_BITS[dtype])
    return kind, dtype, shape, array.ctypes.data, array


def _describe_jax(jax: Any, array: Any) -> Description | Tagged | None:
    import numpy

    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return Tagged("$jax_key", [jax.random.key_data(array), str(jax.random.key_impl(array))])
    # A weakly typed scalar takes the dtype of the other operand, and must still do so once loaded.
    kind = "jax_weak" if array.weak_type and array.ndim == 0 else "jax"
    return _describe_numpy(kind, numpy.asarray(array))
