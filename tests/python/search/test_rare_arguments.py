"""The effect of each argument that no other test has a use for."""

import math

import pytest

from support.helpers import of
from waypost import tune
from waypost.tune import schedulers
from waypost.tune.execution.tune_controller import TuneController
from waypost.tune.experiment import Trial
from waypost.tune.schedulers.resource_changing_scheduler import (
    DistributeResources,
    DistributeResourcesToTopJob,
)

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def trials(count, status=Trial.RUNNING):
    made = []
    for index in range(count):
        config = {"word": "x" * 30, "depth": index}
        trial = Trial(
            index=index,
            trial_id=str(index),
            trainable_name="t",
            path="",
            config=config,
            evaluated_params={"word": config["word"]},
        )
        trial.status = status
        trial.last_result = {"training_iteration": 1, "time_total_s": 1, "aa": index, "bb": 0}
        made.append(trial)
    return made


@pytest.mark.parametrize(
    ("options", "gained", "lost"),
    [
        ({"total_samples": 77}, "3/77", "3/9"),
        ({"max_progress_rows": 2}, "", "  ERROR"),
        ({"max_error_rows": 0}, "", "failed"),
        ({"max_column_length": 30}, "x" * 30, "..."),
        ({"infer_limit": 1}, "", "bb"),
        ({"print_intermediate_tables": False}, "", "Trial name"),
        ({"metric": "aa", "mode": "max"}, "best trial: t_2", "best trial: t_0"),
    ],
)
def test_a_reporters_options(options, gained, lost, capsys):
    def shown(reporter):
        reporter.setup(total_samples=9, metric="aa", mode="min")
        reporter.report(some, False)
        return capsys.readouterr().out

    some = trials(3)
    some[2].status = Trial.ERROR
    usual, changed = shown(tune.CLIReporter()), shown(tune.CLIReporter(**options))
    assert lost in usual and lost not in changed
    assert gained in changed


def test_a_reporter_adds_columns_and_names_one_that_stays_empty(capsys, caplog):
    reporter = tune.CLIReporter(max_report_frequency=10**6)
    reporter.add_metric_column("aa", "SCORE")
    reporter.add_parameter_column("depth", "DEPTH")
    assert [reporter.should_report(trials(1), done) for done in (0, 0, 1)] == [True, False, True]
    reporter.report(trials(1), True)
    assert {"SCORE", "DEPTH"} <= set(capsys.readouterr().out.split())
    assert caplog.messages == []
    reporter.add_parameter_column("dept")
    reporter.report(trials(1), True)
    assert "column 'dept'. Did you mean 'depth'?" in caplog.text


def test_the_helpers_for_dicts():
    assert tune.utils.flatten_dict({"a": {"b": 1}}) == {"a/b": 1}
    for exclude in ("loss", ["loss"]):
        assert tune.logger.pretty_print({"loss": 1, "s": 2}, exclude) == "s: 2\n"


def test_no_workload_exceeds_the_scheduling_unit():
    assert [len(each.batches) for each in tune.workloads(5, scheduling_unit=2)] == [2, 2, 1]


def test_checkpoints_and_results_are_read_from_the_filesystem_that_is_given(
    fit, tmp_path, monkeypatch
):
    import fsspec

    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    memory, root = fsspec.filesystem("memory"), f"/bucket/{tmp_path.name}"
    fit(
        lambda _: tune.report({"x": 1}, checkpoint=of(x=1)),
        storage_path=root,
        storage_filesystem=memory,
    )
    (saved,) = memory.glob(f"{root}/run/trials/*/checkpoint_*")
    assert tune.Checkpoint(saved, memory).to_dict() == {"x": 1}
    assert tune.Result.from_path(saved.rpartition("/")[0], memory).metrics["x"] == 1
    memory.rm(root, recursive=True)


class Counter(tune.Trainable):
    def step(self):
        return {"done": self.iteration == 2}

    def save_checkpoint(self, checkpoint_dir):
        return {"any": 1}

    def load_checkpoint(self, checkpoint):
        pass

    def log_result(self, result):
        print("logged", result["training_iteration"])


@pytest.mark.slow
def test_a_check_compares_that_many_steps():
    report = tune.check_resume(Counter, steps=2)
    assert report == tune.ResumeReport(True, report.text)
    assert "over 2 iterations" in report.text


def test_a_class_is_validated_and_sees_its_results(capsys):
    assert tune.utils.validate_save_restore(Counter, num_gpus=1)
    assert "logged 4" in capsys.readouterr().out


