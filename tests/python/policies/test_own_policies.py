import json
import random

import pytest

import waypost
from support.helpers import history, output_of, wait_for
from waypost import tune
from waypost._util.errors import UsageError
from waypost.tune.schedulers import ASHAScheduler, FIFOScheduler
from waypost.tune.search import ConcurrencyLimiter, Searcher
from waypost.tune.search.optuna import OptunaSearch

pytestmark = pytest.mark.usefixtures("pickled_by_value")

BEST = {"metric": "loss", "mode": "min"}

SEARCH = """
    import json, random, sys, time
    from waypost.tune import schedulers, search, stopper
    if sys.argv[1] == "optuna":
        from waypost.tune.search.optuna import OptunaSearch
    def train(config):
        tune.track(state={})
        for step in tune.steps(6):
            time.sleep(0.004)
            tune.report({"loss": (config["x"] - 0.3) ** 2 + 1 / (step + 1)})

    class Climbs(search.Searcher):
        def __init__(self):
            super().__init__()
            self.random, self.best = random.Random(0), (9, 0.9)

        def set_search_properties(self, metric, mode, config, **spec):
            return True

        def suggest(self, trial_id):
            return {"x": self.best[1] + self.random.gauss(0, 0.2)}

        def on_trial_complete(self, trial_id, result=None, error=False):
            self.best = min(self.best, (result["loss"], result["config/x"]))

    class Gambles(schedulers.FIFOScheduler):
        def __init__(self):
            super().__init__()
            self.random = random.Random(0)

        def on_trial_result(self, controller, trial, result):
            return self.random.choice([self.CONTINUE] * 4 + [self.PAUSE, self.STOP])

    asha = schedulers.ASHAScheduler(max_t=6, reduction_factor=2)
    options = {
        "searcher": lambda: {"search_alg": Climbs(), "scheduler": asha},
        "scheduler": lambda: {"scheduler": Gambles()},
        "stopper": lambda: {"stop": stopper.TrialPlateauStopper("loss", std=0.1, num_results=3)},
        "optuna": lambda: {"search_alg": OptunaSearch(), "scheduler": asha},
        "tpe": lambda: {"search_alg": search.TPESearch(), "scheduler": asha},
    }[sys.argv[1]]()
    analysis = tune.run(
        train, config={"x": tune.uniform(0, 1)}, metric="loss", mode="min", num_samples=24, seed=0,
        max_concurrent_trials=1, name=sys.argv[2], storage_path=".", resume=True, verbose=0,
        **options,
    )
    columns = ["training_iteration", "config/x", "loss"]
    frames = analysis.trial_dataframes.values()
    print(json.dumps([frame[columns].values.tolist() for frame in frames]))
"""


