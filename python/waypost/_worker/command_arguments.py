"""Turns a config into a program's arguments. The engine fills the plain placeholders."""

import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import Any

from waypost import _core
from waypost._space.domains import Computed, Float, Quantized
from waypost._space.parameters import is_grid, is_within, joined, map_members, members_of, places_in
from waypost._space.templates import CLASS_KEY
from waypost._util.errors import UsageError

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
TRIAL_NAMES = ("trial_dir", "trial_id")
ALL_PARAMETERS = ("{args}", "{hydra_args}")
NEGATABLE = "{--[no-]"
_SEVERAL_WORDS = re.compile(r"\{(--\[no-\]|--|\*)([\w./-]+)\}")
_OWN_OPTION = re.compile(r"--([\w./-]+)=\{([\w./-]+)\}")
# Hydra needs quotes around any other text, and around what it would take for another type.
_HYDRA_TEXT = re.compile(r"[\w./@+%-]+", re.ASCII)
_HYDRA_OTHER = re.compile(r"(?i)true|false|null|[-+]?(inf|nan|\.?\d[\d_]*\.?[\d_]*(e[-+]?\d+)?)")


def float_paths(space: Mapping[Any, Any]) -> list[str]:
    """The values that stay floats when whole, since to many programs 1 is not the same as 1.0."""

    def is_float(value: Any) -> bool:
        if isinstance(value, Float) and isinstance(shape := value.sampler, Quantized):
            return shape.q % 1 != 0
        return isinstance(value, float | Float | Computed)

    return [path for path, value in places_in(space, "") if is_float(value)]


def with_whole_numbers(value: Any, floats: Collection[str] | None, path: str = "") -> Any:
    if floats is None or path in floats:
        return value
    if type(value) in (dict, list, tuple):
        return map_members(
            value, lambda key, member: with_whole_numbers(member, floats, joined(path, key))
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def path_of(name: str, paths: Collection[str]) -> str | None:
    """The parameter that a name stands for, which may have dots in place of slashes."""
    if name in paths:
        return name
    return next((path for path in paths if path.replace("/", ".") == name), None)


def spread_in(argument: str, paths: Collection[str]) -> str | None:
    """The parameter of an argument that is {--name}, {--[no-]name} or {*name}."""
    found = _SEVERAL_WORDS.fullmatch(argument)
    return found and (path_of(found[2], paths) or path_of(found[2].replace("-", "_"), paths))


def with_slashes(argument: str, paths: Collection[str]) -> str:
    def rewrite(found: re.Match[str]) -> str:
        # In Hydra's ${model.depth}, the braces are the program's own.
        is_own = argument[: found.start()].endswith("$")
        return found[0] if is_own else f"{{{path_of(found[1], paths) or found[1]}}}"

    return PLACEHOLDER.sub(rewrite, argument)


def arguments_for(arguments: list[str], config: Any, trial: Mapping[str, str]) -> list[str]:
    """`trial` has a value for each of TRIAL_NAMES. A parameter of the same name comes first."""
    values = dict(places_in(config, ""))
    rest = not_passed(arguments, config)
    words: list[str] = []
    for argument in arguments:
        if argument[1:-1] in values or argument not in ALL_PARAMETERS:
            words += _words(argument, values, config, trial)
        elif argument == "{args}":
            words += [word for name, _, value in rest for word in _option(f"--{name}", value)]
        else:
            words += [f"{name}={_for_hydra(value)}" for name, _, value in rest]
    if not words:
        raise UsageError(f"The command {arguments} has no program for this config.")
    return words


def not_passed(arguments: list[str], config: Any) -> list[tuple[str, str, Any]]:
    """The dotted name, the path and the value of each parameter that has no option of its own."""
    paths = dict(places_in(config, ""))
    passed = [spread_in(each, paths) for each in arguments]
    for found in filter(None, map(_OWN_OPTION.fullmatch, arguments)):
        if found[1].replace("-", "_") == found[2].replace("-", "_"):
            passed.append(path_of(found[2], paths))
    # A slash within a key stays, since Hydra names its config groups so.
    leaves = [(".".join(keys), "/".join(keys), value) for keys, value in _leaves(config, ())]
    return [leaf for leaf in leaves if not any(is_within(leaf[1], p) for p in passed if p)]


def filled(argument: str, config: Any, trial: Mapping[str, str]) -> str:
    argument = with_slashes(argument, dict(places_in(config, "")))
    own = {name: value for name, value in trial.items() if not _is_variable(name, argument)}
    return _core.fill_placeholders([argument], own | config)[0]


def _words(
    argument: str, values: dict[str, Any], config: Any, trial: Mapping[str, str]
) -> list[str]:
    if argument[1:-1] in values or not (path := spread_in(argument, values)):
        return [filled(argument, config, trial)]
    value = values[path]
    if argument.startswith("{*"):
        return list(map(_item, value if isinstance(value, list | tuple) else [value]))
    name = argument.removeprefix(NEGATABLE).removeprefix("{--")[:-1].replace("/", ".")
    if value is False and argument.startswith(NEGATABLE):
        return [f"--no-{name}"]
    return _option(f"--{name}", value)


def _is_variable(name: str, argument: str) -> bool:
    """Whether the argument is a script with a variable of this name."""
    is_set = re.search(rf"(?<![\w.+-]){name} *=[^{{]", argument) and re.search(r"[\s;]", argument)
    return bool(is_set) or f"${{{name}}}" in argument


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, member in members_of(value):
        if isinstance(member, dict) and not is_grid(member):
            yield from _leaves(member, (*keys, str(key)))
        elif key != CLASS_KEY:
            yield (*keys, str(key)), member


def _text(value: Any) -> str:
    return _core.fill_placeholders(["{value}"], {"value": value})[0]


def _item(value: Any) -> str:
    """A list's item. argparse would take -1e-05 for an option, but not -0.00001."""
    text = _text(value)
    return f"{Decimal(text):f}" if isinstance(value, float) and value < 0 else text


def _option(name: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [name] if value else []
    if isinstance(value, list | tuple):
        return [name, *map(_item, value)]
    # With a blank in place of the =, argparse would take -1e-05 for an option.
    return [f"{name}={_text(value)}"]


def _for_hydra(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_for_hydra(each)}" for key, each in value.items()) + "}"
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, str) and (
        _HYDRA_OTHER.fullmatch(value) or not _HYDRA_TEXT.fullmatch(value)
    ):
        # Backslashes are doubled only before a quote, which includes the closing one.
        escaped = re.sub(r"(\\+)(?='|\Z)", r"\1\1", value).replace("'", r"\'")
        return f"'{escaped}'"
    return _text(value)
