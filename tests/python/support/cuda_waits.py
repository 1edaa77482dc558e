"""Finds the places where Waypost waits for a GPU, and removes one from the loaded code."""

import ast
import functools
import importlib
import operator
import types
from pathlib import Path

import waypost

_ANYWHERE = ("synchronize", "wait_event", "wait_stream", "query", "record_stream")
_ANYWHERE += ("finish_draining", "finish_collectives")
_OF_THREADS = ("join", "wait")
_WITH_THREADS = ("_checkpoint.cuda", "_util.gpus")
_ROOT = Path(waypost.__file__).parent


def _waits_in(node, module, scope=()):
    """Yields each call that waits, with the names of the class and the function around it."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        scope = (*scope, node.name)
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", "")).lstrip("_")
        only_asks = [ast.unparse(each) for each in node.args] == ["0"] and name == "wait"
        if name in _ANYWHERE or (name in _OF_THREADS and module in _WITH_THREADS and not only_asks):
            yield f"{module} {'.'.join(scope)} {name}", node
    for child in ast.iter_child_nodes(node):
        yield from _waits_in(child, module, scope)


def all_waits():
    """Each as "module function call". A function that makes one call twice is listed twice."""
    found = []
    for path in _ROOT.rglob("*.py"):
        module, source = ".".join(path.relative_to(_ROOT).with_suffix("").parts), path.read_text()
        if module in _WITH_THREADS or any(f"{name}(" in source for name in _ANYWHERE):
            found += [wait for wait, _ in _waits_in(ast.parse(source), module)]
    return sorted(found)


def remove(patch, wait):
    """Compiles the function again, with a call that is true at once in the place of the wait."""
    module_name, function_name, _ = wait.split()
    module = importlib.import_module(f"waypost.{module_name}")
    tree = ast.parse(Path(module.__file__).read_text())
    call = dict(_waits_in(tree, module_name))[wait]
    call.func, call.args, call.keywords = ast.Name("bool", ast.Load()), [ast.Constant(1)], []
    compiled = compile(ast.fix_missing_locations(tree), module.__file__, "exec")
    code = functools.reduce(_code_in, function_name.split("."), compiled)
    patch.setattr(operator.attrgetter(function_name)(module), "__code__", code)


def _code_in(outer, name):
    return next(c for c in outer.co_consts if isinstance(c, types.CodeType) and c.co_name == name)