@pytest.mark.slow(seconds=4)
@pytest.mark.parametrize("kind", ["searcher", "scheduler", "stopper", "optuna", "tpe"])
def test_a_killed_search_equals_the_unbroken_one(kind, script, tmp_path):
    def reports(name):
        journal = (tmp_path / name).glob("journal/*.jsonl")
        return sum(path.read_bytes().count(b'"reported"') for path in journal)

    start = script(SEARCH)
    unbroken = output_of(start(kind, "unbroken"))
    for goal in sorted(random.Random(kind).sample(range(1, reports("unbroken") * 3 // 4), 4)):
        driver, goal = start(kind, "killed"), max(goal, reports("killed") + 1)
        # On a busy machine the search can end before its last kills.
        wait_for(lambda goal=goal, ended=driver.poll: reports("killed") >= goal or ended() == 0)
        driver.kill()
        driver.wait()
    killed = output_of(start(kind, "killed"))
    assert "recorded" not in killed
    assert json.loads(killed.splitlines()[-1]) == json.loads(unbroken.splitlines()[-1])


class Constant(Searcher):
    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def suggest(self, trial_id):
        return self.answer


def counts_to_four(config):
    tune.track(state={})
    for step in tune.steps(4):
        tune.report({"loss": config.get("x", 0) - step})


def test_recorded_answers_win_and_a_mismatch_warns(fit, capsys):
    fit(counts_to_four, search_alg=Constant({"x": 1}), num_samples=2, resume=True)
    results = fit(counts_to_four, search_alg=Constant({"x": 2}), num_samples=3, resume=True)
    assert [result.config["x"] for result in results] == [1, 1, 2]
    assert capsys.readouterr().err.count("suggested another config") == 1


def test_a_scheduler_chooses_the_order_and_stops_paused_trials(fit):
    order = []

    class Duel(FIFOScheduler):
        def on_trial_result(self, controller, trial, result):
            order.append(trial.config["x"])
            if result["training_iteration"] == 2:
                for other in controller.get_live_trials() - {trial}:
                    controller.stop_trial(other)
            return self.PAUSE if result["training_iteration"] == 1 else self.CONTINUE

        def choose_trial_to_run(self, controller):
            waiting = [each for each in controller.get_trials() if not each.is_finished()]
            return max(waiting, key=lambda each: (each.status == "PENDING", each.config["x"]))

    space = {"x": tune.grid_search([2, 3, 1])}
    results = fit(counts_to_four, space, scheduler=Duel(), max_concurrent_trials=1)
    assert order == [3, 2, 1, 3, 3, 3]
    assert [len(history(result, "loss")) for result in results] == [1, 4, 1]
    assert results.num_terminated == 3


def test_a_subclass_of_a_built_in_scheduler_can_overrule_it(fit):
    class Lenient(ASHAScheduler):
        def on_trial_result(self, controller, trial, result):
            decision = super().on_trial_result(controller, trial, result)
            return self.CONTINUE if trial.config["x"] == 3 else decision

    space = {"x": tune.grid_search([1, 2, 3])}
    results = fit(counts_to_four, space, scheduler=Lenient(), max_concurrent_trials=1, **BEST)
    assert [result.metrics["training_iteration"] for result in results] == [4, 1, 4]


def test_a_batch_is_told_together(fit, tmp_path):
    calls = []

    def train(config):
        # A batch whose trials have all ended is over, even if it is not full.
        wait_for(lambda: len(list(tmp_path.glob("suggested*"))) % 3 == 0)
        counts_to_four(config)

    class Noting(Searcher):
        def suggest(self, trial_id):
            calls.append("s")
            (tmp_path / f"suggested {trial_id}").touch()
            return {}

        def on_trial_complete(self, trial_id, result=None, error=False):
            calls.append("c")

    waypost.init(num_cpus=3)
    fit(train, search_alg=ConcurrencyLimiter(Noting(), 3, batch=True), num_samples=6)
    assert "".join(calls) == "ssscccsssccc"


def test_optuna_takes_a_function_and_several_objectives(fit):
    def space(trial):
        kind = trial.suggest_categorical("kind", ["a", "b"])
        trial.suggest_float(kind, 0, 1)
        return {"fixed": 5}

    def train(config):
        return {"cost": config[config["kind"]], "gain": config["fixed"]}

    searcher = OptunaSearch(space, metric=["cost", "gain"], mode=["min", "max"], seed=0)
    results = fit(train, search_alg=searcher, num_samples=6)
    told = sorted(each.values for each in searcher._ot_study.trials)
    assert told == sorted([result.metrics["cost"], 5] for result in results)


@pytest.mark.slow
def test_optuna_s_own_storage_gets_each_trial_once_over_a_resume(fit, tmp_path):
    import optuna

    storage = f"sqlite:///{tmp_path}/study.db"
    space = {"x": tune.uniform(0, 1), "nested": {"kind": tune.choice([int, [1, 2]])}}
    for samples in (3, 5):
        searcher = OptunaSearch(storage=optuna.storages.RDBStorage(storage), study_name="mine")
        options = {"search_alg": searcher, "num_samples": samples, "resume": True}
        results = fit(counts_to_four, space, **options, **BEST)
    study = optuna.load_study(study_name="mine", storage=storage)
    assert [each.params["x"] for each in study.trials] == [each.config["x"] for each in results]
    assert all(each.config["nested"]["kind"] in (int, [1, 2]) for each in results)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"search_alg": Constant(3)}, "suggest returned 3"),
        ({"search_alg": Constant({}), "space": {"x": tune.uniform(0, 1)}}, "did not take"),
        ({"search_alg": OptunaSearch(), "space": {"x": tune.grid_search([1])}}, "Use tune.choice"),
        ({"search_alg": "nevergrad"}, "TPESearch|tpe"),
        (
            {"scheduler": type("Mute", (FIFOScheduler,), {"on_trial_result": lambda *_: None})()},
            "on_trial_result returned None",
        ),
        ({"trial_dirname_creator": lambda trial: "../outside"}, "without '/'"),
    ],
)
def test_a_bad_answer_names_the_cause(options, cause, fit):
    with pytest.raises(UsageError, match=cause):
        fit(counts_to_four, **options, **BEST)


@pytest.mark.slow
def test_reused_policies_take_the_new_space_and_forget_the_old_trials(fit):
    searcher = ConcurrencyLimiter(OptunaSearch(), 1)
    options = {"search_alg": searcher, "stop": [tune.stopper.MaximumIterationStopper(3)], "seed": 0}
    for low in (0, 5):
        space = {"x": tune.uniform(low, low + 1), "low": low}
        (result,) = fit(counts_to_four, space, **options, **BEST)
        assert (int(result.config["x"]), result.config["low"]) == (low, low)
        assert result.metrics["training_iteration"] == 3
        searcher.live_trials.add("cut short")


def test_a_searcher_s_objective_is_checked(fit):
    space = {"x": tune.uniform(0, 1)}
    results = fit(counts_to_four, space, search_alg=OptunaSearch(metric="los", mode="min"))
    assert "Did you mean 'loss'" in str(results[0].error)
    with pytest.raises(UsageError, match="Give only one"):
        fit(counts_to_four, space, search_alg=OptunaSearch(metric="loss", mode="max"), **BEST)


def test_optuna_s_grid_ends_the_search_and_numpy_choices_are_numbers(fit):
    import numpy as np
    import optuna

    space = {"x": tune.choice(2 ** np.arange(3))}
    for _ in range(2):
        searcher = OptunaSearch(sampler=optuna.samplers.GridSampler({"x": [1, 2, 4]}, seed=0))
        options = {"search_alg": searcher, "num_samples": 9, "max_concurrent_trials": 1}
        results = fit(counts_to_four, space, resume=True, **options, **BEST)
        assert sorted(result.config["x"] for result in results) == [1, 2, 4]
    given = OptunaSearch(points_to_evaluate=[{"x": 4}])
    assert fit(counts_to_four, space, search_alg=given, **BEST)[0].config == {"x": 4}
