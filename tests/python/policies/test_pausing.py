import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import waypost
from support.helpers import history, journal_lines, of, output_of, stored, wait_for
from waypost import UsageError, tune
from waypost.tune import schedulers
from waypost.tune.schedulers.pb2 import PB2

pytestmark = pytest.mark.usefixtures("pickled_by_value")

BY_ITERATION = {"time_attr": "training_iteration"}
SEARCH = {"metric": "total", "mode": "max", "seed": 0}
# With several slots, a weak trial that starts late may find no donor left.
FOUR_IN_TURN = {**SEARCH, "num_samples": 4, "max_concurrent_trials": 1}


def pbt(interval=2, **options):
    options = {"hyperparam_mutations": {"rate": tune.uniform(0, 1)}, **options}
    return schedulers.PopulationBasedTraining(
        perturbation_interval=interval, **BY_ITERATION, **options
    )


def adds_up(config):
    state = {"total": 0.0}
    tune.track(state=state)
    for _ in tune.steps(config.get("steps", 9)):
        state["total"] += config["rate"]
        tune.report({"total": state["total"], "changed": tune.get_context().config_changed})


def adds_up_by_hand(config):
    checkpoint = tune.get_checkpoint()
    state = checkpoint.to_dict() if checkpoint else {"step": 0, "total": 0.0}
    while state["step"] < 9:
        state = {"step": state["step"] + 1, "total": state["total"] + config["rate"]}
        saves = state["step"] % config.get("every", 1) == 0 and state["step"] != config.get("skip")
        tune.report({"total": state["total"]}, checkpoint=of(**state) if saves else None)


def total_along(trial):
    """What one unbroken training with the configs of the trial's lineage would reach."""
    ends = [stretch["iteration"] for stretch in trial.lineage[1:]] + [trial.iteration]
    stretches = zip(trial.lineage, ends, strict=True)
    return sum(each["config"]["rate"] * (end - each["iteration"]) for each, end in stretches)


def trials_of(results):
    return waypost.open_experiment(results.experiment_path).trials


@pytest.mark.slow
@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("trainable", [adds_up, adds_up_by_hand])
@pytest.mark.parametrize(
    "scheduler",
    [
        pbt(1),
        pbt(synch=True),
        PB2(perturbation_interval=2, hyperparam_bounds={"rate": [0, 1]}, **BY_ITERATION),
    ],
    ids=["pbt", "synch", "pb2"],
)
def test_a_population_that_keeps_one_checkpoint_loses_none(
    fit, capsys, scheduler, trainable, reuse
):
    # The rank for retention falls as a trial trains, so it keeps what no clone wants.
    keep = tune.CheckpointConfig(1, "total", "min")
    results = fit(
        trainable,
        {"skip": 9},  # A clone of the last step would end short of it.
        scheduler=scheduler,
        num_samples=8,
        checkpoint_config=keep,
        reuse_actors=reuse,
        **SEARCH,
    )
    trials = trials_of(results)
    assert results.num_terminated == 8
    assert "resumes from" not in capsys.readouterr().err
    assert any(len(trial.lineage) > 1 for trial in trials)
    for trial, result in zip(trials, results, strict=True):
        assert (trial.iteration, result.config) == (9, trial.lineage[-1]["config"])
        assert result.metrics["total"] == pytest.approx(total_along(trial))
        assert len(stored(result.path)) <= 2


@pytest.mark.slow
def test_a_population_killed_after_its_second_clone_goes_on_to_the_same_clones(script, tmp_path):
    start = script("""
        import os, pathlib, random, sys, time
        driver, name, dies = os.getpid(), sys.argv[1], sys.argv[2] == "dies"
        journal = pathlib.Path(name, "journal", "000001-000000.jsonl").absolute()
        def train(config):
            tune.track()
            if dies and journal.read_text().count('"cloned"') >= 2:
                os.kill(driver, signal.SIGKILL)
                time.sleep(1000)
            for _ in tune.steps(10):
                tune.report({"total": config["rate"] / 10 + random.random()})
        pbt = tune.schedulers.PopulationBasedTraining(
            "training_iteration", "total", "max", 2, quantile_fraction=0.5,
            hyperparam_mutations={"rate": tune.uniform(0, 1)},
        )
        tune.run(train, scheduler=pbt, num_samples=4, seed=0, max_concurrent_trials=1,
                 name=name, storage_path=".", resume=True)
    """)

    def clones(name):
        facts = [json.loads(line) for line in journal_lines(tmp_path / name) if b'"cloned"' in line]
        return [(fact["trial"], fact["donor"], fact["config"]) for fact in facts]

    output_of(start("unbroken", "lives"))
    output_of(start("killed", "dies"), -signal.SIGKILL)
    assert len(clones("killed")) == 2 < len(clones("unbroken"))
    output_of(start("killed", "lives"))
    assert clones("killed") == clones("unbroken")


