"""Warns of a command whose placeholders and parameters do not match."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from waypost import _core
from waypost._space.domains import Computed
from waypost._space.parameters import (
    REPEATS,
    is_parameter,
    is_within,
    joined,
    members_of,
    options_of,
    places_in,
)
from waypost._space.templates import CLASS_KEY
from waypost._worker.command_arguments import (
    ALL_PARAMETERS,
    NEGATABLE,
    PLACEHOLDER,
    TRIAL_NAMES,
    not_passed,
    spread_in,
    with_slashes,
)

_NAME = re.compile(r" *([A-Za-z_][\w./-]*) *(?:[:!][\w.<>^+#,%]+)?")
# What stands before and after the whole value of an argument or an option.
_VALUE_START = re.compile(r"""(\A|\A[\w.+/-]+=|(\A|\s)--?\w[\w.-]*[= ])["']?\Z""")
_VALUE_END = re.compile(r"""["']?(\s|;|\Z)""")
_OPTION = re.compile(r"(--[\w.-]+)[= ]\{([^{}]+)\}")
_AWK_WORDS = {"print", "next", "exit", "getline"}
# A program that asks for its config, by a `ready` message or with the C++ library.
_READS_CONFIG = re.compile(rb"op\W{1,8}ready|waypost5Trial|libwaypost")
_MAX_SOURCE_BYTES = 8 << 20


def problems_of(
    arguments: list[str],
    cwd: str,
    space: dict[Any, Any],
    *,
    suggested: Iterable[str] = (),
    resources: Any = None,
) -> Iterator[tuple[str, str]]:
    """Yield the subject and the message of each warning.

    `suggested` names further values that vary. `resources` may be a function that reads some.
    """
    places = dict(places_in(space, ""))
    paths = [*places, *suggested]
    has_all = any(each in ALL_PARAMETERS and each[1:-1] not in places for each in arguments)
    spread = {each: path for each in arguments if (path := spread_in(each, paths))}
    flags = {
        each[3:-1]: path
        for each, path in spread.items()
        if each.startswith("{--") and not each.startswith(NEGATABLE)
    }
    if has_all and "{args}" in arguments:
        flags |= {name: path for name, path, _ in not_passed(arguments, space)}
    arguments = [
        with_slashes(each, paths)
        for each in arguments
        if each not in spread and not (has_all and each in ALL_PARAMETERS)
    ] or [""]
    named = {found[1] for each in arguments for found in PLACEHOLDER.finditer(each)}
    named |= {*paths} if has_all else {*spread.values()}
    searched = [path for path, value in places.items() if is_parameter(value)]
    computed = {path: each for path, each in places.items() if isinstance(each, Computed)}
    readers = [each._function for each in computed.values()] + [resources]
    read = {word for each in readers for word in _words_in(getattr(each, "__code__", None))}
    unpassed = [
        path
        for path in dict.fromkeys([*searched, *suggested])
        if not (_is_passed(path, named) or REPEATS.fullmatch(path))
        and path.split("/")[-1] not in (*read, CLASS_KEY)
    ]
    sources = list(_sources(arguments, cwd)) if unpassed else []
    if any(map(_READS_CONFIG.search, sources)):
        unpassed = []
    late = " A trial's params.json may be written only after its program has started."
    late *= any(b"params.json" in each for each in sources)
    problems = {}
    for argument in arguments:
        for found in PLACEHOLDER.finditer(argument):
            name = found[1]
            if not name.startswith(tuple(f"{path}/" for path in computed)) and (
                problem := _problem_of(found, space, list(places), unpassed)
            ):
                problems[name] = problem
    yield from problems.items()
    yield from _misread_flags(arguments, cwd, places)
    yield from _flags_that_stay_on(flags, arguments, cwd, places)
    for path in unpassed:
        yield (
            path,
            f"The command never receives '{path}', so trials that differ in it run alike. Add "
            f"{{{path}}} to its arguments, unless the program asks for its config with a `ready` "
            f"message.{late}",
        )