@pytest.mark.slow
def test_the_hooks_around_a_pause_and_a_removal(tmp_path):
    heard = []

    class Steers(schedulers.FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            if result["training_iteration"] == 1:
                tune_controller.pause_trial(tune_controller.get_trial(trial.trial_id), False)
            return self.CONTINUE

        def choose_trial_to_run(self, tune_controller):
            first, *others = tune_controller.get_trials()
            for other in others if first.is_finished() else ():
                tune_controller.stop_trial(other)
            fresh = [each for each in (first, *others) if each.status == Trial.PENDING]
            return next(iter(fresh), None if first.is_finished() else first)

        def on_trial_remove(self, tune_controller, trial):
            heard.append("removed")

    class Logs(tune.logger.LoggerCallback):
        def on_trial_restore(self, iteration, trials, trial, **info):
            super().on_trial_restore(iteration, trials, trial, **info)

        def log_trial_restore(self, trial):
            heard.append("restored")

        def log_trial_save(self, trial):
            heard.append("saved")

    class Reports(tune.ProgressReporter):
        def should_report(self, trials, done=False):
            return done

        def report(self, trials, done, *sys_info):
            heard.append(f"reported {done}")

    tune.register_trainable("counter", Counter, warn=False)
    spec = {"run": "counter", "num_samples": 2, "storage_path": tmp_path, "callbacks": [Logs()]}
    ended = tune.run_experiments(
        {"run": spec},
        Steers(),
        concurrent=False,
        max_concurrent_trials=1,
        progress_reporter=Reports(),
    )
    assert ended[0].last_result["iterations_since_restore"] == 2
    assert set(heard) == {"saved", "restored", "removed", "reported True"}


@pytest.mark.parametrize("kind", [DistributeResources, DistributeResourcesToTopJob])
def test_how_spare_resources_are_distributed(kind):
    def bundles(**options):
        (trial,) = trials(1)
        scheduler = schedulers.ResourceChangingScheduler()
        scheduler.set_search_properties("aa", "max")
        controller = TuneController(scheduler, [trial])
        controller._note_capacity({"CPU": 6}, 0)
        given = kind(**options)(controller, trial, trial.last_result, scheduler)
        return [bundle["CPU"] for bundle in given.bundles]

    assert bundles() == [6]
    assert bundles(reserve_resources={"CPU": 2}) == [4]
    assert bundles(increase_by={"CPU": 2}, add_bundles=True) == [1, 2, 2]


def test_an_infinite_score_wins_only_if_that_is_allowed(fit):
    path = fit(lambda config: config, {"x": tune.grid_search([1, math.inf])}).experiment_path
    analysis = tune.ExperimentAnalysis(path)
    assert analysis.get_best_trial("x", "max").config["x"] == 1
    assert analysis.get_best_trial("x", "max", filter_nan_and_inf=False).config["x"] == math.inf


def test_a_scheduler_by_name_takes_its_options():
    assert tune.create_scheduler("asha", max_t=7) == schedulers.ASHAScheduler(max_t=7)


def test_a_searcher_takes_up_the_state_that_a_search_left(fit):
    class Counts(tune.search.Searcher):
        count = 0

        def set_max_concurrency(self, max_concurrent):
            return False

        def suggest(self, trial_id):
            self.count += 1
            return {}

        def on_trial_complete(self, trial_id, result=None, error=False):
            pass

    path = fit(lambda _: {"x": 1}, search_alg=Counts()).experiment_path
    (later := Counts()).restore_from_dir(path)
    assert later.count == 1


def test_a_syncers_period_and_retries():
    class Fails(tune.Syncer):
        def sync_up(self, local_dir, remote_dir, exclude=None):
            calls.append((local_dir, remote_dir, exclude))

        sync_down = sync_up

        def delete(self, remote_dir):
            pass

        def retry(self):
            calls.append("again")

        def wait(self):
            raise OSError

    calls, syncer = [], Fails(sync_period=10**6)
    for _ in range(2):
        syncer.sync_up_if_needed("here", "there", ["a"])
        syncer.sync_down_if_needed("there", "here", ["b"])
    with pytest.raises(tune.TuneError, match="attempt 2"):
        syncer.wait_or_retry(2, 0)
    assert calls == [("here", "there", ["a"]), ("there", "here", ["b"]), "again"]
    tune.Syncer.__init__(syncer, sync_period=0)
    assert syncer.sync_up_if_needed("here", "there")
