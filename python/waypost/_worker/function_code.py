"""Inspects a trainable's code without running it."""

import dis
import functools
import re
import zlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from waypost._util.classes import is_built_in

# Importing these packages computes nothing, and starts no thread that a fork would lose.
SAFE_TO_PRELOAD = frozenset(
    {"lightgbm", "numpy", "pandas", "scipy", "sklearn", "torch", "torchvision", "xgboost"}
)
_TAKE_A_GPU = {
    "accelerate",
    "jax",
    "keras",
    "lightning",
    "pytorch_lightning",
    "tensorflow",
    "transformers",
}


def captured_values(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield the globals, closure variables and bound arguments of a function and its helpers.

    A helper's own values come before the helper.
    """
    seen: set[int] = set()
    for root in _roots(function) if isinstance(function, type) else [function]:
        yield from _captured(root, seen, None)


def _captured(value: Any, seen: set[int], module: str | None) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    direct: dict[str, Any] = {}
    if isinstance(value, functools.partial):
        direct = {"func": value.func, **value.keywords}
    elif isinstance(value, FunctionType) and module in (None, value.__module__):
        module = value.__module__
        names = [name for code in _nested(value.__code__) for name in code.co_names]
        direct = {name: value.__globals__[name] for name in names if name in value.__globals__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            try:
                direct[name] = cell.cell_contents
            except ValueError:
                continue  # The variable has not been assigned yet.
    elif isinstance(value, type) and value.__module__ == module:
        direct = {k: v for k, v in vars(value).items() if isinstance(v, FunctionType)}
    for name, used in direct.items():
        yield from _captured(used, seen, module)
        yield name, used


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _roots(trainable: Any) -> list[Any]:
    """The function itself, or the methods that the user wrote for a class."""
    while isinstance(trainable, functools.partial):
        trainable = trainable.func
    if isinstance(trainable, type):
        bases = (base for base in trainable.__mro__ if not is_built_in(base))
        members = (member for base in bases for member in vars(base).values())
        return [member for member in members if isinstance(member, FunctionType)]
    if isinstance(trainable, FunctionType):
        return [trainable]
    return [getattr(trainable, "__func__", type(trainable).__call__)]


def _own_code(function: Any) -> Iterator[CodeType]:
    """Yield the code of the function, and of the helpers in its module."""
    for helper in dict.fromkeys(
        value
        for root in _roots(function)
        for value in [root, *(used for _, used in captured_values(root))]
        if isinstance(value, FunctionType) and value.__module__ == root.__module__
    ):
        yield from _nested(helper.__code__)


def would_use_gpu(function: Any) -> bool:
    """Whether the code names a GPU, or a framework that takes one if it sees one."""
    constants = (each for code in _own_code(function) for each in code.co_consts)
    if any(type(each) is str and re.fullmatch(r"cuda(:\d+)?|gpu", each) for each in constants):
        return True
    modules = (
        value.__name__ if type(value) is ModuleType else value.__module__
        for _, value in captured_values(function)
        if type(value) in (ModuleType, FunctionType) or issubclass(type(value), type)
    )
    return any(str(name).partition(".")[0] in _TAKE_A_GPU for name in modules)


def fingerprint(function: Any) -> str:
    """A checksum that changes with the code, but not with comments or line numbers.

    It is all that release 0.1 stored, so the way it is computed must not change.
    """
    # A trainable that runs another program supplies the text to take the checksum of.
    if described := getattr(type(function), "_waypost_code", None):
        return f"{zlib.crc32(ascii(described(function)).encode()):08x}"
    checksum = 0
    for code in _own_code(function):
        constants = [
            sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
            for constant in code.co_consts
            if not isinstance(constant, CodeType)
        ]
        checksum = zlib.crc32(code.co_code + ascii((code.co_names, constants)).encode(), checksum)
    return f"{checksum:08x}"


def imports_to_preload(function: Any) -> list[str]:
    """The modules that the function imports in its body and that a template can safely preload."""
    modules = (
        instruction.argval
        for code in _own_code(function)
        for instruction in dis.get_instructions(code)
        if instruction.opname == "IMPORT_NAME"
    )
    return [name for name in dict.fromkeys(modules) if name.partition(".")[0] in SAFE_TO_PRELOAD]
