"""Reads from a source file what ran too early for Waypost to watch it."""

import ast
import contextlib
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError):
        return b""


def parse(path: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(read(path))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _DEFINITIONS):
            yield child
            yield from _top_level(child)


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    return [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else []


def names_acted_on(path: str, before_line: int, libraries: Collection[str]) -> set[str]:
    """The names in `a.b = ...`, `a[b] = ...` and `a.b(...)` statements above that line.

    Statements in which `a` is one of `libraries` are left out.
    """
    names: set[str] = set()
    for node in ast.walk(parse(path)):
        if not isinstance(node, ast.stmt) or node.lineno >= before_line:
            continue
        acted_on = [each for each in _targets(node) if not isinstance(each, ast.Name)]
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            acted_on = [node.value.func]
        for each in acted_on:
            attributes = []
            while isinstance(each, ast.Attribute | ast.Subscript):
                if isinstance(each, ast.Attribute):
                    attributes.append(each.attr)
                each = each.value
            if isinstance(each, ast.Name) and each.id not in libraries:
                names.update([each.id, *attributes])
    return names


def literals(path: str) -> dict[str, Any]:
    """The variables that a module sets to a literal, and does not mention again on import."""
    tree, found = parse(path), {}
    mentions = Counter(node.id for node in _top_level(tree) if isinstance(node, ast.Name))
    for node in tree.body:
        for target in _targets(node):
            if isinstance(target, ast.Name) and mentions[target.id] == 1:
                with contextlib.suppress(ValueError, TypeError):
                    found[target.id] = ast.literal_eval(node.value)  # type: ignore[attr-defined]
    return found


def set_from_environment(path: str, variables: Collection[str]) -> dict[str, str]:
    """The top-level names that are computed from one of these variables, each with that one."""
    found: dict[str, str] = {}
    for node in _top_level(parse(path)):
        parts = list(ast.walk(node)) if _targets(node) else []
        names = {getattr(part, "id", None) or getattr(part, "attr", None) for part in parts}
        sources = [found[name] for name in found if name in names]
        if names & {"environ", "getenv"}:
            texts = (part.value for part in parts if isinstance(part, ast.Constant))
            sources += [text for text in texts if isinstance(text, str) and text in variables]
        for part in parts if sources else ():
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                found[part.id] = sources[0]
    return found
