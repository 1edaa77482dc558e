"""The distributions that a search space is built from. The engine does the drawing."""

import abc
import math
import random
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, ClassVar, TypeVar

from waypost import _core
from waypost._space.parameters import Drawn, first_parameter, is_grid, listed_options, map_members
from waypost._space.templates import closed, opened
from waypost._util import checks, user_warnings
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_numbers

_Numeric = TypeVar("_Numeric", bound="Numeric")


def seed_from(random_state: Any) -> int:
    """A seed from a whole number, or drawn from one of NumPy's generators."""
    if isinstance(random_state, Integral):
        return int(random_state) % 2**64
    if not hasattr(random_state, "standard_normal"):
        raise UsageError(f"random_state must be a seed or a NumPy generator, not {random_state!r}.")
    return int.from_bytes(random_state.bytes(7), "little")


class Sampler:
    """The shape of a numeric domain, for searchers that convert spaces."""


class Uniform(Sampler):
    """Every value is as likely."""


class LogUniform(Sampler):
    """The logarithm is uniform."""


class Normal(Sampler):
    """A normal distribution."""

    def __init__(self, mean: float, sd: float) -> None:
        self.mean = mean
        self.sd = sd


class Quantized(Sampler):
    """Another shape, rounded to multiples of `q`."""

    def __init__(self, sampler: Sampler, q: float) -> None:
        self.sampler = sampler
        self.q = q

    def get_sampler(self) -> Sampler:
        """The shape before rounding."""
        return self.sampler


class Domain(Drawn, abc.ABC):
    """A value of a space that is drawn anew for each trial."""

    def sample(self, config: Any = None, size: int = 1, random_state: Any = None) -> Any:
        """One value, or a list of `size`, outside any search."""
        seed = random.getrandbits(64) if random_state is None else seed_from(random_state)
        values = self._draw(config, seed, checks.whole("size", size, 0))
        return values[0] if size == 1 else values

    @abc.abstractmethod
    def _draw(self, config: Any, seed: int, count: int) -> list[Any]: ...


class Numeric(Domain):
    _UNIFORM: ClassVar[str]  # The name of the uniform distribution. The others' are built on it.
    _Uniform: ClassVar[type[Uniform]]
    _LogUniform: ClassVar[type[LogUniform]]
    lower: Any
    upper: Any

    def __init__(self, lower: float | None, upper: float | None) -> None:
        lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
        self._describe(self._UNIFORM, {"lower": lower, "upper": upper})
        if (lower, upper) != (-math.inf, math.inf):  # Without bounds, `normal` is to follow.
            self._check()

    @classmethod
    def _of(cls: type[_Numeric], name: str, **arguments: Any) -> _Numeric:
        domain = cls.__new__(cls)
        domain._describe(name, arguments)
        domain._check()
        return domain

    def _describe(self, name: str, arguments: dict[str, Any]) -> None:
        self._name = name
        self._arguments = plain_numbers(arguments)
        self._description = {"kind": name.removeprefix("q"), **self._arguments}
        self.lower = self._arguments.get("lower", -math.inf)
        self.upper = self._arguments.get("upper", math.inf)

    def _check(self) -> None:
        try:
            self._draw(None, 0, 0)
        except UsageError as error:
            raise UsageError(f"{self}: {error}") from None

    def uniform(self: _Numeric) -> _Numeric:
        """The uniform distribution between its bounds."""
        return self._of(self._UNIFORM, lower=self.lower, upper=self.upper)

    def loguniform(self: _Numeric) -> _Numeric:
        """The distribution between its bounds whose logarithm is uniform."""
        return self._of(f"log{self._UNIFORM}", lower=self.lower, upper=self.upper)

    def quantized(self: _Numeric, q: float) -> _Numeric:
        """The same distribution, rounded to multiples of `q`."""
        return self._of(f"q{self._description['kind']}", **self._arguments | {"q": q})

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self._arguments.values()))})"

    def _draw(self, config: Any, seed: int, count: int) -> list[Any]:
        return _core.draw(self._description, seed, count)

    def get_sampler(self) -> Sampler:
        """Its shape."""
        arguments = self._arguments
        shape: Sampler = self._LogUniform() if "log" in self._name else self._Uniform()
        if "sd" in arguments:
            shape = Float._Normal(arguments["mean"], arguments["sd"])
        return Quantized(shape, arguments["q"]) if "q" in arguments else shape

    @property
    def sampler(self) -> Sampler:
        """The same as `get_sampler()`."""
        return self.get_sampler()


class Float(Numeric):
    """What `uniform`, `loguniform`, `randn` and their `q` forms give."""

    # Libraries tell the kinds of domain apart by these classes, under Ray's names.
    class _Uniform(Uniform): ...

    class _LogUniform(LogUniform): ...

    class _Normal(Normal): ...

    _UNIFORM = "uniform"
    default_sampler_cls = _Uniform

    def normal(self, mean: float = 0.0, sd: float = 1.0) -> "Float":
        """A normal distribution, for `Float(None, None)`."""
        if (self.lower, self.upper) != (-math.inf, math.inf):
            raise UsageError("A normal distribution has no bounds. Use tune.randn(mean, sd).")
        return randn(mean, sd)


class Integer(Numeric):
    """What `randint`, `lograndint` and their `q` forms give."""

    class _Uniform(Uniform): ...

    class _LogUniform(LogUniform): ...

    _UNIFORM = "randint"
    default_sampler_cls = _Uniform


