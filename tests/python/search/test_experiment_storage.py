import json
from pathlib import Path

import numpy as np
import psutil
import pytest

import waypost
from support.helpers import bytes_on_disk, history, journal_lines, leftovers, of, stored
from waypost import Checkpoint, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")

LOSSES = {"A": [0.5, 0.3, 0.4], "B": [0.2, 0.6, 0.7]}


def everything_kept(path):
    return sorted(Checkpoint(c).to_dict()["name"] for c in Path(path).glob("trials/*/checkpoint_*"))


def saves_losses(config):
    for step, loss in enumerate(LOSSES[config["trial"]], 1):
        tune.report({"loss": loss}, checkpoint=of(name=f"{config['trial']}{step}"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overall", "own", "kept"),
    [
        (0, (1, "loss", "min"), "A2 A3 B1 B3"),
        (1, (), "B1"),
        (3, (0,), "A2 A3 B1"),
        (0, (2, "training_iteration"), "A2 A3 B2 B3"),
        (0, (), ""),
        (4, (1, "loss", "min"), "A1 A2 A3 B1 B3"),
    ],
)
def test_a_checkpoint_stays_if_any_count_keeps_it(fit, tmp_path, overall, own, kept):
    results = fit(
        saves_losses,
        {"trial": tune.grid_search(["A", "B"])},
        metric="loss",
        mode="min",
        checkpoint_config=tune.CheckpointConfig(*own, experiment_num_to_keep=overall),
    )
    assert everything_kept(tmp_path / "run") == kept.split()
    listed = [c.to_dict()["name"] for result in results for c, _ in result.best_checkpoints]
    assert sorted(listed) == kept.split()


@pytest.mark.slow
def test_the_best_three_of_two_hundred_trials_remain(fit, tmp_path):
    def train(config):
        tune.report(config, checkpoint=of(name=config["x"], w=np.full(125_000, config["x"])))

    results = fit(
        train,
        {"x": tune.uniform(0, 1)},
        metric="x",
        mode="max",
        num_samples=200,
        checkpoint_config=tune.CheckpointConfig(experiment_num_to_keep=3),
    )
    best = sorted(result.config["x"] for result in results)[-3:]
    assert everything_kept(tmp_path / "run") == best
    assert results.get_best_result().checkpoint.to_dict()["name"] == best[-1]
    assert not leftovers(tmp_path / "run")


def test_tighter_settings_apply_when_an_ended_search_is_opened_again(fit, tmp_path):
    space = {"trial": tune.grid_search(["A", "B"])}
    for config in (None, tune.CheckpointConfig(experiment_num_to_keep=2)):
        fit(saves_losses, space, metric="loss", mode="min", resume=True, checkpoint_config=config)
    assert everything_kept(tmp_path / "run") == ["A2", "B1"]


def test_a_search_over_its_budget_ends_with_the_reason_and_goes_on_with_more(fit, capfd):
    def train(config):
        tune.report({}, checkpoint=of(w=np.random.random(10_000)))
        raise RuntimeError("so its checkpoint is a resume point")

    def run(max_bytes):
        config = tune.CheckpointConfig(max_bytes=max_bytes)
        return fit(
            train, num_samples=5, max_concurrent_trials=1, resume=True, checkpoint_config=config
        )

    results = run(100_000)
    assert len(results) == 2 and all(result.checkpoint.to_dict() for result in results)
    assert "No more trials can start: the checkpoints that" in "".join(capfd.readouterr())
    assert len(run(10**6)) == 5


def pbt(**options):
    return tune.schedulers.PopulationBasedTraining(
        "training_iteration", perturbation_interval=1, hyperparam_mutations={"x": [1, 2]}, **options
    )


def with_a_budget_for_ten(fit, scheduler, max_bytes=1_100_000):
    """With one trial at a time, what runs does not depend on the speed of trials or of the disk."""

    def train(config):
        tune.track(state=(state := {}))
        for _ in tune.steps(2):
            state["w"] = np.random.random(12_500)
            tune.report({"score": state["w"][0]})

    return fit(
        train,
        metric="score",
        mode="max",
        seed=0,
        num_samples=100,
        max_concurrent_trials=1,
        reuse_actors=True,
        resume=True,
        scheduler=scheduler,
        checkpoint_config=tune.CheckpointConfig(max_bytes=max_bytes),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "finished"),
    # HyperBand's first four brackets have 62 trials, which end within their first round.
    [(tune.schedulers.HyperBandScheduler(max_t=81), 62), (pbt(synch=True), 0)],
    ids=["hyperband", "synch"],
)
def test_paused_trials_that_fill_the_budget_hold_new_ones_back_and_say_so(
    fit, capsys, scheduler, finished
):
    results = with_a_budget_for_ten(fit, scheduler)
    assert len(results) == finished + 11 and not results.errors
    assert "the checkpoints that unfinished trials need take" in capsys.readouterr().err
    experiment = waypost.open_experiment(results.experiment_path)
    paused = [r for r, t in zip(results, experiment.trials, strict=True) if t.status == "PAUSED"]
    assert len(paused) == 11 and all(result.checkpoint.to_dict() for result in paused)
    assert with_a_budget_for_ten(fit, scheduler, max_bytes=10**8).num_terminated == 100


