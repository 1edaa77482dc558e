"""Tells a change that breaks a user's code from one that only adds.

Each line of a list stands for some facts. Losing a fact is a break, and so is a new demand on the
callers of something that was there before.
"""

import ast
import re

_REQUIRES = " requires "
_SIGNATURE = re.compile(r"(waypost[\w.]*)(\(.*\))")
_ALIAS = re.compile(r"(waypost[\w.]*) is (waypost[\w.]*)")


def differences(listed, found):
    """What is broken, and what is new but not listed."""
    before, now = _facts(listed), _facts(found)
    broken = [f"No longer true: {fact}" for fact in before - now if _REQUIRES not in fact]
    new = now - before
    demands = {fact for fact in new if _REQUIRES in fact and fact.split(_REQUIRES)[0] in before}
    return sorted(broken + [f"New demand: {fact}" for fact in demands]), sorted(new - demands)


def _facts(lines):
    facts = {fact for line in lines if not _ALIAS.fullmatch(line) for fact in _facts_of(line)}
    own = sorted(facts)
    for alias in filter(None, map(_ALIAS.fullmatch, lines)):
        name, target = alias.groups()
        about_target = re.compile(rf"{re.escape(target)}\b")
        facts |= {name + fact[len(target) :] for fact in own if about_target.match(fact)}
    return facts


def _facts_of(line):
    if not (match := _SIGNATURE.fullmatch(line)):
        yield line
        return
    name, arguments = f"{match[1]}()", ast.parse(f"def f{match[2]}: ...").body[0].args
    yield name
    positional = [each.arg for each in arguments.posonlyargs + arguments.args]
    for position, argument in enumerate(positional, 1):
        yield f"{name} has {argument} in position {position}"
    for each in arguments.args + arguments.kwonlyargs:
        yield f"{name} takes {each.arg}="
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    every = positional + [each.arg for each in arguments.kwonlyargs]
    for argument, default in zip(every, defaults + arguments.kw_defaults, strict=True):
        if default is None:
            yield f"{name}{_REQUIRES}{argument}"
        else:
            yield f"{name} defaults to {argument}={ast.unparse(default)}"
    if arguments.vararg:
        yield f"{name} takes more arguments"
    if arguments.kwarg:
        yield f"{name} takes more keywords"
