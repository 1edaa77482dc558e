"""Fits a plan's space to its scheduler, and to what an earlier release stored."""

import functools
from typing import Any

from waypost import _core
from waypost._driver.plan import Plan
from waypost._driver.settings import with_space
from waypost._space.codec import encode_space, objects_in, tags_in
from waypost._space.templates import opened_along, without_container_classes
from waypost._util.user_warnings import warn_of_input


def settle_space(plan: Plan) -> None:
    @functools.cache
    def stored() -> dict[str, Any] | None:
        is_there = plan.resume and _core.holds_experiment(plan.path)
        return _core.Results.read(plan.path).settings() if is_there else None

    if plan.space is not None and "$object" in tags_in(plan.settings["space"]):
        scheduler = plan.settings["scheduler"]
        rules = scheduler.get("hyperparam_mutations") or scheduler.get("hyperparam_bounds")
        space = opened_along(plan.space, rules)
        older = without_container_classes(space)
        if _places(older) != _places(space) and (settings := stored()):
            space = older if _encoded_places(settings["space"]) == _places(older) else space
        plan.space, plan.settings = space, with_space(plan.settings, space)
    searcher = plan.settings.get("searcher") or {}
    settings = stored() if "evaluated" in searcher else None
    if settings and "evaluated" not in (settings.get("searcher") or {}):
        warn_of_input(
            "points",
            "This experiment began without the searcher's evaluated points, and goes on "
            "without them. To use them, give the search another name.",
        )
        without = {key: value for key, value in searcher.items() if key != "evaluated"}
        plan.settings = {**plan.settings, "searcher": without}


def _places(space: dict[str, Any]) -> set[str]:
    return _encoded_places(encode_space(space))


def _encoded_places(encoded: Any) -> set[str]:
    """Where the space has objects."""
    return {repr(tagged.payload["place"]) for tagged in objects_in(encoded)}
