"""`check_resume`, and the warnings of state that a resume would lose."""

import random
import subprocess
import sys
import time

import numpy as np
import pytest

import waypost
from support.exact_resume import PauseAlways
from support.helpers import history, output_of
from waypost import tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def walk(config):
    position, rng, best = np.zeros(2), np.random.default_rng(config.get("seed", 0)), 0.0
    tune.track(position=position, **({"rng": rng} if config.get("whole") else {}))
    for _ in tune.steps(6):
        position += rng.normal(size=2)
        best = max(best, position[0])
        tune.report({"x": position[0], "seconds": time.time()})


def test_a_whole_trainable_passes_and_timings_are_left_out():
    report = tune.check_resume(walk, {"whole": True})
    assert report.ok, report
    assert "4 iterations and 3 resumes" in str(report)
    assert "two unbroken runs differ in it: 'seconds'" in str(report)
    assert "also resets 'best'" in str(report)


def test_lost_state_is_named_with_its_step_and_the_line_to_add():
    report = tune.check_resume(walk)
    assert not report.ok
    assert "first differs after step 2: 'position'" in str(report)
    assert "random generator 'rng' is not restored. Add: tune.track(rng=rng)" in str(report)


def test_nondeterminism_is_told_from_lost_state():
    report = str(tune.check_resume(walk, {"whole": True, "seed": None}))
    assert "not deterministic" in report and "lost" not in report


def test_a_trainable_that_never_saves_or_that_fails_does_not_pass():
    def never_saves(config):
        for step in range(9):
            tune.report({"step": step})

    assert "never saved" in str(tune.check_resume(never_saves))
    assert "fails even without a resume" in str(tune.check_resume(lambda config: 1 / 0))


def test_a_class_is_checked_by_its_attributes():
    class Forgetful(tune.Trainable):
        def setup(self, config):
            self.total = self.gain = 0

        def step(self):
            self.gain += 1
            self.total += self.gain
            return {"total": self.total}

        def save_checkpoint(self, directory):
            return {"total": self.total}

        def load_checkpoint(self, state):
            self.total = state["total"]

    assert "'self.gain' is not restored" in str(tune.check_resume(Forgetful))


@pytest.mark.slow
def test_a_clones_change_that_a_load_undoes_is_named():
    def train(config):
        saved = tune.get_checkpoint()
        state = saved.to_dict() if saved else {"x": 0.0, "lr": config["lr"]}
        for _ in tune.steps(9):
            state["x"] += state["lr"] + config["bias"]
            tune.report({"x": state["x"]}, checkpoint=tune.Checkpoint.from_dict(state))

    mutations = {"lr": tune.uniform(0.1, 1), "bias": [1, 2]}
    pbt = tune.schedulers.PopulationBasedTraining(hyperparam_mutations=mutations)
    report = tune.check_resume(train, scheduler=pbt)
    assert not report.ok
    assert "another 'lr' trains exactly" in str(report) and "bias" not in str(report)


