"""Each argument of distributions, searchers and `tune.command` has an effect or a message."""

import re

import pytest

from surface import lists
from waypost import tune
from waypost._util import log
from waypost.tune import search
from waypost.tune.search.optuna import OptunaSearch

LINE = {"x": tune.uniform(0, 1)}
OWN = {"space": LINE, "metric": "loss", "mode": "min", "seed": 0}
OTHER = {
    "space": {"x": tune.uniform(2, 3)},
    "metric": "gain",
    "mode": "max",
    "points_to_evaluate": [{"x": 0.5}],
    "seed": 1,
}
POINT = {"points_to_evaluate": [{"x": 0.25}]}
EARLIER = {"warm_start": [{"x": 0.125, "loss": 1}, {"x": 0.75, "loss": 2}]}
RANGE = {"lower": 4, "upper": 40}, {"lower": 8, "upper": 80}
STEPS = {**RANGE[0], "q": 2}, {**RANGE[1], "q": 4}


def optuna():
    import optuna

    return optuna


# For each callable: its usual arguments, and another value for each argument.
PRINTS_AND_WRITES = 'echo loss=${#PWD}; echo it is 7; echo loss=8 >"$0"'
ARGUMENTS = {
    **dict.fromkeys(["uniform", "randint"], lambda: RANGE),
    **dict.fromkeys(["quniform", "qrandint"], lambda: STEPS),
    **dict.fromkeys(["loguniform", "lograndint"], lambda: (RANGE[0], {**RANGE[1], "base": 2})),
    **dict.fromkeys(["qloguniform", "qlograndint"], lambda: (STEPS[0], {**STEPS[1], "base": 2})),
    "randn": lambda: ({}, {"mean": 1, "sd": 2}),
    "qrandn": lambda: ({"mean": 0, "sd": 1, "q": 1}, {"mean": 1, "sd": 2, "q": 0.5}),
    "choice": lambda: ({"categories": [1, 2]}, {"categories": [1, 3]}),
    "grid_search": lambda: ({"values": [1, 2]}, {"values": [1, 3]}),
    "sample_from": lambda: ({"func": lambda: 1}, {"func": lambda: 2}),
    "command": lambda: (
        {"arguments": ["sh", "-c", PRINTS_AND_WRITES, "{trial_dir}/log"], "cwd": "/"},
        {
            "arguments": ["echo", "loss=0"],
            "cwd": "/usr",
            "metrics_pattern": r"is (?P<loss>\d+)",
            "metrics_file": "{trial_dir}/log",
        },
    ),
    "search.Searcher": lambda: ({}, {"metric": "gain", "mode": "max"}),
    "search.BasicVariantGenerator": lambda: (
        {},
        {**POINT, "max_concurrent": 1, "constant_grid_search": True, "random_state": 1},
    ),
    "search.SobolSearch": lambda: (OWN, OTHER),
    **dict.fromkeys(
        ["search.TPESearch", "search.GPSearch"],
        lambda: ({**OWN, "n_startup_trials": 3}, {**OTHER, **EARLIER, "n_startup_trials": 5}),
    ),
    "search.AutoSearch": lambda: (
        {"metric": "loss", "mode": "min", "seed": 0, "max_t": 4},
        {**OTHER, **EARLIER, "max_t": 2, "time_attr": "step", "cost": "dollars"},
    ),
    "search.optuna.OptunaSearch": lambda: (
        {**OWN, **POINT},
        {
            **OTHER,
            "sampler": optuna().samplers.RandomSampler(1),
            "study_name": "mine",
            "storage": optuna().storages.InMemoryStorage(),
            "evaluated_rewards": [1.0],
        },
    ),
    "search.ConcurrencyLimiter": lambda: (
        {"searcher": search.TPESearch(**OWN), "max_concurrent": 2},
        {"searcher": search.TPESearch(**OTHER), "max_concurrent": 1, "batch": True},
    ),
    "search.Repeater": lambda: (
        {"searcher": search.TPESearch(**OWN), "repeat": 2},
        {"searcher": search.TPESearch(**OTHER), "repeat": 3, "set_index": False},
    ),
}


def listed_arguments():
    numeric = r"q?(?:log)?(?:uniform|randint|randn)"
    names = rf"{numeric}|choice|grid_search|sample_from|command|search\.(?:optuna\.)?[A-Z]\w+"
    for line in lists.listed("python"):
        if found := re.fullmatch(rf"waypost\.tune\.({names})\((.*)\)", line):
            for argument in re.findall(r"(?:^|, )([a-z_]+)", found[2]):
                marks = [pytest.mark.slow] * bool(re.search("Optuna|command|Basic", found[1]))
                yield pytest.param(found[1], argument, marks=marks)


