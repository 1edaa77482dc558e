import os
import random
import types
from pathlib import Path

import numpy as np
import pytest

from support.exact_resume import PauseAlways
from support.helpers import history
from waypost import Checkpoint, UsageError, tune

RETRY = tune.FailureConfig(max_failures=1)


def every(steps, **options):
    return tune.CheckpointConfig(checkpoint_frequency=steps, **options)


def broken_and_whole(fit, train, **options):
    return [
        fit(train, {"crash": crash}, name=str(crash), seed=0, failure_config=RETRY, **options)[0]
        for crash in (True, False)
    ]


def test_a_retry_continues_at_the_checkpoint_and_doubles_no_iteration(fit, first_time):
    def train(config):
        state = {"visited": []}
        tune.track(state=state)
        for step in tune.steps(10):
            state["visited"].append(step)
            tune.report({"step": step})
            if step == 7 and first_time():
                raise RuntimeError("crash")

    result = fit(train, checkpoint_config=every(5), failure_config=RETRY)[0]
    assert result.error is None
    assert history(result, "training_iteration") == list(range(1, 11))
    assert history(result, "iterations_since_restore") == [1, 2, 3, 4, 5] * 2
    assert result.checkpoint.to_dict() == {"state": {"visited": list(range(10))}}


def test_a_resumed_trial_draws_the_same_random_numbers(fit, first_time):
    def train(config):
        own, legacy, modern = random.Random(1), np.random.RandomState(2), np.random.default_rng(3)
        tune.track(own=own, generators=[legacy, {"modern": modern}])
        split = random.random()  # Set-up after `track` has to repeat too.
        for step in tune.steps(6):
            if config["crash"] and step == 4 and first_time():
                raise RuntimeError("crash")
            draws = [g.random() for g in (random, np.random, own, legacy, modern)]
            tune.report({"draws": [split, *draws]})

    broken, whole = broken_and_whole(fit, train, checkpoint_config=every(3))
    assert broken.metrics["iterations_since_restore"] == 3
    assert history(broken, "draws") == history(whole, "draws")


@pytest.mark.slow(seconds=6)
def test_real_torch_training_resumes_to_the_same_weights(fit, first_time):
    def train(config):
        import torch

        model = torch.nn.Sequential(
            torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
        )
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
        noise = torch.Generator().manual_seed(1)
        tune.track(model=model, optimizer=optimizer, schedule=schedule, noise=noise)
        for step in tune.steps(6):
            optimizer.zero_grad()
            model(torch.randn(8, 4, generator=noise)).square().mean().backward()
            optimizer.step()
            tune.report({"threads": torch.get_num_threads()})
            schedule.step()
            if config["crash"] and step == 3 and first_time():
                raise RuntimeError("crash")

    broken, whole = broken_and_whole(fit, train, checkpoint_config=every(2))
    assert (broken.metrics["iterations_since_restore"], whole.metrics["threads"]) == (4, 1)
    weights = [result.checkpoint.to_dict()["model"] for result in (broken, whole)]
    assert all(weights[0][name].equal(weights[1][name]) for name in weights[1])


def test_it_keeps_its_best_and_latest_and_covers_code_after_the_report(fit):
    def train(config):
        state = {}
        tune.track(state=state)
        for step in tune.steps(4):
            tune.report({"score": 100})
            tune.report({"score": [0.5, 0.9, 0.6, 0.1][step]})
            state["after"] = step

    result = fit(train, metric="score", mode="max")[0]
    [(best, metrics)] = result.best_checkpoints
    assert (best.to_dict()["state"], metrics["score"]) == ({"after": 1}, 0.9)
    assert result.checkpoint.to_dict()["state"] == {"after": 3}
    assert len(list(Path(result.path).glob("checkpoint_*"))) == 2


def test_a_stop_takes_effect_where_the_loop_advances(fit):
    def train(config):
        state = {}
        tune.track(state=state)
        try:
            for step in tune.steps():
                tune.report({})
                state["after"] = step
        finally:
            tune.report({})
            Path("cleaned").touch()

    result = fit(train, stop={"training_iteration": 3})[0]
    assert result.checkpoint.to_dict()["state"] == {"after": 2}
    assert Path(result.path, "cleaned").exists()


