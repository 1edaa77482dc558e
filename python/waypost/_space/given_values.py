"""Encodes the values that a searcher or `points_to_evaluate` gives, for a stored config."""

from collections.abc import Mapping
from typing import Any

import cloudpickle

from waypost._core import Tagged
from waypost._space.codec import (
    check_depth,
    check_size,
    encode_space,
    is_plain,
    locate,
    map_members,
    members_of,
    stable_repr,
)
from waypost._space.domains import Domain
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_scalar


class GivenValues:
    def __init__(self, space: Mapping[Any, Any]) -> None:
        self._space = space
        self._tags: dict[int, tuple[Any, Tagged]] = {}
        self._find_objects(encode_space(space))

    def store(self, value: Any, depth: int = 0) -> Any:
        """Encode a value.

        An object of the space is stored as its place, and any other as a pickle.
        """
        if depth == 0:
            check_size(value, "What the searcher gave")
        check_depth(depth)
        if id(value) in self._tags:
            return self._tags[id(value)][1]
        value = plain_scalar(value.sample() if isinstance(value, Domain) else value)
        if type(value) in (dict, list, tuple):
            return map_members(value, lambda _, member: self.store(member, depth + 1))
        if is_plain(value):
            return value
        try:
            return Tagged("$pickle", {"data": cloudpickle.dumps(value), "repr": stable_repr(value)})
        except Exception as error:
            raise UsageError(f"{value!r} cannot go into a config: {error}.") from None

    def merge(self, config: Any, given: Mapping[Any, Any]) -> Any:
        """Lay the given values over a stored config. Keys that `given` lacks stay as they are."""
        return self._merge(config, given, self._space)

    def _merge(self, config: Any, given: Any, space: Any) -> Any:
        if given is space:
            return config
        if isinstance(given, Mapping) and isinstance(space, Mapping) and type(config) is dict:
            changed = {
                key: self._merge(config[key], value, space[key])
                if key in space
                else self.store(value)
                for key, value in given.items()
            }
            return config | changed
        is_sequence = type(given) is type(space) is type(config) and type(given) in (list, tuple)
        if is_sequence and len(given) == len(space):
            return type(given)(map(self._merge, config, given, space))
        return self.store(given)

    def _find_objects(self, encoded: Any) -> None:
        if isinstance(encoded, Tagged) and encoded.tag == "$object":
            found = locate(self._space, encoded.payload["place"])
            self._tags[id(found)] = found, encoded
        else:
            for _, member in members_of(
                encoded.payload if isinstance(encoded, Tagged) else encoded
            ):
                self._find_objects(member)
