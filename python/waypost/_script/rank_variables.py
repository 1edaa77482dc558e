"""Notices code that reads a rank's variables before a worker has them."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from waypost._script.own_code import file_of, is_installed_file, is_own_file
from waypost._util import user_warnings

_NAMES = frozenset(
    {
        *("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "MASTER_ADDR", "MASTER_PORT"),
        *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"),
    }
)
# These read the variables again when they matter, or are corrected by `tell_libraries`.
_HARMLESS_READERS = frozenset(
    {
        *("torch", "torchmetrics", "transformers", "accelerate"),
        *("lightning", "lightning_fabric", "lightning_utilities", "pytorch_lightning"),
    }
)
_STANDARD_LIBRARY = (os.path.dirname(os.__file__), "<frozen ")
_RANK_ZERO_MODULES = ("lightning_utilities.core.rank_zero", "torchmetrics.utilities.prints")


@contextlib.contextmanager
def watching_imports(has_ranks: bool) -> Iterator[set[str]]:
    """Yield a set, which gains the modules that read one of the variables as they are imported."""
    readers: set[str] = set()
    if not has_ranks:
        yield readers
        return
    plain: Any = type(os.environ)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            if name in _NAMES and not _is_copying() and (module := _module_being_imported()):
                readers.add(module)
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    try:
        yield readers
    finally:
        os.environ.__class__ = plain


def _is_copying() -> bool:
    """Whether the read is part of a copy of the whole environment, as for a subprocess."""
    code = sys._getframe(2).f_code
    if code.co_name in ("get", "getenv", "__contains__"):
        return False
    return code.co_filename.startswith(_STANDARD_LIBRARY) and not is_installed_file(
        code.co_filename
    )


def modules_to_preload(readers: set[str]) -> list[str]:
    """The imported modules of frameworks, if no library read the variables."""
    if not all(is_own_file(file_of(name)) for name in readers):
        return []
    frameworks = _HARMLESS_READERS - {"torch"}
    return [name for name in list(sys.modules) if name.partition(".")[0] in frameworks]


def _module_being_imported() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    name: str = frame.f_globals.get("__name__", "") if frame else ""
    return "" if name.partition(".")[0] in _HARMLESS_READERS else name


def tell_libraries(rank: int) -> None:
    """Correct the rank that Lightning noted on import, by which only rank 0 logs and writes."""
    for name in _RANK_ZERO_MODULES:
        if decorator := getattr(sys.modules.get(name), "rank_zero_only", None):
            decorator.rank = rank


def names_set_from(path: str) -> dict[str, str]:
    """The variables of a source file that come from a rank's, each with the one it comes from."""
    if not is_own_file(path):
        return {}
    from waypost._script import source_facts

    return source_facts.set_from_environment(path, _NAMES)


def warn_of_script_variables(used: set[str]) -> None:
    for name, source in names_set_from(file_of("__main__")).items():
        if name in used:
            user_warnings.warn(
                "rank-variable",
                f"The script sets {name} from the environment's {source} before any rank exists, "
                f"so every rank gets the same value. Read {source} inside the trainable.",
                name,
            )
