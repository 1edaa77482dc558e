import json
import threading

import pytest

import waypost
from support.helpers import of, wait_for
from waypost import UsageError, _core, tune
from waypost._ui.cli.reading import follow_experiment, read_experiment


def trials_in(reading):
    return [reading.trial(index) for index in range(len(reading.results))]


def count_to_three(config):
    for step in range(3):
        tune.report({"step": step})


def test_readers_follow_a_search_through_its_end_a_resume_and_its_replacement(fit, tmp_path):
    path, gate = str(tmp_path / "run"), tmp_path / "go"

    def train(config):
        tune.report({"step": 0})
        wait_for(gate.exists)
        count_to_three(config)

    def check(*, live, iterations):
        reading = next(readings)
        assert reading.is_live == live
        assert [trial["iteration"] for trial in trials_in(reading)] == iterations
        assert trials_in(reading) == trials_in(read_experiment(path, every_result=True))
        assert page.refresh() == _core.PageReader(path).refresh()
        assert page.refresh() is None

    def has_reported():
        try:
            return [each.iteration for each in waypost.open_experiment(path).trials] == [1]
        except UsageError:
            return False

    readings, page = follow_experiment(path), _core.PageReader(path)
    (search := threading.Thread(target=fit, args=[train], kwargs={"verbose": 0})).start()
    try:
        wait_for(has_reported)
        check(live=True, iterations=[1])
    finally:
        gate.touch()
        search.join()
    check(live=False, iterations=[4])
    fit(train, num_samples=2, resume=True)
    check(live=False, iterations=[4, 4])
    fit(count_to_three)
    check(live=False, iterations=[3])


def test_the_best_trial_is_found_when_the_last_result_lacks_the_metric(fit, tmp_path):
    def train(config):
        tune.report({"score": config["x"]})
        count_to_three(config)

    fit(train, {"x": tune.grid_search([1, 3, 2])})
    assert read_experiment(str(tmp_path / "run")).best("score", "max") == 1


def test_pin_finds_a_directory_that_the_user_named(fit, tmp_path):
    def train(config):
        tune.report({"step": 1}, checkpoint=of(step=1))

    fit(train, num_samples=2, trial_dirname_creator=lambda trial: f"mine{trial.trial_id[-1]}")
    experiment = waypost.open_experiment(tmp_path / "run")
    pinned = experiment.pin(experiment.trials[1])
    assert pinned.path == str(tmp_path / "run/trials/mine1/checkpoint_000000")


def test_an_identity_without_a_journal_is_no_experiment(tmp_path):
    identity = {"format": "waypost-experiment", "version": 1, "id": "0"}
    (tmp_path / "experiment.json").write_text(json.dumps(identity))
    with pytest.raises(UsageError, match="There is no experiment"):
        waypost.open_experiment(tmp_path)
