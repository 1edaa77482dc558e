"""`waypost repair`, and what readers show until it has run."""

import json
import shutil

import pytest

import waypost
from support.cli_helpers import as_json, complaint, printed, waypost_says
from support.helpers import flip_last_byte, history
from waypost import tune
from waypost._util.errors import DamagedError, UsageError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pickled_by_value")]


def train(config):
    state = {"total": 0.0}
    tune.track(state=state)
    for step in tune.steps(6):
        state["total"] += config["rate"]
        assert config["shape"] == (2, 3)
        tune.report({"total": state["total"], "odd": float("inf"), "by": {"step": step}})


@pytest.fixture
def search(fit):
    def run(**options):
        space = {"rate": tune.uniform(0, 1), "shape": (2, 3)}
        usual = {"metric": "total", "mode": "max", "num_samples": 4, "max_concurrent_trials": 1}
        return fit(train, space, resume=True, reuse_actors=True, **usual | options)

    return run


def outcome(results):
    return [
        (
            each.metrics["trial_id"],
            each.config,
            history(each, "total"),
            history(each, "by/step"),
            each.metrics["odd"],
            each.checkpoint.to_dict()["state"],
        )
        for each in results
    ]


def files_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def blank(path, start, length):
    data = bytearray(path.read_bytes())
    start = int(len(data) * start)
    data[start : start + length] = bytes(length)
    path.write_bytes(data)


def segment_of(run):
    return run / "journal/000001-000000.jsonl"


LOSSES = {
    "a byte": lambda run: blank(segment_of(run), 0.6, 1),
    "a block": lambda run: blank(segment_of(run), 0.4, 4096),
    "the settings": lambda run: blank(segment_of(run), 0, 512),
    "the journal": lambda run: shutil.rmtree(run / "journal"),
    "the identity": lambda run: (run / "experiment.json").write_text("\0\0\0"),
    "both": lambda run: (shutil.rmtree(run / "journal"), (run / "experiment.json").unlink()),
}


def test_each_loss_is_refused_with_advice_that_brings_everything_back(search, tmp_path):
    scheduler = tune.schedulers.ASHAScheduler(max_t=6, reduction_factor=2)
    expected = outcome(search(scheduler=scheduler, seed=1))
    assert len({len(totals) for _, _, totals, *_ in expected}) > 1
    for name, lose in LOSSES.items():
        run = shutil.copytree(tmp_path / "run", tmp_path / name)
        lose(run)
        with pytest.raises(waypost.WaypostError, match="waypost repair"):
            search(scheduler=scheduler, seed=1, name=name)
        code = 2 if name in ("the identity", "both") else 4
        assert "waypost repair" in complaint("status", run, code=code)
        before = set(files_of(run).values())
        assert json.loads(printed("repair", run, "--json"))["notes"]
        assert before <= set(files_of(run).values())
        assert outcome(waypost.open_experiment(run).results()) == expected, name
        assert {each.status for each in waypost.open_experiment(run).trials} == {"TERMINATED"}
        assert "Nothing was changed" in printed("repair", run)
        resumed = search(scheduler=scheduler, seed=1, name=name, num_samples=5)
        assert outcome(resumed)[:4] == expected and resumed.num_terminated == 5


def test_reading_commands_show_what_precedes_the_damage(search, tmp_path):
    # A run ends only when its checkpoints are committed, however slow the disk is.
    search(num_samples=2)
    first, *_, last = (each.metrics["trial_id"] for each in search())
    run = tmp_path / "run"
    second_run = max((run / "journal").glob("*.jsonl"))
    second_run.write_bytes(second_run.read_bytes().replace(b'"created"', b'"cr\0ated"', 1))
    for command in (["status"], ["checkpoints"], ["show", first], ["export", "-o", "-"]):
        shown = waypost_says(command[0], run, *command[1:], code=4)
        assert first in shown.stdout and last not in shown.stdout
        assert shown.stderr.count("only what precedes the damage") == 1
    assert "has no trial" in complaint("show", run, last, code=4)
    waypost_says("report", run, "-o", tmp_path / "page.html", code=4)
    assert first in (tmp_path / "page.html").read_text()
    with pytest.raises(DamagedError):
        waypost.open_experiment(run).results()
    waypost_says("gc", run, "--num-to-keep", 1, code=4)


