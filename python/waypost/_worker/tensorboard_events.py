"""Reads the scalars of a TensorBoard file while it grows.

TensorBoard's own reader would bring gRPC and more to every node, and takes long to import.
"""

import os
import posixpath
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from waypost._util.errors import UsageError

_HEADER_BYTES = 12  # A record's length and that length's checksum.
_FOOTER_BYTES = 4
# For DT_FLOAT and DT_DOUBLE, the format and the field of TensorProto that lists the values.
_TENSOR_TYPES = {1: ("<f", 5), 2: ("<d", 6)}


class Event(NamedTuple):
    time: float
    step: int
    scalars: dict[str, float]


class EventFile:
    def __init__(self, path: str, prefix: str) -> None:
        self._path, self._prefix = path, prefix
        self._offset = 0

    def new_events(self, file: BinaryIO) -> Iterator[Event]:
        """Yield those with scalars. One record is held at a time, since images are large."""
        size = os.fstat(file.fileno()).st_size
        while True:
            file.seek(self._offset)
            length = int.from_bytes(file.read(_HEADER_BYTES)[:8], "little")
            if (end := self._offset + _HEADER_BYTES + length + _FOOTER_BYTES) > size:
                return
            try:
                event = self._event(memoryview(file.read(length)))
            except (ValueError, IndexError, TypeError, struct.error):
                raise UsageError(
                    f"{self._path} is damaged at byte {self._offset}, or is no TensorBoard file. "
                    "Have each process write a file of its own."
                ) from None
            self._offset = end
            if event.scalars:
                yield event

    def _event(self, record: memoryview) -> Event:
        # The numbers are those of the fields in event.proto and summary.proto.
        event, scalars = dict(_fields(record)), {}
        for _, entry in _fields(event.get(5, b"")):
            value = dict(_fields(entry))
            number = struct.unpack("<f", value[2])[0] if 2 in value else _scalar(value.get(8, b""))
            if number is not None:
                tag = bytes(value.get(1, b"")).decode(errors="replace")
                scalars[posixpath.join(self._prefix, tag)] = number
        return Event(struct.unpack("<d", event.get(1, bytes(8)))[0], event.get(2, 0), scalars)


def _scalar(encoded: Any) -> float | None:
    """The value of a tensor that is one float, which is how TensorFlow 2 writes a scalar."""
    tensor = dict(_fields(encoded))
    if tensor.get(1) not in _TENSOR_TYPES:
        return None
    layout, listed = _TENSOR_TYPES[tensor[1]]
    data = tensor.get(4) or tensor.get(listed, b"")
    return struct.unpack(layout, data)[0] if len(data) == struct.calcsize(layout) else None


def _fields(data: Any) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each field of a protocol buffer."""
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        if (kind := key & 7) == 0:
            value, position = _varint(data, position)
            yield key >> 3, value
            continue
        if kind not in (1, 2, 5):
            raise ValueError
        size, position = _varint(data, position) if kind == 2 else (8 if kind == 1 else 4, position)
        yield key >> 3, data[position : position + size]
        position += size


def _varint(data: Any, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[position + index] & 0x7F) << 7 * index
        if data[position + index] < 0x80:
            return value, position + index + 1
    raise ValueError
