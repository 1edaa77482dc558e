"""A checkpoint's dict form in Ray's object store."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from waypost import _ray_alias
from waypost._checkpoint import archive, dict_form
from waypost._checkpoint.contents import InMemory
from waypost._util.errors import UsageError, WaypostError


class Origin(NamedTuple):
    """The reference that a checkpoint was read from. It is valid only on the same connection."""

    ref: Any
    connection: tuple[str, str]


def _connected_ray(method: str) -> Any:
    """Ray, which must be running already: its own calls would start a cluster otherwise."""
    _ray_alias.require_real_ray(f"Checkpoint.{method}", "Use the bytes form")
    try:
        import ray
    except ImportError:
        raise UsageError(
            f"Checkpoint.{method} needs Ray. Run `pip install ray`, or use the bytes form."
        ) from None
    if not ray.is_initialized():
        raise UsageError(f"Checkpoint.{method} needs a running Ray. Call ray.init() first.")
    return ray


def _connection_of(ray: Any) -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_worker_id()


class _UnpickledAsDict:
    """Pickles a dict as its tar, since torch cannot unpickle some dtypes, such as float8."""

    def __init__(self, tar: bytes) -> None:
        self._tar = tar

    def __reduce__(self) -> tuple[Any, ...]:
        return _dict_in, (self._tar,)


def _dict_in(tar: bytes) -> dict[Any, Any]:
    return dict_form.dict_of(InMemory(None, archive.unpack(tar)), device=None)


def put(to_bytes: Callable[[], bytes], origin: Origin | None) -> Any:
    ray = _connected_ray("to_object_ref")
    if origin and origin.connection == _connection_of(ray):
        return origin.ref
    return ray.put(_UnpickledAsDict(to_bytes()))


def fetch(ref: Any) -> tuple[Mapping[Any, Any], Origin]:
    ray = _connected_ray("from_object_ref")
    if not isinstance(ref, ray.ObjectRef):
        raise UsageError(
            f"Checkpoint.from_object_ref takes a ray.ObjectRef, not a {type(ref).__name__}. Ray "
            "resolves one that is a task's own argument: give that dict to from_dict."
        )
    try:
        data = ray.get(ref)
    except ray.exceptions.RayError as error:
        raise WaypostError(f"The checkpoint in {ref} cannot be read: {error}") from error
    if not isinstance(data, Mapping) or not data:
        held = "an empty dict" if isinstance(data, Mapping) else f"a {type(data).__name__}"
        raise UsageError(
            f"{ref} holds {held}, not a checkpoint's dict. Make it with to_object_ref()."
        )
    return data, Origin(ref, _connection_of(ray))
