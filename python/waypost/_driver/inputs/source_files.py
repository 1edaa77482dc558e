"""Digests of code that the driver does not import: a command's files, and a trial's own imports."""

import ast
import functools
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Collection, Iterable, Iterator

from waypost._driver.inputs import digests
from waypost._driver.inputs.digests import Digest
from waypost._script import source_facts
from waypost._script.own_code import file_of, is_own_file

_MAX_SOURCE_BYTES = 1 << 20
_MAX_FILE_BYTES = 32 << 20
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCRIPT_ENDINGS = (".sh", ".bash", ".r", ".jl", ".pl", ".rb", ".js", ".lua", ".m", ".jar")
_INPUT_ENDINGS = (*_SCRIPT_ENDINGS, ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")


class _Module:
    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
        # The top-level statements, by each name that they set or change.
        self.statements: dict[str, list[ast.stmt]] = {}
        for statement in source_facts.parse(path).body:
            for bound in _names_set_by(statement):
                self.statements.setdefault(bound, []).append(statement)
        self.done: set[str] = set()


class SourceFiles:
    """Adds to `parts` the definitions that some code uses from the user's own modules."""

    def __init__(self, parts: dict[str, Digest], search_path: list[str]) -> None:
        self._parts, self._search_path = parts, search_path
        self._modules: dict[str, _Module | None] = {}
        self._room = _MAX_SOURCE_BYTES
        # One `if` or `try` may set hundreds of names, and is walked only once for all of them.
        self._mentions_in = functools.cache(lambda root: _mentions([root]))
        self._imports_in = functools.cache(_imports_in)
        self._text_of = functools.cache(_text_of)

    def add_import(self, module: str, names: Collection[str], mentioned: set[str]) -> None:
        """For `from module import names`, or `import module`, in code that mentions some names."""
        found = self._module(module)
        for name in names:
            if self._module(f"{module}.{name}"):
                self.add_import(f"{module}.{name}", (), mentioned)
        if found is None:
            return
        is_open = "*" in names or (not names and "getattr" in mentioned)
        for name in sorted(found.statements if is_open else names or mentioned):
            self._add_definition(found, name)

    def add_script(self, label: str, path: str) -> None:
        tree = source_facts.parse(path)
        self._parts[label] = digests.of_data(_text_of(tree))
        self._add_imports([tree], "", _mentions([tree]))

    def path_of(self, name: str) -> str:
        """The file of a module, which is found without running any."""
        locations = self._search_path
        origin = ""
        for part in name.split("."):
            spec = importlib.machinery.PathFinder.find_spec(part, locations)
            if spec is None:
                return file_of(name)
            origin = spec.origin or ""
            locations = [
                folder for each in locations if os.path.isdir(folder := os.path.join(each, part))
            ]
        return origin

    def _module(self, name: str) -> _Module | None:
        if name not in self._modules:
            self._modules[name] = None
            is_standard = name.partition(".")[0] in sys.stdlib_module_names
            if not is_standard and self._room > 0 and is_own_file(path := self.path_of(name)):
                self._room -= os.path.getsize(path) if os.path.isfile(path) else 0
                self._modules[name] = _Module(name, path)
        return self._modules[name]

    def _add_definition(self, module: _Module, name: str) -> None:
        if name in module.done or name not in module.statements:
            return
        module.done.add(name)
        statements = module.statements[name]
        mentioned = set[str]().union(*map(self._mentions_in, statements))
        if all(isinstance(each, ast.Import | ast.ImportFrom) for each in statements):
            self._add_imports(statements, module.package, mentioned, only=name)
        else:
            text = "\n".join(map(self._text_of, statements))
            self._parts.setdefault(f"{module.name}.{name}", digests.of_data(text))
            self._add_imports(statements, module.package, mentioned)
        self._add_imports(module.statements.get("*", []), module.package, mentioned)
        for used in sorted(mentioned & module.statements.keys()):
            # What is taken from an imported module shows only in the code that uses it.
            imports = [
                each for each in module.statements[used] if not isinstance(each, _DEFINITIONS)
            ]
            self._add_imports(imports, module.package, mentioned, only=used)
            self._add_definition(module, used)

    def _add_imports(
        self, roots: Iterable[ast.AST], package: str, mentioned: set[str], only: str = ""
    ) -> None:
        for node in (node for root in roots for node in self._imports_in(root)):
            names = [each.name for each in node.names if only in ("", _bound_name(each))]
            if isinstance(node, ast.ImportFrom) and names:
                self.add_import(absolute(node.module or "", node.level, package), names, mentioned)
            for name in names if isinstance(node, ast.Import) else ():
                self.add_import(name, (), mentioned)


def absolute(module: str, level: int, package: str | None) -> str:
    try:
        return importlib.util.resolve_name("." * level + module, package)
    except ImportError:
        return ""


def _imports_in(root: ast.AST) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(root) if isinstance(node, ast.Import | ast.ImportFrom)]


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names_set_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield _bound_name(node)
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    elif not (isinstance(node, ast.If) and "__name__" in _mentions([node.test])):
        for child in ast.iter_child_nodes(node):
            yield from _names_set_by(child)


def _mentions(roots: Iterable[ast.AST]) -> set[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}


def _text_of(root: ast.AST) -> str:
    """Comments, docstrings and layout do not count."""
    for node in ast.walk(root):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node, False):
            del node.body[0]
    return ast.dump(root)


def add_command_files(parts: dict[str, Digest], arguments: list[str], directory: str) -> None:
    """Add the program and the scripts that it names. Any other file may be one that it writes."""
    sources = SourceFiles(parts, [directory])
    # A path may hold spaces, or be one word of a shell's command line.
    words = [
        w for each in arguments for w in dict.fromkeys([each, *each.replace("=", " ").split()])
    ]
    for before, word in zip(["", *words], words, strict=False):
        path = os.path.join(directory, word)
        if before == "-m":
            found = sources.path_of(f"{word}.__main__") or sources.path_of(word)
            path = found if is_own_file(found) else path
        if not os.path.isfile(path):
            continue
        label = f"the file {os.path.basename(path)}"
        if path.endswith(".py"):
            SourceFiles(parts, [os.path.dirname(path), directory]).add_script(label, path)
        elif path.lower().endswith(_INPUT_ENDINGS) or os.access(path, os.X_OK):
            parts[label] = _digest_of_file(path)


def _digest_of_file(path: str) -> Digest:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except OSError:
        data = b""
    if b"\0" in data:
        return digests.of_data(data)
    lines = (line.rstrip() for line in data.splitlines())
    kept = (each for each in lines if each and (each[:2] == b"#!" or each.lstrip()[:1] != b"#"))
    return digests.of_data(b"\n".join(kept))
