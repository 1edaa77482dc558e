"""Follows values to the code and the data that they lead to, and takes the digests of those."""

import collections
import contextlib
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from waypost._driver.inputs import bytecode, digests
from waypost._driver.inputs.digests import Digest
from waypost._driver.inputs.source_files import SourceFiles, absolute
from waypost._driver.inputs.values import Values
from waypost._driver.inputs.varying_names import varying_names
from waypost._script import value_changes
from waypost._script.module_watch import watch
from waypost._script.own_code import file_of, is_own_file

_MAX_PARTS = 1000
# These members of a class follow from the others or from its place in the file, or annotate it.
_DERIVED_MEMBERS = ("_abc_impl", "_value2member_map_", "_waypost_parameters", "__annotate_func__")


class Walk(Values):
    """Collects a digest for each part: a top-level function or class, or a global that one uses."""

    def __init__(self, home: str) -> None:
        """`home` is the trainable's module, whose package is the user's even if it is installed."""
        super().__init__()
        self.parts: dict[str, Digest] = {}
        self._home = home
        self._sources = SourceFiles(self.parts, [os.path.abspath(each) for each in sys.path])
        self._imports: list[tuple[str, tuple[str, ...], set[str]]] = []
        self._waiting: collections.deque[tuple[str, Callable[[], Digest]]] = collections.deque()
        self._names: set[str] = set()
        self._read_modules: set[str] = set()
        self._note_module("__main__")
        self._note_module(home)

    def add(self, name: str, value: Any, variable: str = "") -> None:
        self._add(name, lambda: self._field(variable, value))

    def finish(self) -> dict[str, Digest]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some libraries warn when they are pickled.
            while self._waiting or self._imports:
                if not self._waiting:
                    self._add_import(*self._imports.pop(0))
                    continue
                name, take_digest = self._waiting.popleft()
                self._begin_part()
                self.parts[name] = self._guarded(take_digest)
        return self.parts

    def _add(self, name: str, take_digest: Callable[[], Digest]) -> None:
        if name not in self._names and len(self._names) < _MAX_PARTS:
            self._names.add(name)
            self._waiting.append((name, take_digest))

    def _note_module(self, module: str) -> None:
        if module not in self._read_modules:
            self._read_modules.add(module)
            self._varying |= varying_names(file_of(module))

    def _is_own(self, module: Any) -> bool:
        package = str(module).partition(".")[0]
        if package == "waypost":
            return False
        # A function that `exec` made, or whose file was loaded by its path, has no module.
        if module == "__main__" or package not in sys.modules or is_own_file(file_of(module)):
            return True
        return package == self._home.partition(".")[0] and package not in sys.stdlib_module_names

    def _name(self, module: str, name: str) -> str:
        return name if module in ("__main__", self._home) else f"{module}.{name}"

    def _code(self, value: Any) -> Digest | None:
        kind = type(value)
        if issubclass(kind, ModuleType):
            return self._whole_module(value)
        if kind is FunctionType or issubclass(kind, type):
            return self._definition(value)
        if kind is MethodType:
            return digests.of_fields(
                "", {"()": self._digest(value.__func__), "'s object": self._digest(value.__self__)}
            )
        if kind is functools.partial:
            bound = {f"'s argument {k}": self._field(k, v) for k, v in value.keywords.items()}
            bound |= {f"'s argument {i + 1}": self._digest(v) for i, v in enumerate(value.args)}
            return digests.of_fields("", {"'s function": self._digest(value.func), **bound})
        if kind is property:
            return digests.of_items("", map(self._digest, (value.fget, value.fset)))
        if kind is functools.cached_property:
            return self._digest(value.func)
        if kind in (staticmethod, classmethod):
            return self._digest(value.__func__)
        # As under functools.cache or jax.jit.
        wrapped = value_changes.dict_of(value).get("__wrapped__") if callable(value) else None
        return None if wrapped is None or self._is_own(kind.__module__) else self._digest(wrapped)

    def _definition(self, value: Any) -> Digest:
        is_function = type(value) is FunctionType
        module = value.__globals__.get("__name__", "__main__") if is_function else value.__module__
        describe = functools.partial(self._function if is_function else self._class, value)
        if not self._is_own(module):
            if is_function and hasattr(value, "__wrapped__"):
                return self._digest(value.__wrapped__)
            # A library may move a class among its modules.
            label = f"{module.partition('.')[0]} {value.__qualname__}"
            return digests.of_fields(label, self._closure(value) if is_function else {}, False)
        members = value.__globals__ if is_function else vars(sys.modules.get(module, sys))
        name = self._name(module, value.__qualname__)
        if members.get(value.__qualname__) is not value:
            return describe()
        self._add(name, describe)
        return digests.of_data(name)

    def _function(self, function: Any) -> Digest:
        code, members = function.__code__, function.__globals__
        reading = bytecode.read(code)
        for path in dict.fromkeys(reading.paths):
            self._add_global(members, path)
        for each in reading.imports:
            module = absolute(each.module, each.level, members.get("__package__"))
            self._imports.append((module, each.names, reading.names))
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        fields = {f"'s default {k}": self._field(k, v) for k, v in defaults.items()}
        fields |= self._closure(function)
        own = digests.of_data(reading.checksum)
        return digests.of_fields("", {"'s code": own, **fields}) if fields else own

    def _closure(self, function: Any) -> dict[str, Digest]:
        fields = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
                if name != "__class__":
                    fields[f"'s variable {name}"] = self._field(name, cell.cell_contents)
        return fields

    def _add_global(self, members: dict[str, Any], path: tuple[str, ...]) -> None:
        name = path[0]
        if name not in members or name.startswith("__"):
            return
        value, module = members[name], members.get("__name__", "__main__")
        if issubclass(type(value), ModuleType) and len(path) > 1:
            inner = value_changes.dict_of(value)
            # A plain folder of modules has no file.
            if self._is_own(inner.get("__name__")) or (
                "__path__" in inner and not inner.get("__file__")
            ):
                self._add_global(inner, path[1:])
                if path[1] in inner:
                    self._add(self._name(module, name), lambda: digests.of_data(inner["__name__"]))
            return
        is_definition = issubclass(type(value), FunctionType | type)
        if is_definition and (value.__module__, value.__qualname__) == (module, name):
            self._add(self._name(module, name), lambda: self._unwrapped(value))
            return
        if not callable(value):
            self._note_module(module)
        self.add(self._name(module, name), value, name)

    def _unwrapped(self, value: Any) -> Digest:
        """The digest of a top-level definition itself, where `_digest` would only refer to it."""
        if type(value) is not FunctionType:
            return self._class(value)
        is_own = self._is_own(value.__globals__.get("__name__", "__main__"))
        return self._function(value) if is_own else self._digest(value)

    def _whole_module(self, module: ModuleType) -> Digest:
        """For a module that is used as a value, as in `getattr(models, name)`."""
        members = value_changes.dict_of(module)
        name = members.get("__name__", "")
        if self._is_own(name) and name != "__main__":
            for key, value in list(members.items()):
                if not issubclass(type(value), ModuleType):
                    self._add_global(members, (key,))
        return digests.of_data(name)

    def _add_import(self, module: str, names: tuple[str, ...], mentioned: set[str]) -> None:
        """An import inside a function is read from its source, whether or not it has run here."""
        self._sources.add_import(module, names, mentioned)
        for change in watch.changes(module) if module in watch.as_imported else ():
            if (variable := change.path[0][1]) in mentioned:
                name = value_changes.name_of(module, change.path)
                self.add(f"the script's value for {name}", change.value, variable)

    def _class(self, kind: type) -> Digest:
        fields = {
            f".{name}": self._field(name, member)
            for name, member in vars(kind).items()
            if name not in _DERIVED_MEMBERS and not inspect.ismemberdescriptor(member)
            if not name.startswith("__") or type(member) is FunctionType
        }
        bases = digests.of_items("", map(self._digest, kind.__bases__))
        whole = digests.of_fields(bases.exact, fields)
        whole.fields = {key: Digest(each.exact, each.relative) for key, each in fields.items()}
        return whole