def test_the_best_checkpoint_comes_with_the_score_step_and_config_of_its_own_report(fit, tmp_path):
    def train(config):
        tune.track(state=(state := {}))
        for step in tune.steps(3):
            state.update(step=step + 1, rate=config["rate"])
            tune.report({"total": [0.5, 0.9, 0.6][step]})

    changes = [["a", "a", step, step, {"rate": step}, {"rate": step + 1}] for step in (1, 2)]
    (tmp_path / "policy").write_text("".join(f"{json.dumps(each)}\n" for each in changes))
    replay = schedulers.PopulationBasedTrainingReplay(tmp_path / "policy")
    (result,) = fit(train, scheduler=replay, **SEARCH)
    best, metrics = result.best_checkpoints[-1]
    assert (metrics["total"], metrics["training_iteration"]) == (0.9, 2)
    assert (metrics["config"], result.config) == ({"rate": 2}, {"rate": 3})
    assert best.to_dict() == {"state": {"step": 2, "rate": 2}}
    assert result.get_best_checkpoint("total", "max") == best


def test_a_clone_continues_its_donors_count_and_each_row_has_its_own_config(fit):
    space = {"rate": tune.grid_search([1.0, 0.0]), "steps": 4}
    scheduler = pbt(resample_probability=0, perturbation_factors=(0.5, 0.5))
    clone = fit(adds_up, space, scheduler=scheduler, max_concurrent_trials=1, **SEARCH)[1]
    assert history(clone, "training_iteration") == [1, 2, 3, 4]
    assert history(clone, "config/rate") == [0, 0, 0.5, 0.5]
    assert history(clone, "total") == [0, 0, 2.5, 3]
    assert history(clone, "changed") == [False, False, True, True]


def test_a_clone_of_its_donors_last_step_ends_with_its_own_result(fit, tmp_path):
    def train(config):
        is_clone = tune.get_checkpoint() is not None
        if config["rate"] == 1 and not is_clone:
            wait_for((tmp_path / "trained").exists)
        adds_up_by_hand(config)
        (tmp_path / ("cloned" if is_clone else "trained")).touch()
        wait_for((tmp_path / "cloned").exists)

    clone, donor = fit(train, {"rate": tune.grid_search([1, 2])}, scheduler=pbt(1), **SEARCH)
    assert history(donor, "total")[-1] == 18
    assert (clone.error, clone.config, history(clone, "total")) == (None, {"rate": 1}, [1])
    assert clone.checkpoint.to_dict() == {"step": 1, "total": 1}


def test_only_saved_states_are_donors(fit):
    results = fit(adds_up_by_hand, {"every": 4}, scheduler=pbt(1), **FOUR_IN_TURN)
    starts = {each["iteration"] for trial in trials_of(results) for each in trial.lineage[1:]}
    assert starts and starts <= {4, 8}


def test_a_population_that_never_saves_ends_at_the_first_trial(fit):
    def train(config):
        for step in range(5):
            tune.report({"total": step})

    results = fit(train, scheduler=pbt(), num_samples=50, max_concurrent_trials=1, **SEARCH)
    assert len(results) == 1
    assert "never saved its state. Call tune.track" in str(results[0].error)


@pytest.mark.slow
def test_functions_explore_and_come_back_on_a_restore(fit):
    def explore(config):
        return {**config, "rate": min(config["rate"], 0.5), "kind": config["kind"]}

    mutations = {"rate": lambda: np.random.uniform(2, 3), "net": {"size": [1, 2]}}
    scheduler = pbt(
        hyperparam_mutations=mutations, custom_explore_fn=explore, resample_probability=1
    )
    results = fit(adds_up, {"kind": int}, scheduler=scheduler, **FOUR_IN_TURN)
    lineages = [trial.lineage for trial in trials_of(results)]
    assert all(2 <= lineage[0]["config"]["rate"] < 3 for lineage in lineages)
    assert {each["config"]["rate"] for lineage in lineages for each in lineage[1:]} == {0.5}
    assert {result.config["kind"] for result in results} == {int}
    again = {"path": results.experiment_path, "trainable": adds_up, "param_space": {"kind": int}}
    assert tune.Tuner.restore(**again).fit().num_terminated == 4
    (Path(results.experiment_path) / "user_code.pkl").unlink()
    with pytest.raises(UsageError, match="scheduler could not be stored"):
        tune.Tuner.restore(**again).fit()
    assert tune.Tuner.restore(**again, scheduler=scheduler).fit().num_terminated == 4


