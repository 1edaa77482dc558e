"""The files of a checkpoint that may change once it is saved: its metadata and preprocessor."""

import json
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from waypost import _core
from waypost._util.errors import DamagedError, UsageError

# The checksum follows the pickle. `pickle.load` ignores it, so the file is an ordinary pickle.
_CHECKSUM_MARK = b"\nxxh3:"


def encode_metadata(metadata: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(dict(metadata)).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"Metadata must be a dict of JSON values: {error}.") from None


def decode_metadata(stored: bytes, owner: object) -> dict[str, Any]:
    try:
        return dict(json.loads(stored))
    except (TypeError, ValueError, RecursionError) as error:
        raise DamagedError(f"The metadata of {owner} is not a JSON object: {error}.") from None


def encode_preprocessor(preprocessor: Any) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(preprocessor)
    except Exception as error:
        raise UsageError(f"The preprocessor cannot be pickled: {error}.") from error
    return pickled + _CHECKSUM_MARK + _core.hash_bytes(pickled).encode()


def decode_preprocessor(stored: bytes, owner: object) -> Any:
    pickled, mark, checksum = stored.rpartition(_CHECKSUM_MARK)
    has_checksum = mark and len(checksum) == 32
    if checksum != _core.hash_bytes(pickled).encode() if has_checksum else stored[-1:] != b".":
        raise DamagedError(f"The preprocessor of {owner} is damaged.")
    return pickle.loads(stored)
