"""Reads a function's compiled code, which is what trials get even if its file has been edited."""

import dis
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from waypost._driver.inputs import digests

_CONSTANT_OPS = frozenset(dis.hasconst)
_GLOBAL_OPS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_OPS = ("LOAD_ATTR", "LOAD_METHOD")
# A class body stores these, which follow its comments and its place in the file.
_UNCOMPARED_NAMES = ("__doc__", "__firstlineno__", "__module__")


@dataclass
class Import:
    module: str
    level: int
    names: tuple[str, ...]  # Empty for `import module`.


@dataclass
class Reading:
    """What a function's code is and what it refers to, including the functions inside it."""

    checksum: str = ""
    # Each global with the attributes that are read from it, as in ("utils", "data", "load").
    paths: list[tuple[str, ...]] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    reading = Reading()
    reading.checksum = _read(code, reading)
    return reading


def _read(code: CodeType, reading: Reading) -> str:
    steps = list(_instructions(code))
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    words: list[Any] = [arguments, getattr(code, "co_exceptiontable", None)]
    in_path = False
    for index, (name, value) in enumerate(steps):
        if name in _GLOBAL_OPS:
            reading.paths.append((value,))
        elif in_path and name in _ATTRIBUTE_OPS:
            reading.paths[-1] += (value,)
        elif name == "IMPORT_NAME":
            reading.imports.append(Import(value, steps[index - 2][1], steps[index - 1][1] or ()))
        elif name == "STORE_NAME" and value in _UNCOMPARED_NAMES:
            words.pop()
            continue
        in_path = name in _GLOBAL_OPS or (in_path and name in _ATTRIBUTE_OPS)
        if type(value) is CodeType:
            words.append(_read(value, reading))
        else:
            words.append((name, sorted(map(repr, value)) if type(value) is frozenset else value))
    reading.names.update(code.co_names)
    return digests.checksum(ascii(words))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Each operation with its operand, so that a docstring's place among the constants is moot."""
    for each in dis.get_instructions(code):
        if each.opcode in _CONSTANT_OPS:
            yield each.opname, code.co_consts[each.arg or 0]
        elif each.opname != "EXTENDED_ARG":
            yield each.opname, each.argval if each.opcode in dis.hasname else each.arg
