"""What a repair keeps of commands, and the files that it rebuilds a journal from."""

import json
import pathlib
import shutil

import pytest

import waypost
from support.cli_helpers import printed, waypost_says
from support.helpers import history, wait_for
from waypost import tune

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pickled_by_value")]


def train(config):
    state = {"total": 0.0}
    tune.track(state=state)
    for step in tune.steps(3):
        state["total"] += config["rate"]
        tune.report({"total": state["total"], "loss": step})


@pytest.fixture
def search(fit):
    """The last step is no best and is not due, so its checkpoint has a record of its own."""

    def run(name="run", keep=100):
        saving = tune.CheckpointConfig(num_to_keep=keep, checkpoint_frequency=2)
        options = {"metric": "loss", "mode": "min", "checkpoint_config": saving}
        return fit(train, {"rate": 1}, name=name, resume=True, **options)

    return run


def records_of(run):
    return [
        (segment.name, json.loads(line))
        for segment in sorted((run / "journal").glob("*.jsonl"))
        for line in segment.read_text().splitlines()
    ]


def copy_with_damage(run, name, record):
    copy = shutil.copytree(run, run.with_name(f"without {record['seq']}"))
    start = f'{{"seq":{record["seq"]},"fact"'
    segment = copy / "journal" / name
    segment.write_text(segment.read_text().replace(start, start.upper()))
    return copy


def clone_and_pins(run):
    experiment = waypost.open_experiment(run)
    plan = experiment.gc(dry_run=True, config=tune.CheckpointConfig(1))
    pins = [each.path.rpartition("/")[2] for each in plan if "pinned" in each.reason]
    return experiment.trials[-1].lineage, pins


def test_the_loss_of_any_other_record_leaves_a_clone_its_donor_and_a_pin_its_checkpoint(
    search, tmp_path
):
    (donor,) = search()
    run = tmp_path / "run"
    experiment = waypost.open_experiment(run)
    experiment.pin(donor)
    experiment.clone(donor, config={"rate": 10}, iterations=4)
    expected, records = clone_and_pins(run), records_of(run)
    assert len(expected[0]) == 2 and len(expected[1]) == 1
    assert "saving" in [record["fact"] for _, record in records]
    for name, record in records[:-1]:
        if record["fact"] == "commanded":
            continue
        copy = copy_with_damage(run, name, record)
        assert "starts over" not in printed("repair", copy), record
        assert clone_and_pins(copy) == expected, record
        if record["fact"] == "saving":
            assert history(search(copy.name)[1], "total") == [13]


def test_a_clone_that_has_lost_its_donor_says_that_it_starts_over(search, tmp_path):
    (donor,) = search()
    run = tmp_path / "run"
    clone = waypost.open_experiment(run).clone(donor, iterations=4)
    shutil.rmtree(donor.checkpoint.path)
    saving = next(each for each in records_of(run) if each[1]["fact"] == "saving")
    assert f"Trial {clone} starts over" in printed("repair", copy_with_damage(run, *saving))


def test_a_checkpoint_outlives_the_record_of_its_pin(search, tmp_path):
    (result,) = search()
    run = tmp_path / "run"
    second, _ = next(each for each in result.best_checkpoints if each[1]["total"] == 2)
    waypost.open_experiment(run).pin(second)
    search(keep=1)
    pin = next(each for each in records_of(run) if each[1]["fact"] == "commanded")
    copy = copy_with_damage(run, *pin)
    said = printed("repair", copy)
    assert "are now pinned" in said and "give it again" in said
    (result,) = search(copy.name, keep=1)
    assert 2 in [metrics["total"] for _, metrics in result.best_checkpoints]


def test_a_command_does_not_advise_retrying_failed_trials(fit, tmp_path, caplog):
    fit(lambda config: 1 / 0)
    caplog.clear()
    done = waypost_says("retry", tmp_path / "run")
    assert "does not retry" not in done.stdout + done.stderr + caplog.text


def test_a_result_file_that_a_kill_left_empty_is_filled_by_the_end(fit, tmp_path):
    def empties_its_results(config):
        results = pathlib.Path(tune.get_context().get_trial_dir(), "result.json")
        results.touch()
        tune.report({"loss": 1})
        wait_for(results.with_name("progress.csv").exists)

    fit(empties_its_results)
    (results,) = tmp_path.glob("run/trials/*/result.json")
    assert json.loads(results.read_text())["loss"] == 1
