"""The Python API. griffe reads it from the source, so it needs no framework."""

import functools
import re
from dataclasses import dataclass, field

import griffe

from surface import ROOT

# Users get instances of these, and never build one. Their constructors are not public.
_MADE_BY_WAYPOST = {
    "Computed",
    "Domain",
    "ExperimentHandle",
    "GcDecision",
    "LogUniform",
    "Normal",
    "ObjectRef",
    "Quantized",
    "Result",
    "ResultGrid",
    "SaveResult",
    "Trial",
    "TrialInfo",
    "TuneContext",
    "TuneController",
    "Uniform",
    "Workload",
}
_PROTOCOLS = {
    "__call__",
    "__enter__",
    "__eq__",
    "__fspath__",
    "__getitem__",
    "__hash__",
    "__iter__",
    "__len__",
    "__version__",
}
# Only the framework calls these, so they follow its interface and not ours.
_FRAMEWORK_HOOK = re.compile(
    r"waypost\.tune\.integration\.\w+\.\w+Callback\."
    r"((on|before|after)_\w+|setup|teardown|state_key|order|__call__)"
    r"|waypost\.train\.lightning\.\w+\.[a-z_]+"
)
_FOREIGN_BASE = re.compile(r"\w+Error|enum\.Enum|collections\.abc\.\w+|torch\.optim\.Optimizer")
_POSITIONAL_ONLY = griffe.ParameterKind.positional_only
_DEFAULT_MARKS = {"DefaultInt", "default_text"}
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


@dataclass
class Name:
    path: str
    definition: griffe.Object
    same_as: str | None = None  # The path under which it is described.
    members: list["Name"] = field(default_factory=list)

    @property
    def signature(self):
        """None unless users call it."""
        it = self.definition
        if it.is_class:
            constructor = it.all_members.get("__init__")
            if it.name in _MADE_BY_WAYPOST or {"Enum", "RuntimeError"} & set(public_bases(it)):
                return None
            return _signature(defined(constructor)) if constructor else "()"
        return _signature(it) if it.is_function else None

    @property
    def constant(self):
        is_constant = self.definition.is_attribute and self.definition.name.isupper()
        return str(self.definition.value) if is_constant else None


@functools.cache
def modules():
    """Each module with no underscore in its path, and the names in its `__all__`."""
    package = griffe.load("waypost", search_paths=[ROOT / "python"], allow_inspection=False)
    public = sorted(_public_modules(package), key=lambda module: module.path)
    found = {
        module: [
            Name(f"{module.path}.{name}", defined(module[name]))
            for name in sorted(map(str, module.exports or ()))
            if name not in module.modules
        ]
        for module in public
    }
    first = {}
    for name in sorted((name for names in found.values() for name in names), key=_preference):
        if (home := first.setdefault(name.definition.path, name.path)) != name.path:
            name.same_as = home
        else:
            name.members = _members(name)
    return found


def lines():
    for module, names in modules().items():
        yield module.path
        for name in names:
            yield from _lines_of(name)


def stray_names():
    """What a public module defines without an underscore, yet leaves out of its `__all__`."""
    return [
        member.path
        for module in modules()
        for name, member in module.members.items()
        if not (name.startswith("_") or member.is_alias or member.is_module)
        and name not in map(str, module.exports or ())
    ]


def public_bases(kind):
    """The names of the ancestors that users may rely on."""
    exported = {name.definition.path for names in modules().values() for name in names}
    own = [base.name for base in kind.mro() if base.path in exported]
    paths = [base.canonical_path for each in (kind, *kind.mro()) for base in each.bases]
    return own + [path.rpartition(".")[2] for path in paths if _FOREIGN_BASE.fullmatch(path)]


def _public_modules(module):
    yield module
    for name, member in module.members.items():
        if not (name.startswith("_") or member.is_alias) and member.is_module:
            yield from _public_modules(member)


def _preference(name):
    older = ("waypost.train.", "waypost.air.", "waypost.tune.suggest.", "waypost.tune.sample.")
    is_second_name = name.path.startswith(older) or name.path.endswith(".SearchAlgorithm")
    return is_second_name, name.path.count("."), name.path


def defined(member):
    """Follows imports, and assignments such as `TuneError = WaypostError`."""
    member = member.final_target if member.is_alias else member
    if member.is_attribute and isinstance(member.value, griffe.ExprName):
        other = member.parent.members.get(member.value.name)
        if other is not None and not other.is_alias and not other.is_attribute:
            return other
    return member


def _members(owner):
    if not owner.definition.is_class:
        return []
    members = [
        Name(f"{owner.path}.{name}", defined(member))
        for name, member in sorted(owner.definition.all_members.items())
        if (name in _PROTOCOLS or not name.startswith("_"))
        and not _FRAMEWORK_HOOK.fullmatch(f"{owner.path}.{name}")
    ]
    for member in members:
        member.members = _members(member)
    return members


def _lines_of(name):
    if name.same_as:
        yield f"{name.path} is {name.same_as}"
        return
    yield name.path + (f" = {name.constant}" if name.constant else name.signature or "")
    if name.definition.is_class:
        yield from (f"{name.path} derives from {base}" for base in public_bases(name.definition))
    if {"classmethod", "staticmethod"} & name.definition.labels:
        yield f"{name.path} needs no instance"
    for member in name.members:
        yield from _lines_of(member)


def _signature(function):
    parameters = list(function.parameters)
    if function.parent.is_class and "staticmethod" not in function.labels:
        parameters.pop(0)
    words = []
    for each in parameters:
        if each.kind is griffe.ParameterKind.keyword_only and "*" not in (w[0] for w in words):
            words.append("*")
        if each.kind in _STARS:
            words.append(_STARS[each.kind] + each.name)
        else:
            default = "" if each.default is None else f"={_value(each.default, function.parent)}"
            words.append(each.name + default)
    if count := sum(each.kind is _POSITIONAL_ONLY for each in parameters):
        words.insert(count, "/")
    return f"({', '.join(words)})"


def _value(default, scope):
    """A constant's value in place of its name, and a marked default's without its mark."""
    if isinstance(default, griffe.ExprCall) and str(default.function) in _DEFAULT_MARKS:
        return str(default.arguments[0])
    for owner in (scope, scope.module) if isinstance(default, griffe.ExprName) else ():
        if default.name in owner.members:
            return _value(defined(owner[default.name]).value, owner)
    return str(default)
