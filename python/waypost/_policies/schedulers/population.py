"""Settings for the schedulers that clone good trials over bad ones."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from waypost._core import Tagged
from waypost._policies.schedulers.native import Explorer, NativeScheduler
from waypost._space.codec import change_config, is_plain, tags_in
from waypost._space.domains import Choice, Computed, Numeric, choice, sample_from, uniform
from waypost._util import checks, random_state
from waypost._util.classes import built_in
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_scalar

Config = dict[str, Any]


@built_in
@dataclass
class PopulationBasedTraining(NativeScheduler):
    """PBT: every `perturbation_interval`, a trial among the worst takes over one among the best.

    It takes that trial's state, iteration count and config, and then changes each value named in
    `hyperparam_mutations`: a list, a distribution or a function to draw from. `custom_explore_fn`
    runs last. A changed value may leave the range that it is drawn from, unless `keep_in_range` is
    set. Jaderberg et al., "Population Based Training of Neural Networks", 2017.
    """

    time_attr: str = "time_total_s"
    metric: str | None = None
    mode: str | None = None
    perturbation_interval: float = 60.0
    burn_in_period: float = 0.0
    hyperparam_mutations: Mapping[str, Any] | None = None
    quantile_fraction: float = 0.25
    resample_probability: float = 0.25
    perturbation_factors: tuple[float, float] = (1.2, 0.8)
    custom_explore_fn: Callable[[Config], Config] | None = None
    log_config: bool = True
    require_attrs: bool = True
    synch: bool = False
    _: KW_ONLY
    keep_in_range: bool = False

    _kind = "pbt"

    def _describe(self) -> dict[str, Any]:
        checks.instance("hyperparam_mutations", self.hyperparam_mutations, Mapping, "a dict")
        checks.instance("perturbation_factors", self.perturbation_factors, tuple | list, "a pair")
        if not (self.hyperparam_mutations or self.custom_explore_fn):
            raise UsageError("PBT needs hyperparam_mutations or a custom_explore_fn.")
        mutations = _encode_rule(self.hyperparam_mutations or {}, "")
        options = super()._describe()
        if not self.keep_in_range:
            del options["keep_in_range"]  # A resume compares the options, and 0.1 stored none.
        return {
            **options,
            "hyperparam_mutations": mutations,
            "perturbation_factors": [plain_scalar(each) for each in self.perturbation_factors],
            "custom_explore_fn": _is_given(self.custom_explore_fn)
            or "$function" in tags_in(mutations),
        }

    def _mutations(self) -> Mapping[str, Any]:
        return self.hyperparam_mutations or {}

    def _complete_space(self, space: Config) -> Config:
        return _completed(space, self.hyperparam_mutations or {}, _as_domain)

    def _explorer(self) -> Explorer | None:
        if not self._describe()["custom_explore_fn"]:
            return None
        return _explorer(self.hyperparam_mutations or {}, self.custom_explore_fn)


@built_in
@dataclass
class PB2(NativeScheduler):
    """Like PBT, but a Gaussian process picks the new values, within `hyperparam_bounds`.

    Parker-Holder et al., "Provably Efficient Online Hyperparameter Optimization with
    Population-Based Bandits", 2020.
    """

    time_attr: str = "time_total_s"
    metric: str | None = None
    mode: str | None = None
    perturbation_interval: float = 60.0
    hyperparam_bounds: Mapping[str, Any] | None = None
    quantile_fraction: float = 0.25
    log_config: bool = True
    require_attrs: bool = True
    synch: bool = False
    custom_explore_fn: Callable[[Config], Config] | None = None

    _kind = "pb2"

    def _describe(self) -> dict[str, Any]:
        checks.instance("hyperparam_bounds", self.hyperparam_bounds, Mapping, "a dict")
        return {
            **super()._describe(),
            "hyperparam_bounds": _encode_rule(self.hyperparam_bounds or {}, ""),
            "burn_in_period": 0,
            "custom_explore_fn": _is_given(self.custom_explore_fn),
        }

    def _mutations(self) -> Mapping[str, Any]:
        return self._complete_space({})

    def _complete_space(self, space: Config) -> Config:
        return _completed(space, self.hyperparam_bounds or {}, lambda bounds: uniform(*bounds))

    def _explorer(self) -> Explorer | None:
        return _explorer({}, self.custom_explore_fn) if self.custom_explore_fn else None


def _is_given(function: Any) -> bool:
    checks.instance("custom_explore_fn", function, Callable, "a function of a config")
    return function is not None


def _encode_rule(rule: Any, name: str) -> Any:
    if isinstance(rule, Mapping) and all(isinstance(key, str) and key[:1] != "$" for key in rule):
        return {key: _encode_rule(member, f"{name}/{key}") for key, member in rule.items()}
    if isinstance(rule, Numeric):
        return Tagged("$sample", rule._description)
    if isinstance(rule, Computed) or callable(rule):
        return Tagged("$function", 0)
    if isinstance(rule, list | tuple | Choice):
        options = [
            plain_scalar(each) for each in (rule.categories if isinstance(rule, Choice) else rule)
        ]
        if options and is_plain(options):
            return Tagged("$choice", options) if isinstance(rule, Choice) else options
    raise UsageError(
        f"The scheduler cannot change '{name[1:]}' by {rule!r}. Give a list of plain values, "
        "a distribution, a function, or a dict of those."
    )


def _as_domain(rule: Any) -> Any:
    if isinstance(rule, list | tuple):
        return choice(list(rule))
    return rule if isinstance(rule, Numeric | Choice | Computed) else sample_from(lambda: rule())


def _completed(space: Config, rules: Mapping[str, Any], as_domain: Callable[[Any], Any]) -> Config:
    """Add a domain for each value that the scheduler changes and that the space lacks."""
    if not isinstance(space, Mapping):
        return space
    completed = dict(space)
    for key, rule in rules.items():
        if isinstance(rule, Mapping):
            completed[key] = _completed(space.get(key, {}), rule, as_domain)
        elif key not in space:
            completed[key] = as_domain(rule)
    return completed


def _explorer(mutations: Mapping[str, Any], custom: Callable[[Config], Config] | None) -> Explorer:
    def explore(request: dict[str, Any], space: Any) -> Any:
        def change(config: Config) -> Config:
            for *parents, key in request["redraw"]:
                place, rules = config, mutations
                for parent in parents:
                    place, rules = place[parent], rules[parent]
                rule = rules[key]
                place[key] = rule._compute(config) if isinstance(rule, Computed) else rule()
            changed = custom(config) if custom else config
            if not isinstance(changed, dict):
                raise UsageError(f"custom_explore_fn must return the config, not {changed!r}.")
            return changed

        with random_state.seeded(request["seed"]):
            return change_config(request["config"], space, change, "The scheduler's function")

    return explore
