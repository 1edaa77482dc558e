"""Warns of the parts of a new search's space, searcher and command that would have no effect."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from waypost import _core
from waypost._driver import config_reads
from waypost._driver.wrapping import Runnable, Wrapped, resolve_trainable
from waypost._policies.searchers.base import EngineSearcher, Searcher
from waypost._policies.searchers.basic_variant import BasicVariantGenerator
from waypost._policies.searchers.wrapper import innermost
from waypost._space.codec import encode_space, tags_in
from waypost._space.domains import Choice, Computed, Float, Numeric
from waypost._space.lookalikes import Reviewed, warn_of_lookalikes
from waypost._space.parameters import (
    REPEATS,
    first_parameter,
    is_grid,
    is_parameter,
    is_within,
    options_of,
    parameters_in,
    places_in,
)
from waypost._util.classes import overrides
from waypost._util.user_warnings import warn_of_input
from waypost._worker.command import Command


def checked_trainable(
    trainable: Wrapped,
    given: Any,
    space: dict[str, Any],
    searcher: Searcher | None,
    num_samples: int,
    *,
    is_hosted: bool,
) -> Runnable:
    """Check a search, and return what its trials run. `space` is `given`, opened and completed."""
    own = getattr(innermost(searcher), "_space", None) if searcher else None
    whole = space | (own if isinstance(own, dict) else {})
    if isinstance(given, _AllReviewed):
        return trainable.function
    _warn_of_bound_parameters(trainable.function, whole)
    searcher = innermost(searcher or BasicVariantGenerator())
    # A searcher of the user's own may read any of the forms that other tools use.
    if searcher._understood_tools is not None and not isinstance(given, Reviewed):
        repeats = num_samples != 1 and not callable(own)
        warn_of_lookalikes(whole, repeats=repeats, understood=searcher._understood_tools)
    for message in _ignored_by(searcher, space, num_samples):
        warn_of_input("searcher", message)
    if not isinstance(trainable.function, Command):
        _warn_of_unread(trainable, whole, is_complete=not is_hosted)
    return _checked_command(trainable, space if is_hosted else whole, is_suggested=is_hosted)


def reviewed_for_many(trainable: Runnable, given: Any, space: dict[str, Any]) -> Reviewed:
    """Check now, so that none of several searches of this space repeats a warning."""
    checked_trainable(resolve_trainable(trainable), given, space, None, 1, is_hosted=False)
    return _AllReviewed(space)


class _AllReviewed(Reviewed):
    """A space of which the command has been checked too."""


def _ignored_by(searcher: Searcher, space: dict[str, Any], num_samples: int) -> Iterator[str]:
    name = type(searcher).__name__
    if not (isinstance(searcher, EngineSearcher) and searcher._runs_in_engine()):
        if 0 <= num_samples < (count := searcher._points_to_run()):
            yield (
                f"{name} has {count} points_to_evaluate, and num_samples={num_samples} leaves some "
                "of them out. Raise num_samples."
            )
        return
    own = searcher._space or {}
    replaced = [key for key in own.keys() & space.keys() if _differ(own[key], space[key])]
    if replaced:
        yield (
            f"{name}'s space replaces {', '.join(sorted(map(repr, replaced)))} of param_space. "
            "Give each key to only one of the two."
        )
    if overrides(type(searcher), BasicVariantGenerator, "suggest") and isinstance(
        searcher, BasicVariantGenerator
    ):
        yield f"{name}.suggest is never called, as the engine draws for it. Subclass Searcher."
    if searcher._learns and not tags_in(encode_space(space | own)) & {
        "$sample",
        "$choice",
        "$grid",
    }:
        yield f"{name} has nothing to choose. Add a distribution, or remove the searcher."


def _differ(first: Any, second: Any) -> bool:
    return first is not second and repr(first) != repr(second)


def _warn_of_bound_parameters(function: Runnable, space: Mapping[str, Any]) -> None:
    """Warn if `with_parameters` or a partial has bound a distribution that the space lacks."""
    bound = dict(getattr(function, "_waypost_parameters", {}))
    while isinstance(function, functools.partial):
        bound |= {f"argument {i + 1}": each for i, each in enumerate(function.args)}
        bound |= function.keywords
        function = function.func
    searched = set(map(id, parameters_in(dict(space)))) if bound else set()
    for name, value in bound.items():
        if (found := first_parameter(value, searched)) is not None:
            warn_of_input(
                "space",
                f"The trainable's '{name}' has {found!r:.80}, but only what is in param_space is "
                "drawn. Move it there. To give trials the distribution itself, pass a function "
                "that returns it.",
                name,
            )


def _warn_of_unread(trainable: Wrapped, space: dict[str, Any], *, is_complete: bool) -> None:
    """Warn of the parameters that no code reads, and of the constants that it misspells.

    `is_complete` is false if a searcher may add keys.
    """
    if not space or config_reads.is_placeholder(trainable.function):
        return
    read = config_reads.read_by(trainable.function)
    places = dict(places_in(space, ""))
    absent = sorted({"/".join(keys) for keys in read} - places.keys()) if is_complete else []
    readers = [each._function for _, each in places_in(space, "") if isinstance(each, Computed)]
    for reader in readers + [trainable.resources] * callable(trainable.resources):
        own = config_reads.read_by(reader)
        # Ray's older form of sample_from reads spec.config.
        read |= own | {keys[1:] for keys in own if keys[:1] == ("config",)}
    if () in read:
        return
    paths = ["/".join(keys) for keys in read]
    for path, value in places.items():
        if any(is_within(path, each) or is_within(each, path) for each in paths):
            continue
        if hint := _core.did_you_mean(path, absent):
            advice = f"It reads a key that the space lacks.{hint}"
        elif is_parameter(value) and not _only_repeats(path, value):
            advice = "Use it there, or remove it from the space."
            if absent:
                advice += f" It reads {', '.join(map(repr, absent[:5]))}, which the space lacks."
        else:
            continue
        message = f"The trainable never reads '{path}', so it has no effect. {advice}"
        warn_of_input("unread", message, path)


def _only_repeats(path: str, value: Any) -> bool:
    options = options_of(value)
    is_counter = bool(options) and all(type(each) is int for each in options)
    is_counter = is_counter and options == list(range(len(options)))
    return is_counter or "seed" in path.lower() or bool(REPEATS.fullmatch(path))


def warn_of_single_draw(space: dict[str, Any]) -> None:
    """Call this if num_samples is left at its default."""
    found = [value for _, value in places_in(space, "") if is_parameter(value)]
    if any(isinstance(each, Numeric | Choice) for each in found) and not any(map(is_grid, found)):
        warn_of_input(
            "space",
            "num_samples is not set, so the search draws one config and has nothing to compare it "
            "with. Set num_samples to the number of trials.",
            "num_samples",
        )


def warn_of_truncated_mutations(space: dict[str, Any], mutations: Mapping[str, Any]) -> None:
    """Warn of a fraction that starts as an integer so small that PBT can only lower it."""
    starts = dict(places_in(space, ""))
    for path, rule in places_in(dict(mutations), ""):
        if isinstance(rule, Float) and type(start := starts.get(path)) is int and 0 < start < 5:
            warn_of_input(
                "space",
                f"'{path}' starts as the integer {start}, so PBT truncates its changes to whole "
                f"numbers. Write {start}.0 in the space.",
                path,
            )


def _checked_command(trainable: Wrapped, space: dict[str, Any], *, is_suggested: bool) -> Runnable:
    """Warn of a command's mismatches, or have its trials do so if a searcher adds the names."""
    command = trainable.function
    if not isinstance(command, Command) or command.wandb is not None:
        return command
    if is_suggested:
        constants = [key for key, value in space.items() if first_parameter(value) is None]
        return dataclasses.replace(command, constants=constants)
    from waypost._worker.command_check import problems_of

    problems = problems_of(command.arguments, command.cwd, space, resources=trainable.resources)
    for subject, message in problems:
        warn_of_input("command", message, subject)
    return command