@pytest.mark.slow
def test_promoting_asha_gives_up_its_weakest_paused_trials_to_stay_in_the_budget(fit, capsys):
    results = with_a_budget_for_ten(fit, tune.schedulers.ASHAScheduler(max_t=4, promote=True))
    assert results.num_terminated == 100
    assert capsys.readouterr().err.count("the weakest are stopped") == 1
    by_first_score = sorted(results, key=lambda result: history(result, "score")[0])
    assert [result.metrics["training_iteration"] for result in by_first_score[-5:]] == [2] * 5
    assert sum(result.checkpoint is not None for result in results) <= 10


@pytest.mark.slow
def test_paused_trials_that_can_end_free_space_for_those_held_back(fit, tmp_path):
    assert with_a_budget_for_ten(fit, pbt()).num_terminated == 100
    facts = [json.loads(line)["fact"] for line in journal_lines(tmp_path / "run")[1:]]
    unfinished = np.cumsum([(fact == "created") - (fact == "finished") for fact in facts])
    assert unfinished.max() == 11


@pytest.mark.slow
@pytest.mark.parametrize("cap", [None, 1000], ids=["snapshots", "streams"])
def test_frozen_weights_are_stored_once_over_trials_and_runs(fit, tmp_path, cap):
    def train(config):
        for _ in range(3):
            tune.report({}, checkpoint=of(frozen=np.arange(500_000), head=np.random.random(10)))

    config = tune.CheckpointConfig(max_memory_bytes=cap)
    for trials in (2, 4):
        results = fit(train, num_samples=trials, resume=True, checkpoint_config=config)
    checkpoints = [checkpoint for result in results for checkpoint, _ in result.best_checkpoints]
    assert [checkpoint.to_dict()["frozen"][-1] for checkpoint in checkpoints] == [499_999] * 12
    assert bytes_on_disk(tmp_path / "run") < 4_200_000


def test_a_staging_directory_is_reported_without_a_copy(fit, tmp_path, monkeypatch):
    def train(config):
        with tune.staging_dir() as directory:
            Path(directory, "model").write_text("weights")
            inode = Path(directory, "model").stat().st_ino
            tune.report({"inode": inode}, checkpoint=Checkpoint.from_directory(directory))

    result = fit(train)[0]
    assert Path(result.checkpoint.path, "model").stat().st_ino == result.metrics["inode"]
    (tmp_path / "alone").mkdir()
    monkeypatch.chdir(tmp_path / "alone")
    with pytest.warns(UserWarning, match="outside a trial"):
        train({})
    assert not list(Path().iterdir())


def test_a_checkpoint_that_is_being_read_outlasts_retention(fit):
    def train(config):
        tune.report({}, checkpoint=of(step=0))
        while not Path("checkpoint_000000").exists():
            tune.report({})
        with Checkpoint("checkpoint_000000").as_directory() as directory:
            for step in range(1, 4):
                tune.report({}, checkpoint=of(step=step))
                while not Path(f"checkpoint_00000{step}").exists():
                    tune.report({})
            return Checkpoint(directory).to_dict()

    result = fit(train, checkpoint_config=tune.CheckpointConfig(1))[0]
    assert (result.metrics["step"], stored(result.path)) == (0, ["checkpoint_000003"])


@pytest.mark.slow(seconds=5)
def test_the_bytes_written_for_a_trial_do_not_grow_with_the_search(fit):
    def per_trial(trials):
        before = psutil.Process().io_counters().write_chars
        options = {"num_samples": trials, "reuse_actors": True, "verbose": 0}
        assert len(fit(lambda config: {"x": 1}, name=str(trials), **options)) == trials
        return (psutil.Process().io_counters().write_chars - before) / trials

    assert 0 < per_trial(10_000) < 2 * per_trial(100)
