"""Lets a search draw the distributions that stand inside objects.

Such an object is *opened*: it becomes a dict of its fields, with a `Template` under CLASS_KEY. The
engine, searchers and schedulers then see ordinary nested parameters. Where a config reaches the
user's code, each such dict is *closed* into an object again.
"""

import collections
import contextlib
import functools
from collections.abc import Collection, Mapping
from typing import Any

from waypost._space import fields
from waypost._space.parameters import (
    MAX_MEMBERS,
    SCALARS,
    Drawn,
    check_depth,
    first_parameter,
    inherited_parameters,
    is_grid,
    joined,
    map_members,
    members_of,
    options_of,
    parameters_in,
)
from waypost._util import user_warnings
from waypost._util.errors import UsageError

CLASS_KEY = "__class__"

_CONTAINERS = (dict, list, tuple)
# These are ways to write a dict, and a trial gets a plain one.
_DICTS = (collections.OrderedDict, collections.defaultdict)


class Template:
    """Builds copies of an object with other values in its fields."""

    def __init__(self, original: Any, derived: set[str]) -> None:
        self.original = original
        self._derived = derived

    def __repr__(self) -> str:
        return type(self.original).__name__

    def build(self, values: Mapping[Any, Any]) -> Any:
        try:
            result = fields.with_fields(self.original, _without_template(values))
            if self._derived:
                fields.derive_again(result, self._derived)
        except Exception as error:
            raise UsageError(f"No {self} can be made from the drawn values: {error!r}.") from error
        return result


def template_in(value: Any) -> Template | None:
    found = value.get(CLASS_KEY) if isinstance(value, dict) else None
    return found if isinstance(found, Template) else None


def opened(space: Any, path: str = "") -> Any:
    """The space with each object opened that holds a distribution. It may be open already."""
    return _Opener(space).open(space, path, 0)


def opened_space(space: Mapping[Any, Any]) -> dict[Any, Any]:
    """`opened` for a whole space, which becomes a plain dict."""
    if fields.is_omegaconf(space):
        _refuse_lost_interpolations(space, "")
    return dict(opened(dict(space)))


def opened_along(space: Any, rules: Any, path: str = "") -> Any:
    """Also open the constant objects in which a scheduler's nested `rules` change a field."""
    if type(rules) is not dict or not rules or type(space) in SCALARS or is_grid(space):
        return space
    if type(space) is not dict:
        if isinstance(space, Drawn) or type(space) in _CONTAINERS:
            return space
        space = _Opener(None).open_object(space, path, 0)
    return {
        key: opened_along(each, rules.get(key), joined(path, key)) for key, each in space.items()
    }


def closed(config: Any) -> Any:
    """The config with an object in place of each dict that has a template."""
    if type(config) not in _CONTAINERS:
        return config
    return built(map_members(config, lambda _, member: closed(member)))


def built(members: Any) -> Any:
    """The object that these members describe if they have a template, or else the members."""
    return template.build(members) if (template := template_in(members)) else members


def opened_like(config: Any, space: Any) -> Any:
    """Open the objects of a config that stand where the space has opened ones."""
    if type(config) in SCALARS or config is space:
        return config
    if options := options_of(space):
        if any(config is option for option in options):
            return config
        fitting = [each for each in options if _has_class_of(config, each)]
        # Options of one class differ in their constants.
        space = max(fitting, key=lambda option: _shared_constants(config, option), default=None)
        return opened_like(config, space)
    if (template := template_in(space)) and type(config) is type(template.original):
        given = fields.fields_of(config)
        config = {key: given[key] for key in space if key in given} | {CLASS_KEY: template}
    if type(config) not in _CONTAINERS:
        return config
    inner = dict(members_of(space))
    return map_members(config, lambda key, member: opened_like(member, inner.get(key)))


def without_container_classes(space: Any) -> Any:
    """The space as release 0.1 stored it, with plain containers in place of their subclasses."""
    if options := options_of(space):
        return _with_options(space, [without_container_classes(each) for each in options])
    if type(space) not in _CONTAINERS:
        return space
    members = map_members(space, lambda _, member: without_container_classes(member))
    if not ((template := template_in(members)) and isinstance(template.original, _CONTAINERS)):
        return members
    values = fields.fields_of(template.original) | _without_template(members)
    if isinstance(template.original, dict):
        return values
    return (list if isinstance(template.original, list) else tuple)(values.values())


