"""Finds from a function's source which parts of the config it can read.

A part is a path of keys, and the empty path is the whole config. Code that cannot be followed,
such as `Model(**config)`, counts as reading all that it is given.
"""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from waypost._script.own_code import is_installed_file
from waypost._util.classes import is_built_in

Keys = tuple[str, ...]
_Definition = ast.FunctionDef | ast.Lambda
_Calls = set[tuple[FunctionType, int | str]]
_ALL: Keys = ()
# Code that has one of these words can reach the config without naming its variable.
_OTHER_ROUTES = frozenset({"locals", "eval", "exec", "f_locals", "get_config", "params.json"})


def read_by(function: Any) -> set[Keys]:
    """What a trainable, or any other function of the config, can read of it."""
    function = _without_keywords(function)
    if not isinstance(function, type):
        return set(_through(function, 0, set()))
    read: set[Keys] = set()
    for base in function.__mro__:
        for name, member in () if is_built_in(base) or base is object else vars(base).items():
            if isinstance(member, staticmethod | classmethod) or not hasattr(member, "__get__"):
                continue
            if name in ("__init__", "setup", "reset_config"):
                read.update(_through(member, 1, set()))
            if name not in ("__dict__", "__weakref__"):
                own = _through(member.fget if isinstance(member, property) else member, 0, set())
                read.update(keys[1:] for keys in own if keys[:1] in (_ALL, ("config",)))
    return read


def is_placeholder(function: Any) -> bool:
    """Whether the trainable calls its config `_`, or is a stub such as `lambda config: None`."""
    definition = _definition_of(_without_keywords(function))
    if definition is None:
        return False
    does_nothing = not any(isinstance(each, ast.Name) for each in ast.walk(definition))
    return does_nothing or any(each.arg.startswith("_") for each in definition.args.args[:1])


def _without_keywords(function: Any) -> Any:
    while type(function) is functools.partial and not function.args:
        function = function.func
    return function


def _through(function: Any, parameter: int | str, seen: _Calls) -> Iterator[Keys]:
    """Yield what the function reads of the argument that has this position or keyword."""
    definition = _definition_of(function)
    if definition is None:
        yield _ALL
        return
    if (function, parameter) in seen:
        return
    seen.add((function, parameter))
    given = definition.args
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    name = dict(enumerate(positional)).get(parameter) if isinstance(parameter, int) else parameter
    if name not in (*positional, *(each.arg for each in given.kwonlyargs)):
        if given.vararg or given.kwarg:
            yield _ALL
        return
    nodes = list(ast.walk(definition))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    if any(map(_is_other_route, nodes)):
        yield _ALL
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == name:
            yield from _read_at(node, parents, function, seen)


def _is_other_route(node: ast.AST) -> bool:
    words = (getattr(node, field, None) for field in ("id", "attr", "value"))
    return any(isinstance(word, str) and word.split("/")[-1] in _OTHER_ROUTES for word in words)


def _read_at(
    node: ast.AST, parents: dict[ast.AST, ast.AST], function: FunctionType, seen: _Calls
) -> Iterator[Keys]:
    """Yield what is read by the expression that begins with this mention of the variable."""
    keys: Keys = ()
    while True:
        match parent := parents[node]:
            case ast.Subscript(slice=ast.Constant(value=str(key))):
                keys += (key,)
            # A deeper attribute may be an object's method or property, which reads other fields.
            case ast.Attribute(attr=key) if not keys and not hasattr(dict, key):
                keys += (key,)
            case _:
                break
        node = parent
    call = parents.get(parent) if isinstance(parent, ast.Attribute | ast.keyword) else parent
    match parent, call:
        case ast.Attribute(attr="get" | "pop"), ast.Call(args=[ast.Constant(value=str(key)), *_]):
            yield (*keys, key) if getattr(call, "func", None) is parent else keys
        case _ if keys:
            yield keys
        case ast.Call(func=ast.Name(id="print")), _:
            return
        case ast.keyword(arg=str(keyword)), ast.Call(func=callee):
            yield from _through(_helper(callee, function)[0], keyword, seen)
        case ast.Call(func=callee, args=arguments), _ if node in arguments and not any(
            isinstance(each, ast.Starred) for each in arguments
        ):
            helper, bound = _helper(callee, function)
            position = [each is node for each in arguments].index(True)
            yield from _through(helper, bound + position, seen)
        case _:
            yield _ALL


def _helper(callee: ast.expr, function: FunctionType) -> tuple[Any, int]:
    """The global that is called, if it is known, and how many arguments precede the given ones."""
    code = function.__code__
    if not isinstance(callee, ast.Name) or callee.id in (
        *code.co_varnames,
        *code.co_cellvars,
        *code.co_freevars,
    ):
        return None, 0
    found = function.__globals__.get(callee.id)
    if type(found) is type and getattr(found, "__new__", None) is object.__new__:
        return vars(found).get("__init__"), 1
    return found, 0


def _definition_of(function: Any) -> _Definition | None:
    if type(function) is not FunctionType or is_installed_file(function.__code__.co_filename):
        return None
    code = function.__code__
    # A notebook's cells are in the line cache too.
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    found = _definitions_in(source).get((code.co_name, code.co_firstlineno), [])
    return found[0] if len(found) == 1 else None


@functools.lru_cache(maxsize=8)
def _definitions_in(source: str) -> dict[tuple[str, int], list[_Definition]]:
    """The functions by their name and first line."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[str, int], list[_Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found.setdefault((node.name, line), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found