@pytest.mark.slow
def test_a_replay_trains_the_same_model_again(fit, tmp_path):
    results = fit(adds_up, scheduler=pbt(1), num_samples=6, max_concurrent_trials=1, **SEARCH)
    trial = max(trials_of(results), key=lambda trial: len(trial.lineage))
    policy = tmp_path / "run" / f"pbt_policy_{trial.trial_id}.txt"
    # As an editor on Windows saves it.
    policy.write_bytes(policy.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    (replayed,) = fit(
        adds_up, scheduler=schedulers.PopulationBasedTrainingReplay(policy), name="again"
    )
    assert len(trial.lineage) > 2
    assert (replayed.metrics["total"], replayed.config) == (trial.metrics["total"], trial.config)
    policy.write_text(json.dumps([1, 2]))
    with pytest.raises(UsageError, match=r"txt:1 is not a change of config"):
        schedulers.PopulationBasedTrainingReplay(policy)


@pytest.mark.slow
@pytest.mark.parametrize("trainable", [adds_up, adds_up_by_hand])
@pytest.mark.parametrize(
    ("scheduler", "iterations"),
    [
        (schedulers.HyperBandScheduler(max_t=9), [9, 9, 9, 3, 9, 3, 9, 3]),
        (
            schedulers.ASHAScheduler(max_t=9, reduction_factor=3, promote=True),
            [1, 3, 1, 1, 3, 1, 9, 1],
        ),
        (
            schedulers.MedianStoppingRule(grace_period=2, min_samples_required=2, **BY_ITERATION),
            [3, 9, 2, 2, 9, 2, 9, 2],
        ),
    ],
    ids=["hyperband", "promoting", "median"],
)
def test_schedulers_that_pause_give_the_known_lengths(fit, scheduler, iterations, trainable):
    space = {"rate": tune.grid_search([5, 7, 1, 3, 8, 2, 9, 4])}
    results = fit(trainable, space, scheduler=scheduler, max_concurrent_trials=1, **SEARCH)
    assert [result.metrics["training_iteration"] for result in results] == iterations
    for result in results:
        rate, rows = result.config["rate"], result.metrics["training_iteration"]
        assert history(result, "total") == [rate * step for step in range(1, rows + 1)]
    assert results.num_terminated == 8


def test_a_trial_that_cannot_save_is_not_paused_and_the_user_is_told(fit, capsys):
    def train(config):
        for step in range(9):
            tune.report({"total": step})

    scheduler = schedulers.ASHAScheduler(max_t=9, promote=True)
    assert fit(train, scheduler=scheduler, **SEARCH)[0].metrics["training_iteration"] == 9
    assert "goes on until it reports a checkpoint" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("cap", "from_memory"), [(None, True), (1000, False)])
def test_a_paused_trial_resumes_from_memory_while_the_snapshot_lasts(fit, cap, from_memory):
    def train(config):
        reads = Path("/proc/self/io").read_text().split()[1]
        weights = np.zeros(2_000_000)
        tune.track(weights=weights)
        read = int(Path("/proc/self/io").read_text().split()[1]) - int(reads)
        for _ in tune.steps(4):
            weights += 1
            tune.report({"total": weights[-1], "read": read, "process": os.getpid()})

    config = tune.CheckpointConfig(max_memory_bytes=cap)
    (result,) = fit(train, scheduler=pbt(1, synch=True), checkpoint_config=config, **SEARCH)
    assert (history(result, "total"), len(set(history(result, "process")))) == ([1, 2, 3, 4], 4)
    assert [read < 16_000_000 for read in history(result, "read")[1:]] == [from_memory] * 3


def test_a_paused_trial_gives_its_gpu_to_another(fit):
    def train(config):
        tune.track()
        for _ in tune.steps(4):
            tune.report({"total": 0, "at": time.time(), "gpu": os.environ["CUDA_VISIBLE_DEVICES"]})

    waypost.init(num_cpus=2, num_gpus=1)
    on_gpu = tune.with_resources(train, {"gpu": 1})
    first, second = fit(on_gpu, scheduler=pbt(quantile_fraction=0), num_samples=2, **SEARCH)
    assert history(first, "at")[1] < history(second, "at")[0] < history(first, "at")[2]
    assert history(first, "gpu") == history(second, "gpu") == ["0"] * 4