def test_it_saves_after_a_break_and_without_any_report(fit):
    def train(config):
        state = {}
        tune.track(state=state)
        for state["step"] in tune.steps():
            if state["step"] == 4:
                break

    assert fit(train, checkpoint_config=every(100))[0].checkpoint.to_dict() == {
        "state": {"step": 4}
    }


def test_without_steps_each_report_is_a_save_point(fit, first_time):
    def train(config):
        state = {"next": 0}
        tune.track(state=state)
        while state["next"] < 5:
            state["next"] += 1
            tune.report({"n": state["next"]})
            if state["next"] == 3 and first_time():
                raise RuntimeError("crash")

    result = fit(train, checkpoint_config=every(2), failure_config=RETRY)[0]
    assert history(result, "n") == [1, 2, 3, 4, 5]
    assert result.metrics["iterations_since_restore"] == 3
    assert result.checkpoint.to_dict() == {"state": {"next": 5}}


@pytest.mark.slow
@pytest.mark.parametrize("crash_at", [0, 2, "after"])
def test_reports_before_and_after_the_loop_appear_once(fit, first_time, crash_at):
    def train(config):
        def report(place):
            tune.report({"place": str(place)})
            if place == crash_at and first_time():
                raise RuntimeError("crash")

        tune.track()
        report("before")
        for step in tune.steps(3):
            report(step)
        report("after")

    result = fit(train, checkpoint_config=every(1), failure_config=RETRY)[0]
    assert history(result, "place") == ["before", "0", "1", "2", "after"]


def test_steps_keeps_its_place_in_the_trials_own_checkpoints(fit, first_time):
    def train(config):
        checkpoint = tune.get_checkpoint()
        total = checkpoint.to_dict()["total"] if checkpoint else 0
        for step in tune.steps(5):
            total += step
            tune.report({"total": total}, checkpoint=Checkpoint.from_dict({"total": total}))
            if step == 2 and first_time():
                raise RuntimeError("crash")

    assert history(fit(train, failure_config=RETRY)[0], "total") == [0, 1, 3, 6, 10]


def test_arrays_are_restored_in_place_even_if_they_began_as_one(fit, first_time):
    def train(config):
        weights = np.zeros(2)
        state = {"weights": weights, "best": weights, "stale": 1}
        tune.track(state=state)
        for step in tune.steps(2):
            if step == 1 and first_time():
                raise RuntimeError("crash")
            tune.report({"weights": weights[0], "best": state["best"][0], "keys": len(state)})
            weights += 1
            state["best"] = np.full(2, 7.0)
            state.pop("stale", None)

    metrics = fit(train, checkpoint_config=every(1), failure_config=RETRY)[0].metrics
    assert (metrics["weights"], metrics["best"], metrics["keys"]) == (1, 7, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: (tune.steps(1), tune.steps(1)), "one tune.steps loop"),
        (lambda: (tune.steps(1), tune.track(a={})), "before tune.steps"),
        (lambda: tune.track(epoch=3), "Keep it in a dict"),
        (lambda: (tune.track(a={}), tune.track(a={})), "tracked already"),
        (lambda: (tune.track(), tune.report({}, checkpoint=Checkpoint("."))), "uses tune.track"),
        (lambda: tune.report({}), "Call tune.track"),
    ],
)
def test_misuse_is_explained(fit, misuse, cause):
    error = fit(lambda config: misuse() and None, checkpoint_config=every(1))[0].error
    assert isinstance(error, UsageError)
    assert cause in str(error)


def test_a_trainable_also_runs_outside_a_search():
    tune.track(state={})
    assert list(tune.steps(2)) == [0, 1]
    assert tune.get_checkpoint() is None
    with pytest.warns(UserWarning, match="outside a trial"):
        tune.report({"score": 1})


@pytest.mark.slow
def test_a_report_before_the_loop_appears_once_after_a_crash_in_set_up(fit, first_time):
    def train(config):
        tune.track()
        tune.report({"score": -1})
        assert not first_time()
        for step in tune.steps(2):
            tune.report({"score": step})

    result = fit(train, metric="score", mode="max", failure_config=RETRY)[0]
    assert history(result, "score") == [-1, 0, 1]