def suggestions_of(searcher):
    """What it suggests while two trials run at a time, and what it asks the reports for."""
    seen, running = [searcher.metric, searcher.mode], []
    for trial in map(str, range(14) if type(searcher) is not search.Searcher else ()):
        seen.append(config := searcher.suggest(trial))
        running += [(trial, config["x"])] if config else []
        if len(running) > 1 or (running and not config):
            ended, x = running.pop(0)
            searcher.on_trial_complete(ended, {"loss": x, "gain": -x})
    if isinstance(searcher, OptunaSearch):
        seen.append(searcher._ot_study.study_name)
    return seen


@pytest.fixture
def behaviour_of(fit, tmp_path):
    def train(config):
        x = config["x"]
        for epoch in range(1, 5):
            loss = abs(x - 0.4) + 1 / epoch
            tune.report({"loss": loss, "gain": -loss, "step": 2 * epoch, "dollars": 1000**x})

    def observe(made):
        if isinstance(made, search.AutoSearch | search.GPSearch | search.TPESearch):
            options = {"num_samples": 14, "max_concurrent_trials": 1, "reuse_actors": True}
            results = fit(train, LINE, search_alg=made, **options)
            return [(each.config, each.metrics["training_iteration"]) for each in results]
        if isinstance(made, search.BasicVariantGenerator):
            space = {**LINE, "g": tune.grid_search([1, 2])}
            results = fit(tune.command(["true", "{x}", "{g}"]), space, search_alg=made, seed=0)
            stored = (tmp_path / "run/journal").glob("*.jsonl")
            limit = re.search(r'"max_concurrent_trials":\w+', min(stored).read_text())[0]
            return [each.config for each in results], limit
        if isinstance(made, search.Searcher):
            return suggestions_of(made)
        if isinstance(made, search.sample.Domain):
            return made.sample(size=50, random_state=0)
        if isinstance(made, dict):
            return suggestions_of(search.SobolSearch({"x": made}))
        return fit(made)[0].metrics["loss"]

    return observe


@pytest.mark.parametrize(("name", "argument"), list(listed_arguments()))
def test_an_argument_has_an_effect_or_draws_a_warning(name, argument, behaviour_of, caplog):
    make = OptunaSearch if "Optuna" in name else eval(f"tune.{name}")
    log.warn_once.cache_clear()
    usual = behaviour_of(make(**ARGUMENTS[name]()[0]))
    assert "WAYPOST_SILENCE" not in caplog.text
    arguments, others = ARGUMENTS[name]()
    changed = behaviour_of(make(**arguments | {argument: others[argument]}))
    assert changed != usual or f"{argument}=" in caplog.text


class Overrides(search.BasicVariantGenerator):
    def suggest(self, trial_id):
        return {"x": 1}


@pytest.mark.parametrize(
    ("make", "space", "words"),
    [
        (lambda: OptunaSearch(points_to_evaluate=[{"x": 0}] * 3), LINE, "Raise num_samples"),
        (lambda: search.TPESearch(OTHER["space"]), LINE, "replaces 'x' of param_space"),
        (search.TPESearch, {"x": 1}, "nothing to choose"),
        (Overrides, LINE, "Subclass Searcher"),
        (lambda: tune.create_searcher("tpe", n_startup=3), LINE, "ignores n_startup="),
        (lambda: tune.create_searcher("random", seed=3), LINE, "random_state"),
        (
            lambda: OptunaSearch(sampler=optuna().samplers.RandomSampler(), seed=0),
            LINE,
            "Seed that",
        ),
        (lambda: OptunaSearch(points_to_evaluate=[{"x": 0}] * 2), LINE, None),
        (lambda: search.TPESearch({"x": tune.uniform(0, 1)}), {**LINE, "y": 1}, None),
        (lambda: tune.create_searcher("random", metric="loss", n_startup_trials=3), LINE, None),
    ],
)
def test_what_a_searcher_would_ignore_is_named(make, space, words, caplog):
    config = tune.TuneConfig(search_alg=make(), num_samples=2)
    tune.Tuner(lambda config: None, param_space=space, tune_config=config)
    assert words in caplog.text if words else "WAYPOST_SILENCE" not in caplog.text


@pytest.mark.parametrize("kind", [search.TPESearch, OptunaSearch])
def test_a_misspelt_key_of_a_point_is_named(kind, caplog):
    kind({"rate": tune.uniform(0, 1)}, "loss", "min", [{"rte": 0.5}]).suggest("t")
    assert "Did you mean 'rate'?" in caplog.text