@pytest.mark.slow(seconds=6)
def test_a_clone_trains_with_its_own_settings_under_any_schedule(fit):
    def train(config):
        import torch
        from torch.optim import lr_scheduler as schedules

        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.Adam(model.parameters(), config["lr"], weight_decay=config["decay"])
        objects, schedule = {"optimizer": optimizer}, config["schedule"]
        if schedule == "step":
            objects["schedule"] = schedules.StepLR(optimizer, 2, 0.5)
        elif schedule == "one cycle":
            objects["schedule"] = schedules.OneCycleLR(optimizer, config["lr"], total_steps=9)
        elif schedule != "none":
            parts = [
                schedules.LambdaLR(optimizer, lambda step: step / 5),
                schedules.CosineAnnealingLR(optimizer, 4),
            ]
            objects["schedule"] = schedules.SequentialLR(optimizer, parts, [5])
        tune.track(objects=objects)
        for _ in tune.steps(8):
            group = optimizer.param_groups[0]
            tune.report({"lr": group["lr"], "decay": group["weight_decay"]})
            optimizer.step()
            if "schedule" in objects:
                objects["schedule"].step()

    keep = tune.CheckpointConfig(9, checkpoint_frequency=3)
    names = ["none", "step", "warm-up then cosine", "one cycle"]
    space = {"lr": 0.1, "decay": 0.0, "schedule": tune.grid_search(names)}
    donors = fit(train, space, resume=True, checkpoint_config=keep)
    experiment = waypost.open_experiment(donors.experiment_path)
    for donor in donors:
        experiment.clone(donor, donor.best_checkpoints[0][0], {"lr": 0.4, "decay": 0.5})
    clones = fit(train, space, resume=True, checkpoint_config=keep)[len(names) :]
    for name, donor, clone in zip(names, donors, clones, strict=True):
        scaled = [4 * lr for lr in history(donor, "lr")[3:]]
        assert history(clone, "lr") == pytest.approx(scaled), name
        assert history(clone, "decay") == [0.5] * 5, name


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (schedulers.PopulationBasedTraining, "needs hyperparam_mutations"),
        (lambda: pbt(quantile_fraction=0.6), "quantile_fraction must be a number from 0 to 0.5"),
        (lambda: pbt(0), "perturbation_interval must be a number above 0"),
        (lambda: pbt(hyperparam_mutations={"a": {"b": 3}}), "cannot change 'a/b' by 3"),
        (lambda: pbt(perturbation_factors=(2,)), "must be two numbers"),
        (lambda: PB2(hyperparam_bounds={"lr": [1, 0]}), "bounds of 'lr' must be"),
        (PB2, "needs hyperparam_bounds"),
        (lambda: schedulers.HyperBandScheduler(reduction_factor=1), "above 1"),
        (lambda: schedulers.MedianStoppingRule(grace_period=-1), "at least 0"),
        (lambda: schedulers.PopulationBasedTrainingReplay("absent"), "Cannot read the policy"),
        (lambda: tune.TuneConfig(time_budget_s=0), "positive number of seconds"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_a_clone_that_ends_before_it_saves_has_its_donors_checkpoint(fit):
    space = {"rate": tune.grid_search([1.0, 0.0]), "every": 5}
    keep = tune.CheckpointConfig(1)
    donor, clone = fit(
        adds_up_by_hand, space, scheduler=pbt(5, synch=True), checkpoint_config=keep, **SEARCH
    )
    assert clone.checkpoint == donor.checkpoint
    experiment = waypost.open_experiment(Path(donor.path).parents[1])
    experiment.clone(clone)
    assert experiment.trials[2].config == clone.config
    assert experiment.extend(clone, iterations=12) == [clone.metrics["trial_id"]]


@pytest.mark.slow
def test_reports_before_the_loop_are_made_once_under_a_scheduler_that_pauses(fit):
    def train(config):
        tune.track()
        for warm_up in range(-6, 0):
            tune.report({"total": warm_up})
        for step in tune.steps(3):
            tune.report({"total": step})

    (result,) = fit(train, scheduler=pbt(1, synch=True), **SEARCH)
    assert history(result, "total") == list(range(-6, 3))


def test_a_time_attr_that_is_never_reported_is_named(fit, capsys):
    fit(adds_up, {"rate": 1}, scheduler=schedulers.HyperBandScheduler("totl"), **SEARCH)
    assert "time_attr is 'totl'" in capsys.readouterr().err
