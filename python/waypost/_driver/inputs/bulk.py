"""Digests of arrays, tensors and long lists. Very large ones are sampled."""

import itertools
import marshal
import sys
from collections.abc import Sequence
from typing import Any

from waypost import _core
from waypost._driver.inputs import digests
from waypost._driver.inputs.digests import Digest
from waypost._space.parameters import SCALARS
from waypost._util.classes import is_a

_SAMPLED_BLOCKS = 64
_BLOCK_ELEMENTS = 1024
MAX_COPIED_BYTES = 32 << 20
_MAX_PLAIN_VALUES = 1_000_000
MAX_ROWS = 100_000
_SCALARS = frozenset(SCALARS)


def spread(items: Any, most: int) -> Any:
    """At most that many of the items, from all over."""
    return items if len(items) <= most else items[:: -(-len(items) // most)]


def of_array(array: Any, max_bytes: int) -> Digest:
    """For a NumPy array that holds no objects."""
    import numpy

    label = f"{array.dtype} {array.shape}"
    # Reading a mapped file would cost as much as loading it.
    is_mapped = isinstance(array, numpy.memmap) or isinstance(array.base, numpy.memmap)
    array = numpy.asarray(array.T if array.flags.f_contiguous and array.ndim > 1 else array)
    limit = max_bytes if array.flags.c_contiguous else min(max_bytes, MAX_COPIED_BYTES)
    if array.nbytes > (0 if is_mapped else limit):
        array = numpy.concatenate([array.flat[block] for block in _blocks(array.size)])
    array = numpy.ascontiguousarray(array)
    content = _core.hash_memory(array.ctypes.data, array.nbytes) if array.nbytes else ""
    return digests.of_data(f"{label} {content}")


def of_tensor(tensor: Any, max_bytes: int) -> Digest:
    torch = sys.modules["torch"]
    label = f"{tensor.dtype} {tuple(tensor.shape)}"
    if tensor.is_meta or tensor.layout != torch.strided or not tensor.numel():
        return digests.of_data(label)
    data = tensor.detach()
    is_at_hand = data.device.type == "cpu" and data.is_contiguous()
    if data.nbytes > (max_bytes if is_at_hand else min(max_bytes, MAX_COPIED_BYTES)):
        blocks = [torch.arange(each.start, each.stop) for each in _blocks(data.numel())]
        data = data.take(torch.cat(blocks).to(data.device))
    data = data.cpu().resolve_conj().resolve_neg().contiguous()
    content = _core.hash_memory(data.data_ptr(), data.nbytes)
    # Unless the script seeds torch, a model begins with other weights in each run.
    if is_a(tensor, "torch.nn", "Parameter") and tensor.requires_grad and not _is_seeded(torch):
        values = data.reshape(-1)[:16].tolist()
        content = content if len(values) > 1 and len(set(values)) == 1 else ""
    return digests.of_data(f"{label} {content}")


def _is_seeded(torch: Any) -> bool:
    return bool(torch.initial_seed() < 2**32)


def _blocks(size: int) -> list[slice]:
    last = max(size - _BLOCK_ELEMENTS, 0)
    starts = {last * index // (_SAMPLED_BLOCKS - 1) for index in range(_SAMPLED_BLOCKS)}
    return [slice(start, min(start + _BLOCK_ELEMENTS, size)) for start in sorted(starts)]


def of_plain_items(items: Sequence[Any], texts: digests.Texts) -> Digest | None:
    """For many numbers, texts or rows of them, at the speed of C. It is None for other items."""
    sample = level = spread(items, MAX_ROWS)
    for _ in range(4):
        kinds = set(map(type, level))
        if kinds <= _SCALARS:
            # Later versions of the format depend on which objects are shared.
            data = marshal.dumps(list(sample), 2)
            return texts.digest(repr(sample)) if texts.has_paths(data) else digests.of_data(data)
        if kinds != {dict} and not kinds <= {list, tuple}:
            return None
        if sum(map(len, level)) > _MAX_PLAIN_VALUES:
            return None
        rows = itertools.chain(level, map(dict.values, level)) if kinds == {dict} else level
        level = list(itertools.chain.from_iterable(rows))
    return None
