"""Encodes the values that a searcher or `points_to_evaluate` gives, for a stored config."""

from collections.abc import Mapping
from typing import Any

import cloudpickle

from waypost._core import Tagged
from waypost._space.codec import check_size, encode_space, is_plain, locate, objects_in, stable_repr
from waypost._space.domains import Computed, Domain
from waypost._space.parameters import check_depth, map_members
from waypost._space.templates import opened_like
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_scalar


class GivenValues:
    def __init__(self, space: Mapping[Any, Any]) -> None:
        self._space = space
        self._tags: dict[int, tuple[Any, Tagged]] = {}
        for tagged in objects_in(encode_space(space)):
            found = locate(space, tagged.payload["place"])
            self._tags[id(found)] = found, tagged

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
        check_size(given, "What the searcher gave")
        return self._merge(config, opened_like(given, self._space), self._space)

    def store_points(self, points: list[dict[str, Any]]) -> Any:
        check_size(points, "points_to_evaluate")
        return self.store([opened_like(point, self._space) for point in points])

    def _merge(self, config: Any, given: Any, space: Any) -> Any:
        if given is space or (isinstance(given, Computed) and isinstance(space, Computed)):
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
