"""Finds the variables that a source file sets from the clock or the process, such as a run's id."""

import ast
import functools
import itertools
import re
from collections.abc import Iterator

from waypost._script import source_facts

_CALLS = (
    "time time_ns monotonic perf_counter strftime ctime asctime localtime gmtime now utcnow today "
    "uuid1 uuid4 token_hex token_urlsafe urandom generate_id getpid gethostname getfqdn "
    "getsockname mkdtemp mkstemp mktemp TemporaryDirectory NamedTemporaryFile"
)
_CALL = re.compile(rf"\b({_CALLS.replace(' ', '|')})\b")
_JOB_VARIABLE = re.compile(r"SLURM_(JOB_?ID|JOB_NODELIST|RESTART_COUNT|TMPDIR)|HOSTNAME")
_MAY_VARY = re.compile(rf"{_CALL.pattern}\(|{_JOB_VARIABLE.pattern}")


def varying_names(path: str) -> set[str]:
    """The names of variables, attributes, keywords and keys whose values differ in each run."""
    text = source_facts.read(path).decode(errors="replace")
    return _found_in(path, text) if _MAY_VARY.search(text) else set()


@functools.lru_cache(maxsize=64)
def _found_in(path: str, _text: str) -> set[str]:
    bindings = [each for node in ast.walk(source_facts.parse(path)) for each in _bindings(node)]
    names: set[str] = set()
    for target, value in sorted(bindings, key=lambda binding: binding[1].lineno):
        if _varies(value, names):
            names.update(_names_of(target))
    return names


def _bindings(node: ast.AST) -> Iterator[tuple[ast.AST, ast.expr]]:
    if isinstance(node, ast.Assign):
        yield from ((target, node.value) for target in node.targets)
    elif isinstance(node, ast.AnnAssign) and node.value:
        yield node.target, node.value
    elif isinstance(node, ast.withitem) and node.optional_vars:
        yield node.optional_vars, node.context_expr
    elif isinstance(node, ast.keyword) and node.arg:
        yield ast.Constant(node.arg), node.value
    elif isinstance(node, ast.Call) and _last_name(node.func) == "add_argument":
        flags = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
        for flag, keyword in itertools.product(flags, node.keywords):
            yield ast.Constant(flag.lstrip("-").replace("-", "_")), keyword.value
    elif isinstance(node, ast.Dict):
        yield from ((key, value) for key, value in zip(node.keys, node.values, strict=True) if key)


def _names_of(target: ast.AST) -> list[str]:
    if isinstance(target, ast.Tuple):
        return [name for part in target.elts for name in _names_of(part)]
    if isinstance(target, ast.Subscript):
        return _names_of(target.slice) if isinstance(target.slice, ast.Constant) else []
    if isinstance(target, ast.Constant):
        return [str(target.value)]
    return [_last_name(target)]


def _last_name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _varies(node: ast.AST, known: set[str]) -> bool:
    # One field that varies says nothing of the other fields.
    if isinstance(node, ast.Dict | ast.keyword | ast.Lambda):
        return False
    if isinstance(node, ast.Call) and _CALL.fullmatch(_last_name(node.func)):
        return True
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_JOB_VARIABLE.fullmatch(node.value))
    if isinstance(node, ast.Name | ast.Attribute) and _last_name(node) in known:
        return True
    return any(_varies(child, known) for child in ast.iter_child_nodes(node))