class _Opener:
    def __init__(self, root: Any) -> None:
        self._root = root

    @functools.cached_property
    def _outside_objects(self) -> Collection[int]:
        return set(map(id, parameters_in(self._root, enters_objects=False)))

    def open(self, value: Any, path: str, depth: int) -> Any:
        """Return the value itself if it has no object to open."""
        if type(value) in SCALARS:
            return value
        check_depth(depth)
        if isinstance(value, Drawn) or is_grid(value):
            options = options_of(value)
            changed = [self.open(option, path, depth + 1) for option in options]
            return value if _are_identical(changed, options) else _with_options(value, changed)
        if type(value) in _CONTAINERS or (type(value) in _DICTS and first_parameter(value)):
            return self._open_members(value, path, depth)
        if fields.is_omegaconf(value) and value._get_parent() is not None:
            _refuse_lost_interpolations(value, path)
        if first_parameter(value, self._drawn_elsewhere(value)) is None:
            return value
        result = self.open_object(value, path, depth)
        if first_parameter(result) is None:
            return _left_as_it_is(value, path, f"a {type(value).__name__}")
        try:
            fields.with_fields(value, {})
        except Exception as error:
            if isinstance(value, _CONTAINERS):
                return self._open_members(value, path, depth)
            where = f"a {type(value).__name__}, which cannot be copied ({error})"
            return _left_as_it_is(value, path, where)
        return result

    def _drawn_elsewhere(self, value: Any) -> Collection[int]:
        """The ids of the distributions that an object only shares with the rest of the space.

        Settings do so in {**vars(args), "args": args}, and a trainer may refer to the whole space.
        """
        if isinstance(value, (Mapping, *_CONTAINERS)):
            return ()
        if not fields.is_record(value):
            return self._outside_objects
        named = self._root if type(self._root) is dict else {}
        shared = [each for key, each in fields.fields_of(value).items() if named.get(key) is each]
        return set(map(id, parameters_in(shared, enters_objects=False)))

    def open_object(self, value: Any, path: str, depth: int) -> Any:
        found = fields.fields_of(value) | inherited_parameters(value)
        if is_grid(found):
            return self.open(found, path, depth)
        self._check_keys(found, path)
        derived = fields.derived_names(value)
        given = set(map(id, parameters_in([found[key] for key in found.keys() - derived])))
        result = {}
        for key, member in found.items():
            if first_parameter(member, given if key in derived else ()) is not None:
                result[key] = self.open(member, joined(path, key), depth + 1)
            elif key not in derived and _is_setting(key, member):
                result[key] = member
        return result | {CLASS_KEY: Template(value, derived - result.keys())}

    def _open_members(self, container: Any, path: str, depth: int) -> Any:
        self._check_keys(container, path)
        before = [member for _, member in members_of(container)]
        if all(type(member) in SCALARS for member in before):
            return container
        result = map_members(
            container, lambda key, member: self.open(member, joined(path, key), depth + 1)
        )
        after = [member for _, member in members_of(result)]
        is_same = type(container) in _CONTAINERS and _are_identical(before, after)
        return container if is_same else result

    @staticmethod
    def _check_keys(container: Any, path: str) -> None:
        for key in container if isinstance(container, dict) else ():
            if found := first_parameter(key):
                raise UsageError(_cannot_draw(found, path, "a dict's key"))


def _refuse_lost_interpolations(node: Any, path: str) -> None:
    """Raise if a part of an OmegaConf config names a distribution, which it would get undrawn."""
    texts = [repr(each) for each in parameters_in(node._get_root())]
    unvisited = [(node, fields.fields_of(node), path)] if texts else []
    while unvisited:
        parent, members, where = unvisited.pop()
        for key, written in members_of(members):
            place = key if isinstance(parent, Mapping) else int(key)
            if type(written) in _CONTAINERS:
                unvisited.append((parent[place], written, joined(where, key)))
            elif isinstance(written, str) and "${" in written:
                resolved = None
                with contextlib.suppress(Exception):  # It may resolve only in a trial.
                    resolved = parent[place]
                if first_parameter(resolved) or any(each in str(resolved) for each in texts):
                    raise UsageError(
                        f"'{joined(where, key)}' is {written}, which would not follow the drawn "
                        'value. Give the whole OmegaConf config as one value: {"cfg": cfg}.'
                    )


def _cannot_draw(parameter: Any, path: str, where: str) -> str:
    return (
        f"'{path}' has {parameter!r:.80} in {where}, where it cannot be drawn. Give it a key of "
        "its own in param_space, and use that in the trainable or in tune.sample_from."
    )


def _left_as_it_is(value: Any, path: str, where: str) -> Any:
    """The trainable may mean to call the distribution's `sample` itself."""
    user_warnings.warn("space", _cannot_draw(first_parameter(value), path, where), path)
    return value


def _is_setting(key: Any, value: Any) -> bool:
    """Whether a constant field goes into every config. The template supplies the others."""
    is_large = type(value) in _CONTAINERS and len(value) > MAX_MEMBERS
    return not (is_large or str(key).startswith("_"))


def _with_options(parameter: Any, options: list[Any]) -> Any:
    return {"grid_search": options} if is_grid(parameter) else parameter._with_options(options)


def _without_template(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in values.items() if key != CLASS_KEY}


def _are_identical(first: list[Any], second: list[Any]) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))


def _has_class_of(config: Any, option: Any) -> bool:
    if inner := options_of(option):
        return any(_has_class_of(config, each) for each in inner)
    template = template_in(option)
    return type(config) is type(template.original if template else option)


def _shared_constants(config: Any, option: Any) -> tuple[bool, int]:
    """Ranks an option by whether none of its constants differs, and then by how many agree."""
    given = dict(members_of(config)) if type(config) in _CONTAINERS else fields.fields_of(config)
    wanted = dict(members_of(option)) if type(option) in _CONTAINERS else fields.fields_of(option)
    agree = [
        type(given.get(key)) is type(value) and given.get(key) == value
        for key, value in wanted.items()
        if type(value) in SCALARS
    ]
    return all(agree), sum(agree)