class Choice(Domain):
    """What `choice` gives."""

    class _Uniform(Uniform): ...

    default_sampler_cls = _Uniform

    def __init__(self, categories: Iterable[Any]) -> None:
        self.categories = _as_options("choice", categories)

    def uniform(self) -> "Choice":
        """The choice itself, whose options are equally likely already."""
        return self

    def get_sampler(self) -> Sampler:
        """Its shape."""
        return self._Uniform()

    @property
    def sampler(self) -> Sampler:
        """The same as `get_sampler()`."""
        return self.get_sampler()

    def __repr__(self) -> str:
        return f"choice({self.categories!r})"

    def _draw(self, config: Any, seed: int, count: int) -> list[Any]:
        indexes = randint(0, len(self.categories))._draw(config, seed, count)
        seeds = random.Random(seed)
        return [_drawn(self.categories[index], config, seeds.getrandbits) for index in indexes]

    def _options(self) -> list[Any]:
        return self.categories

    def _with_options(self, options: list[Any]) -> "Choice":
        return Choice(options)


class Computed(Domain):
    """What `sample_from` gives."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __repr__(self) -> str:
        return f"sample_from({self._function!r})"

    def _draw(self, config: Any, seed: int, count: int) -> list[Any]:
        return [self._compute(config) for _ in range(count)]

    def _compute(self, config: Any) -> Any:
        import inspect

        try:
            inspect.signature(self._function).bind(config)
        except (TypeError, ValueError):
            value = self._function()
        else:
            value = self._function(config)
        return _drawn(value, config, random.getrandbits)


def _drawn(value: Any, config: Any, random_bits: Callable[[int], int]) -> Any:
    """The value with each distribution in it drawn."""

    def draw(part: Any) -> Any:
        if isinstance(part, Domain):
            return part._draw(config, random_bits(64), 1)[0]
        if is_grid(part):
            raise UsageError(
                f"{part!r:.80} cannot be drawn as one value, as in what sample_from returns. Use "
                "tune.choice, or give the grid a key of its own in param_space."
            )
        if type(part) not in (dict, list, tuple):
            return part
        return map_members(part, lambda _, member: draw(member))

    return value if first_parameter(value) is None else closed(draw(opened(value, "sample_from")))


def uniform(lower: float, upper: float) -> Float:
    """A float from `lower` up to, but not including, `upper`."""
    return Float._of("uniform", lower=lower, upper=upper)


def quniform(lower: float, upper: float, q: float) -> Float:
    """Like `uniform`, rounded to a multiple of `q`, so `upper` can occur."""
    return Float._of("quniform", lower=lower, upper=upper, q=q)


def loguniform(lower: float, upper: float, base: float = 10) -> Float:
    """A float whose logarithm is uniform. `base` makes no difference."""
    _warn_of_base("loguniform", base)
    return Float._of("loguniform", lower=lower, upper=upper)


def qloguniform(lower: float, upper: float, q: float, base: float = 10) -> Float:
    """Like `loguniform`, rounded to a multiple of `q`."""
    _warn_of_base("qloguniform", base)
    return Float._of("qloguniform", lower=lower, upper=upper, q=q)


def randint(lower: int, upper: int) -> Integer:
    """An integer from `lower` up to, but not including, `upper`."""
    return Integer._of("randint", lower=lower, upper=upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Integer:
    """A multiple of `q`, each as likely. `upper` can occur, unless `q` is 1."""
    return Integer._of("qrandint", lower=lower, upper=upper, q=q)


def lograndint(lower: int, upper: int, base: float = 10) -> Integer:
    """The floor of a `loguniform` draw."""
    _warn_of_base("lograndint", base)
    return Integer._of("lograndint", lower=lower, upper=upper)


def qlograndint(lower: int, upper: int, q: int, base: float = 10) -> Integer:
    """A `loguniform` draw, rounded to a multiple of `q`. If `q` is 1, it is `lograndint`."""
    _warn_of_base("qlograndint", base)
    return Integer._of("qlograndint", lower=lower, upper=upper, q=q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Float:
    """A normally distributed float."""
    return Float._of("randn", mean=mean, sd=sd)


def qrandn(mean: float, sd: float, q: float) -> Float:
    """Like `randn`, rounded to a multiple of `q`."""
    return Float._of("qrandn", mean=mean, sd=sd, q=q)


def choice(categories: Iterable[Any]) -> Domain:
    """One of `categories`, each as likely as the others."""
    return Choice(categories)


def grid_search(values: Iterable[Any]) -> dict[str, list[Any]]:
    """Every one of `values`, for each of the `num_samples`."""
    return {"grid_search": _as_options("grid_search", values)}


def sample_from(func: Callable[..., Any]) -> Domain:
    """What `func` returns. It takes nothing, or the config, whose other values it may read.

    The global generators of Python, NumPy and torch are seeded for the call.
    """
    if not callable(func):
        raise UsageError(f"sample_from needs a function, not {func!r}.")
    return Computed(func)


def _warn_of_base(name: str, base: float) -> None:
    if base != 10:
        user_warnings.warn(
            "space",
            f"base={base!r} makes no difference to {name}. Remove it. To draw only powers, list "
            "them, as in tune.choice([16, 32, 64]).",
            "base",
        )


def _as_options(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UsageError(f"{name} needs a list of values, not {values!r}.")
    # The order of a set differs between runs, and a seed has to give the same picks.
    is_set = isinstance(values, set | frozenset)
    options = listed_options(name, sorted(values, key=repr) if is_set else values)
    if not options:
        raise UsageError(f"{name} needs at least one value.")
    return options
