"""Finds the public arguments that no test passes, and those that the product never reads.

Both are read from the source, since a run would have to include every suite.
"""

import ast
import functools
import re
from collections import defaultdict

import griffe

from surface import ROOT, python_api

_STARS = (griffe.ParameterKind.var_positional, griffe.ParameterKind.var_keyword)
# These pass their keywords on, without a star in the test that calls them.
_FORWARDS = {"fit": ("TuneConfig", "RunConfig"), "JupyterNotebookReporter": ("CLIReporter",)}


class Uses:
    """What a set of source files passes to each function, by the function's last name."""

    def __init__(self, sources):
        self.keywords, self.positions = defaultdict(set), defaultdict(int)
        self.overridden, self.word_sets = set(), []
        for source in sources:
            self._add(list(_nodes(source)))

    def passes(self, function, argument, position):
        return argument in self.keywords[function] or position < self.positions[function]

    def _add(self, nodes):
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        texts = {n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str}
        keywords = {each.arg for call in calls for each in call.keywords}
        self.word_sets.append(keywords.union(*(re.findall(r"[\w-]+", text) for text in texts)))
        for call in calls:
            name, given = _last_name(call.func), {each.arg for each in call.keywords}
            for callee in (name, *_FORWARDS.get(name, ())):
                # With **, the keywords come from elsewhere in the file, as from a table of cases.
                self.keywords[callee] |= keywords | texts if None in given else given
            self.positions[name] = max(self.positions[name], len(call.args))
        if None in keywords:
            # A table of cases may pair any function that the file names with any of its keys.
            dicts = (node for node in nodes if isinstance(node, ast.Dict))
            keys = {getattr(key, "value", None) for node in dicts for key in node.keys}
            for name in {*map(_last_name, nodes), *texts}:
                self.keywords[name] |= keys
        # A function that is passed as a value is called with something from the same file.
        taken = {id(call.func) for call in calls}
        taken |= {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Name | ast.Attribute) and id(node) not in taken:
                self.keywords[_last_name(node)] |= keywords
        for kind in (node for node in nodes if isinstance(node, ast.ClassDef) and node.bases):
            self.overridden |= {getattr(member, "name", "") for member in kind.body}


def _nodes(source):
    """Includes the scripts that a test holds as text."""
    for node in ast.walk(ast.parse(source)):
        yield node
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n" in node.value:
            try:
                yield from ast.walk(ast.parse(f"if True:\n{node.value}"))
            except (SyntaxError, ValueError):
                continue


def _last_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


@functools.cache
def uses_in_tests():
    paths = [path for path in ROOT.glob("tests/**/*.py") if "surface" not in path.parent.parts]
    return Uses(path.read_text() for path in paths if path.name != "test_arguments_are_used.py")


@functools.cache
def _callables():
    """Each definition once, with the names under which it is called."""
    found = {}
    waiting = [name for names in python_api.modules().values() for name in names]
    for name in waiting:
        waiting += name.members
        if name.signature and name.signature != "()" and not name.same_as:
            it = name.definition
            function = python_api.defined(it.all_members["__init__"]) if it.is_class else it
            entry = found.setdefault(function.path, (name.path, function, set()))
            entry[2].update([it.name, name.path.rpartition(".")[2]])
    return list(found.values())


def _parameters(function):
    is_method = function.parent.is_class and "staticmethod" not in function.labels
    return list(function.parameters)[is_method:]


def _is_hook(function, uses):
    return function.parent.is_class and function.name in uses.overridden - {"__init__"}


def arguments_not_passed(uses):
    for path, function, names in _callables():
        # Waypost passes the arguments of a hook, and Python those of an operator.
        if _is_hook(function, uses) or function.name in ("__call__", "__eq__", "__getitem__"):
            continue
        for index, each in enumerate(_parameters(function)):
            position = 10**6 if each.kind is griffe.ParameterKind.keyword_only else index
            if each.kind not in _STARS and not any(
                uses.passes(name, each.name, position) for name in names
            ):
                yield f"{path}({each.name})"


def arguments_not_read(uses):
    """Those that their function does not mention, and the fields that nothing reads."""
    product = "\n".join(path.read_text() for path in ROOT.glob("python/waypost/**/*.py"))
    read = set(re.findall(r"\.(\w+)\b(?! = )", product))
    for path, function, _ in _callables():
        if not function.lineno:  # A dataclass's constructor.
            bases = (base.source for base in (function.parent, *function.parent.mro()))
            if any(" in fields(" in source for source in bases):
                continue
            mentioned = read
        elif _is_hook(function, uses):
            continue
        else:
            tree = ast.parse(f"if True:\n{_indented(function.source)}")
            mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            if _only_raises(tree.body[0].body[0]):
                continue
        yield from (
            f"{path}({each.name})" for each in _parameters(function) if each.name not in mentioned
        )


def _only_raises(function):
    return (
        all(isinstance(each, ast.Raise) for each in function.body[-1:]) and len(function.body) < 3
    )


def _indented(source):
    return "".join(f" {line}\n" for line in source.splitlines())


def flags_not_passed(uses, lines):
    """`lines` are those of command.txt. A flag counts if a test file has it and its verb."""
    for line in lines:
        found = re.fullmatch(r"waypost (?:([\w-]+) )??(--[\w-]+)(?: VALUE)?(?: \.\.\.)?", line)
        if found and not any({*filter(None, found.groups())} <= each for each in uses.word_sets):
            yield line


def words_not_used(uses, words):
    return [word for word in words if not any(word in each for each in uses.word_sets)]