@pytest.mark.slow
def test_the_command_checks_a_sweep(tmp_path):
    (tmp_path / "train.py").write_text(
        "from waypost import tune\n"
        "def train(config):\n"
        "    state, total = {}, 0\n"
        "    tune.track(state=state)\n"
        "    for _ in tune.steps(4):\n"
        "        total += config['n']\n"
        "        tune.report({'total': total})\n"
    )
    (tmp_path / "sweep.yaml").write_text(
        "trainable: train.py:train\nspace: {n: {grid_search: [1, 2]}}"
    )
    command = [sys.executable, "-m", "waypost", "check", "sweep.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert 'state = {"total": total}' in done.stdout


def test_an_untracked_generator_is_named_once_unless_silenced(fit, capsys, monkeypatch):
    fit(walk, num_samples=3, verbose=0)
    assert capsys.readouterr().err.count("Add rng=rng to track()") == 1
    monkeypatch.setenv("WAYPOST_SILENCE", "untracked:rng")
    fit(walk, name="silenced", verbose=0)
    assert capsys.readouterr().err == ""


def test_generators_that_carry_nothing_over_draw_no_warning(fit, capsys):
    def train(config):
        for_set_up, state = random.Random(0), {"x": 0}
        state["x"] = for_set_up.random()
        tune.track(state=state)
        for step in tune.steps(6):
            of_this_step = np.random.default_rng(step)
            state["x"] += of_this_step.random() + random.random()
            tune.report(state)

    fit(train, verbose=0)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("has_counter", [False, True])
def test_a_range_loop_is_named_unless_it_goes_on_from_a_tracked_counter(fit, capsys, has_counter):
    def train(config):
        state = {"x": 0.0, "next": 0}
        tune.track(state=state)
        for epoch in range(state["next"], 5):
            state["x"] += 0.5
            state["next"] += has_counter
            tune.report({"epoch": epoch})

    fit(train, verbose=0)
    assert ("loop over 'epoch' would start over" in capsys.readouterr().err) != has_counter


@pytest.mark.parametrize("keeps_score", [False, True])
def test_a_baseline_is_in_the_history_once_wherever_the_loop_is(fit, keeps_score):
    def train(config):
        state = {"best": None}
        tune.track(state=state)
        state["best"] = 0.5 if keeps_score else state["best"]
        tune.report({"step": -1})
        for step in getattr(tune, config["loop"])(2):
            tune.report({"step": step})

    (result,) = fit(train, {"loop": "steps"}, scheduler=PauseAlways())
    assert result.metrics_dataframe["step"].tolist() == [-1, 0, 1]


@pytest.mark.parametrize("is_shared", [False, True])
def test_what_cannot_come_back_in_place_is_refused_if_other_code_holds_it(fit, capsys, is_shared):
    def train(config):
        state = {"ids": map(int, range(9))}
        held = state["ids"] if is_shared else None
        tune.track(state=state)
        for _ in tune.steps(2):
            tune.report({"id": next(held or state["ids"])})

    (result,) = fit(train, scheduler=PauseAlways())
    assert ("'state/ids' cannot be restored in place" in str(result.error)) == is_shared
    assert ("Otherwise a resume will fail" in capsys.readouterr().err) == is_shared
    assert result.metrics["id"] == (0 if is_shared else 1)


def test_containers_are_one_again_only_if_they_were_when_saved(fit):
    def train(config):
        first, second = [0], [0]
        state = {"a": first, "same": first, "b": second, "copied": second}
        tune.track(state=state)
        for step in tune.steps(2):
            if step == 0:
                state["copied"] = list(second)
            tune.report({"one": [state["same"] is state["a"], state["copied"] is state["b"]]})

    assert fit(train, scheduler=PauseAlways())[0].metrics["one"] == [True, False]


@pytest.mark.slow(seconds=4)
def test_gradients_that_an_optimizer_has_used_are_not_saved(fit):
    def train(config):
        import torch

        model = torch.nn.Linear(300, 300)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        tune.track(model=model)
        for _ in tune.steps(1):
            model(torch.ones(300)).sum().backward()
            if config["steps"]:
                optimizer.step()
            tune.report({})

    results = fit(train, {"steps": tune.grid_search([True, False])})
    assert [round(len(each.checkpoint.to_bytes()) / 400_000) for each in results] == [1, 2]


@pytest.mark.parametrize("differs", [True, False])
def test_only_state_that_differs_is_refused_at_another_size(fit, tmp_path, differs):
    def train(config):
        context, state = tune.get_context(), {"total": 0}
        tune.track(state=state)
        for _ in tune.steps(2):
            state["total"] += 1 + differs * context.get_world_rank()
            tune.report(state)

    (first,) = fit(tune.with_workers(train, 2), resume=True)
    waypost.open_experiment(tmp_path / "run").extend(first, iterations=3)
    (result,) = fit(tune.with_workers(train, 1), resume=True)
    if differs:
        assert "'state/total' differed between the 2 ranks" in str(result.error)
    else:
        assert result.metrics["total"] == 3


@pytest.mark.parametrize("change", ["assigned", "in place", "viewed"])
def test_a_tracked_variable_that_gets_another_object_is_named(fit, capsys, change):
    def train(config):
        hidden = np.ones(2)
        tune.track(hidden=hidden)
        for step in tune.steps(8):
            if step == 6 and change == "assigned":
                hidden = hidden * 2
            elif change == "viewed":
                hidden = hidden[:]
            hidden += 1
            tune.report({"sum": hidden.sum()})

    fit(train, verbose=0)
    assert ("'hidden' was assigned another" in capsys.readouterr().err) == (change == "assigned")


def test_the_check_blames_a_replaced_variable_and_not_scratch_space():
    def train(config):
        observation, rollout = np.ones(2), np.zeros(2)
        tune.track(observation=observation)
        for _ in tune.steps(4):
            rollout[:] = observation = observation * 2
            tune.report({"sum": rollout.sum()})

    report = tune.check_resume(train)
    assert "'observation' was assigned another" in report.text and "rollout" not in report.text


def test_the_check_names_the_attribute_of_a_trainer():
    class Trainer:
        def __init__(self):
            self.rng, self.history = random.Random(0), []

        def fit(self):
            tune.track(rng=self.rng)
            for _ in tune.steps(4):
                self.history.append(self.rng.random())
                tune.report({"best": min(self.history), "count": len(self.history)})

    assert (
        "tune.track(self_history=self.history)" in tune.check_resume(lambda _: Trainer().fit()).text
    )


@pytest.mark.slow
def test_the_check_names_a_variable_of_another_module(script, tmp_path):
    (tmp_path / "settings.py").write_text("import argparse\nflags = argparse.Namespace(step=0)")
    start = script("""
        import settings

        def train(config):
            tune.track(state={})
            for _ in tune.steps(4):
                settings.flags.step += 1
                tune.report({"step": settings.flags.step})

        print(tune.check_resume(train))
    """)
    assert "tune.track(settings_flags=settings.flags)" in output_of(start())


@pytest.mark.slow(seconds=4)
def test_persistent_workers_are_named_and_a_wrapped_model_is_not(fit, capsys):
    def train(config):
        import torch

        loader = torch.utils.data.DataLoader(range(2), num_workers=1, persistent_workers=True)
        model = torch.nn.Linear(1, 1)
        tune.track(model=model)
        model = torch.nn.DataParallel(model)
        for _ in tune.steps(2):
            tune.report({"batches": len(list(loader))})

    fit(train, verbose=0)
    said = " ".join(capsys.readouterr().err.split())
    assert "The loader 'loader' has persistent_workers" in said and "'model'" not in said


@pytest.mark.slow(seconds=4)
def test_a_flag_is_not_restored_without_the_cache_that_it_stands_for(fit):
    def train(config):
        import torch

        model = torch.nn.Identity()
        model.is_ready = False
        tune.track(model=model)
        for _ in tune.steps(2):
            if not model.is_ready:
                model.is_ready, model.kernel = True, lambda: 1
            tune.report({"value": model.kernel()})

    assert history(fit(train, scheduler=PauseAlways())[0], "value") == [1, 1]