def test_a_trials_own_checkpoint_after_the_loop_doubles_nothing(fit, first_time):
    def train(config):
        for step in tune.steps(2):
            tune.report({"n": step})
        tune.report({"n": 9}, checkpoint=Checkpoint.from_dict({"final": True}))
        assert not first_time()

    assert history(fit(train, failure_config=RETRY)[0], "n") == [0, 1, 9]


@pytest.mark.slow
def test_objects_inside_tuples_are_restored(fit, first_time):
    def train(config):
        generator, weights = random.Random(1), np.zeros(1)
        state = {"pair": (generator, weights), "counts": (0, 0)}
        tune.track(state=state)
        for step in tune.steps(2):
            assert step == 0 or not first_time()
            weights += 1
            state["counts"] = (state["counts"][0] + 1, 0)
            tune.report({"draw": generator.random(), "sum": weights[0] + state["counts"][0]})

    result = fit(train, checkpoint_config=every(1), failure_config=RETRY)[0]
    reference = random.Random(1)
    assert history(result, "draw") == [reference.random(), reference.random()]
    assert history(result, "sum") == [2, 4]


def test_changes_after_the_last_report_are_saved_without_its_score(fit):
    def train(config):
        state = {}
        tune.track(state=state)
        for state["at"] in range(3):
            tune.report({"score": state["at"]})
        state["at"] = "after"

    result = fit(train, metric="score", mode="max")[0]
    assert result.best_checkpoints[-1][0].to_dict()["state"] == {"at": 2}
    assert result.checkpoint.to_dict()["state"] == {"at": "after"}


@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.parametrize("max_t", [2, 3])
def test_the_code_after_the_loop_runs_if_a_scheduler_ends_the_trial_at_its_last_step(
    fit, capsys, is_tracked, max_t
):
    def train(config):
        if is_tracked:
            tune.track(state={})
        for step in tune.steps(3):
            tune.report({"score": step})
        tune.report({"test": 1})
        open("model", "w").close()

    scheduler = tune.schedulers.ASHAScheduler(max_t=max_t)
    (result,) = fit(train, scheduler=scheduler, metric="score", mode="max")
    assert (result.error, result.metrics["training_iteration"]) == (None, max_t)
    assert os.path.exists(f"{result.path}/model") == (max_t == 3)
    assert ("after the last step is not recorded" in capsys.readouterr().err) == (max_t == 3)


def test_a_state_dict_that_holds_objects_is_never_given_its_own_containers(fit):
    class Memory:
        def __init__(self):
            self.items = []

        def state_dict(self):
            return {"items": self.items}

        def load_state_dict(self, state):
            self.items.clear()
            self.items.extend(state["items"])

    def train(config):
        memory = Memory()
        tune.track(memory=memory)
        for step in tune.steps(3):
            memory.items.append(types.SimpleNamespace(step=step))
            tune.report({"steps": [each.step for each in memory.items]})

    assert fit(train, scheduler=PauseAlways())[0].metrics["steps"] == [0, 1, 2]


def test_a_model_that_grows_is_built_from_its_tracked_stage(fit):
    def train(config):
        stage = {"layers": 1}
        tune.track(stage=stage)
        layers = [np.zeros(2) for _ in range(stage["layers"])]
        tune.track(layers=layers)
        for _ in tune.steps(3):
            layers.append(layers[-1] + 1)
            stage["layers"] += 1
            tune.report({"sum": np.sum(layers)})

    assert fit(train, scheduler=PauseAlways())[0].metrics["sum"] == 12


def test_ranks_that_are_ended_at_their_last_step_may_still_return_metrics(fit):
    def train(config):
        tune.track(state={})
        for step in tune.steps(2):
            tune.report({"step": step})
        return {"step": 9}

    (result,) = fit(tune.with_workers(train, 2), stop={"training_iteration": 2})
    assert (result.error, result.metrics["step"]) == (None, 1)