def test_a_population_goes_on_after_losing_its_journal(search, tmp_path):
    scheduler = tune.schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        quantile_fraction=0.5,
        hyperparam_mutations={"rate": tune.uniform(0, 1)},
    )
    expected = outcome(search(scheduler=scheduler, seed=0))
    shutil.rmtree(tmp_path / "run/journal")
    assert "lineage no longer shows" in printed("repair", tmp_path / "run")
    assert outcome(search(scheduler=scheduler, seed=0)) == expected


def test_without_any_settings_the_results_are_read_and_the_script_resumes(search, tmp_path):
    results = search()
    expected, best = outcome(results), results.get_best_result().metrics["trial_id"]
    run = tmp_path / "run"
    shutil.rmtree(run / "journal")
    (run / "waypost-settings.json").unlink()
    said = printed("repair", run)
    assert "name a metric and a mode" in said and "resume=True" in said
    assert best in printed("best", run, "--metric", "total", "--mode", "max")
    assert "rate" in printed("status", run)
    with pytest.raises(UsageError, match=r"RunConfig\(resume=True\)"):
        tune.Tuner.restore(run, train).fit()
    scheduler = tune.schedulers.ASHAScheduler(max_t=6, grace_period=6)
    resumed = search(num_samples=5, scheduler=scheduler)
    assert outcome(resumed)[:4] == expected and resumed.num_terminated == 5


def test_trials_without_checkpoints_keep_their_results_and_stop_ends_them(fit, tmp_path):
    def counts_from_zero(config):
        for step in range(3):
            tune.report({"training_iteration": 10 * step, "loss": config["x"] / (1 + step)})

    space = {"x": tune.grid_search([6, 12])}
    fit(counts_from_zero, space, trial_dirname_creator=lambda trial: f"x={trial.config['x']}")
    run = tmp_path / "run"
    shutil.rmtree(run / "journal")
    assert "`waypost stop` ends them" in printed("repair", run)
    waypost_says("stop", run)
    results = waypost.open_experiment(run).results()
    assert results.num_terminated == 2
    assert [history(each, "loss") for each in results] == [[6, 3, 2], [12, 6, 4]]
    assert history(results[0], "training_iteration") == [0, 10, 20]
    assert results[1].path == str(run / "trials/x=12")


def test_a_checkpoint_whose_pin_is_lost_is_pinned_again(search, tmp_path):
    keep_all = tune.CheckpointConfig(num_to_keep=100, checkpoint_frequency=1)
    (result,) = search(num_samples=1, checkpoint_config=keep_all)
    run = tmp_path / "run"
    oldest = waypost.open_experiment(run).pin(result.best_checkpoints[0][0])
    search(num_samples=1)
    shutil.rmtree(run / "journal")
    assert "are now pinned" in printed("repair", run)
    search(num_samples=1)
    assert oldest.to_dict()["state"]["total"] == result.config["rate"]
    waypost_says("unpin", run, result.metrics["trial_id"], oldest.path)
    assert len(as_json("checkpoints", run)) == 1


def test_repair_stops_listing_what_verify_names(search, tmp_path):
    keep = tune.CheckpointConfig(num_to_keep=2, checkpoint_frequency=1)
    (result,) = search(num_samples=1, checkpoint_config=keep)
    run = tmp_path / "run"
    flip_last_byte(run / result.checkpoint.path / "waypost-manifest.json")
    assert "waypost repair" in complaint("verify", run, code=4)
    assert "is passed over" in printed("repair", run)
    waypost_says("verify", run)


def test_repair_writes_nothing_where_there_never_was_an_experiment(tmp_path):
    (tmp_path / "trials/one").mkdir(parents=True)
    (tmp_path / "trials/one/result.json").write_text(json.dumps({"loss": 1}))
    before = set(tmp_path.rglob("*"))
    assert "holds no remains" in complaint("repair", tmp_path)
    assert "holds no remains" in complaint("repair", tmp_path / "absent")
    assert set(tmp_path.rglob("*")) == before