def _misread_flags(
    arguments: list[str], cwd: str, places: dict[str, Any]
) -> Iterator[tuple[str, str]]:
    """Find the false values that go to an option which argparse converts with `bool`."""
    for option, path in _OPTION.findall(" ".join(arguments)):
        if not _may_be_false(places.get(path)):
            continue
        declared = re.compile(rf"""["']{re.escape(option)}["'][^()]*\btype *= *bool\b""".encode())
        if any(map(declared.search, _sources(arguments, cwd))):
            yield (
                path,
                f"The program reads {option} with type=bool, for which the text 'false' is true. "
                "Use type=json.loads there.",
            )


def _flags_that_stay_on(
    flags: dict[str, str], arguments: list[str], cwd: str, places: dict[str, Any]
) -> Iterator[tuple[str, str]]:
    """Find the false values for which nothing is passed, though the option's default is true."""
    for name, path in flags.items():
        if not _may_be_false(places.get(path)):
            continue
        option = rf"""["']--{re.escape(name)}["'/](?![^()]*store_false)"""
        declared = re.compile(rf"{option}[^()]*\bdefault *= *True\b".encode())
        if any(map(declared.search, _sources(arguments, cwd))):
            yield (
                path,
                f"A false '{path}' passes nothing, and the program's default for --{name} is true. "
                f"Give the command {{--[no-]{name}}} if the program has --no-{name}, or "
                f"--{name}={{{path}}} if the option takes a value.",
            )


def _may_be_false(value: Any) -> bool:
    return any(each is False for each in (value, *options_of(value)))


def _problem_of(
    found: re.Match[str], space: dict[Any, Any], paths: list[str], unpassed: list[str]
) -> str | None:
    name, before, after = found[1], found.string[: found.start()], found.string[found.end() :]
    if name in paths:
        if before.endswith("$"):
            return f"The command's ${{{name}}} becomes a $ and then the value. Write {{{name}}}."
        if not _is_always_in(space, name, ""):
            return (
                f"Some configs have no '{name}', and then the program gets {{{name}}} as it is. "
                "Give it a value in every option."
            )
        return None
    if name in TRIAL_NAMES:
        return None
    if name.startswith(("--", "*")) and not (before or after):
        hint = _core.did_you_mean(name.replace("[no-]", "").lstrip("-*"), paths) or " Correct it."
        return f"The command's {found[0]} names nothing in the space.{hint}"
    if unpassed and (found[0] in ALL_PARAMETERS or spread_in(found[0], paths)):
        return f"The command's {found[0]} works only as an argument of its own."
    if before.endswith(("$", "%", "@", "\\")) or not (word := _NAME.fullmatch(name)):
        return None
    bare = re.escape(word[1])
    # The argument may be a script that has this variable.
    if word[1] in _AWK_WORDS or re.search(rf"\b{bare} *=[^{{]|\bfor {bare}\b", found.string):
        return None
    alike = [
        path for path in paths if _plain(word[1]) in (_plain(path), _plain(path.split("/")[-1]))
    ]
    hint = f" Did you mean '{alike[0]}'?" if alike else _core.did_you_mean(word[1], unpassed)
    if not (hint or (_VALUE_START.search(before) and _VALUE_END.match(after))):
        return None
    return (
        f"The command's {{{name}}} names nothing in the space, so the program gets it as it is."
        + (
            hint
            or _core.did_you_mean(word[1], [*paths, *TRIAL_NAMES])
            or " Correct it, or add it to the space."
        )
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _is_always_in(value: Any, name: str, path: str) -> bool:
    if path == name:
        return True
    if options := options_of(value):
        return all(_is_always_in(option, name, path) for option in options)
    return any(
        is_within(name, inner := joined(path, key)) and _is_always_in(member, name, inner)
        for key, member in members_of(value)
    )


def _is_passed(path: str, named: set[str]) -> bool:
    return any(is_within(path, name) or is_within(name, path) for name in named)


def _words_in(code: CodeType | None) -> Iterator[Any]:
    """The names and constants by which a function may read a config."""
    for each in (*code.co_names, *code.co_consts) if code else ():
        yield from _words_in(each) if isinstance(each, CodeType) else [each]


def _sources(arguments: list[str], cwd: str) -> Iterator[bytes]:
    """Yield the arguments, the program, and each file that they name, which may be a script."""
    yield from map(os.fsencode, arguments)
    words = {word for each in arguments for word in (each, *each.split())}
    for path in {shutil.which(arguments[0]), *(os.path.join(cwd, word) for word in words)}:
        if path and os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                yield file.read(_MAX_SOURCE_BYTES)
