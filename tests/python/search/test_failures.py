import contextlib
import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import waypost
from support.helpers import history, output_of, stored
from waypost import Checkpoint, StorageError, TrialError, UsageError, WaypostError, tune


def raises():
    raise ZeroDivisionError("the cause")


def segfaults():
    ctypes.string_at(0)


@pytest.mark.slow
@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize(
    ("misbehave", "cause"),
    [
        (raises, "ZeroDivisionError: the cause"),
        (segfaults, "in segfaults"),
        (segfaults, "SIGSEGV (segmentation fault)"),
        (lambda: sys.exit(3), "called sys.exit(3)"),
        (lambda: sys.exit(), "called sys.exit(None)"),
        (lambda: os._exit(4), "exited with code 4"),
        (lambda: os.kill(os.getpid(), 9), "ran out of memory"),
        (lambda: tune.report(0.5), "takes a dict"),
        (lambda: tune.report({"score": 1, "a": {"b": object()}}), "'a/b' is of type object"),
        (lambda: tune.report({"score": "high"}), "'score' must be a number"),
        (lambda: tune.report({1: 2}), "names must be text"),
        (lambda: tune.report({"scroe": 1}), "reported only: scroe. Did you mean 'scroe'?"),
        (lambda: tune.report({"score": "x" * 2**25}), "the limit is 16.0 MiB"),
        (lambda: "text", "returned a str"),
        (
            lambda: os.write(3, b"nonsense\n") and threading.Event().wait(),
            "broke the worker protocol",
        ),
    ],
)
def test_a_bad_trial_is_explained_and_loses_nothing(fit, capsys, misbehave, cause, reuse):
    def train(config):
        tune.report({"score": 1}, checkpoint=Checkpoint.from_dict({"saved": True}))
        return misbehave() if config["bad"] else None

    space = {"bad": tune.grid_search([False, True, False, False])}
    results = fit(train, space, metric="score", mode="max", reuse_actors=reuse)
    assert (results.num_terminated, results.num_errors) == (3, 1)
    bad = results[1]
    assert isinstance(bad.error, TrialError)
    assert cause in str(bad.error)
    assert cause in capsys.readouterr().err
    assert cause in Path(bad.path, "error.txt").read_text()
    assert os.path.dirname(waypost.__file__) not in str(bad.error)
    assert history(bad, "score")[0] == 1
    assert bad.checkpoint.to_dict() == {"saved": True}


def test_an_error_has_its_own_class_and_traceback(fit):
    def train(config):
        try:
            raises()
        except ZeroDivisionError as error:
            raise type("Local", (LookupError,), {})("outer") from error

    error = fit(train)[0].error
    assert isinstance(error, LookupError)
    assert 'raise ZeroDivisionError("the cause")' in str(error)
    assert "Local: outer" in str(error)
    assert '("outer") from error' in str(error)


@pytest.mark.slow
def test_a_tensor_as_a_metric_is_refused(fit):
    def train(config):
        import torch

        tune.report({"loss": torch.ones(())})

    assert "'loss' is a torch tensor. Report its .item()" in str(fit(train)[0].error)


def test_the_metric_check_is_not_retried_and_can_be_turned_off(fit, monkeypatch):
    options = {"metric": "score", "failure_config": tune.FailureConfig(max_failures=-1)}
    assert isinstance(fit(lambda config: {"other": 1}, **options)[0].error, ValueError)
    monkeypatch.setenv("TUNE_DISABLE_STRICT_METRIC_CHECKING", "1")
    assert fit(lambda config: {"other": 1}, **options).num_errors == 0


def test_max_failures_counts_retries(fit):
    result = fit(lambda config: raises(), failure_config=tune.FailureConfig(max_failures=2))[0]
    assert Path(result.path, "error.txt").read_text().count("Traceback") == 3


@pytest.mark.slow
def test_fail_fast_ends_the_search_and_can_raise(fit):
    def train(config):
        raises() if config["bad"] else threading.Event().wait()

    space = {"bad": tune.grid_search([False, True, False])}
    results = fit(train, space, failure_config=tune.FailureConfig(fail_fast=True))
    assert [result.error is None for result in results] == [True, False]
    with pytest.raises(ZeroDivisionError, match="the cause"):
        fit(train, space, failure_config=tune.FailureConfig(fail_fast="raise"))


def test_a_trial_that_swallows_its_stop_is_still_stopped(fit):
    def train(config):
        while True:
            try:
                tune.report({})
            except BaseException:
                continue

    results = fit(train, stop={"training_iteration": 2}, num_samples=4, reuse_actors=True)
    assert [(r.error, r.metrics["training_iteration"]) for r in results] == [(None, 2)] * 4


def test_what_cannot_be_pickled_is_named_before_anything_is_written(fit, tmp_path):
    lock = threading.Lock()

    def helper():
        return lock

    with pytest.raises(UsageError, match="uses 'lock', which cannot be pickled"):
        fit(lambda config: helper())
    with pytest.raises(UsageError, match="value in param_space"):
        fit(lambda config: None, {"lock": lock})
    assert not list(tmp_path.iterdir())


def test_a_trainable_that_cannot_be_loaded_ends_the_run_with_the_reason(fit):
    class Trap:
        def __reduce__(self):
            return int, ("not a number",)

    trap = Trap()
    with pytest.raises(WaypostError, match=r"(?s)could not be loaded.*not a number"):
        fit(lambda config: trap)


class DiesWhenLoaded:
    """Kills the first processes that unpickle it, and adds a byte to a file for each."""

    def __init__(self, count_path, times, signal_name):
        self.source = f"""if True:
            import os, signal
            with open({str(count_path)!r}, "a") as file:
                dies = file.tell() < {times}
                file.write("x" * dies)
            if dies:
                os.kill(os.getpid(), signal.{signal_name})
        """

    def __reduce__(self):
        return exec, (self.source, {})


@pytest.mark.slow
def test_a_kill_while_the_trainable_loads_costs_no_trial(fit, tmp_path):
    trap = DiesWhenLoaded(tmp_path / "deaths", 2, "SIGKILL")
    results = fit(lambda config: {"loaded": trap is None}, num_samples=2)
    assert [result.metrics["loaded"] for result in results] == [True, True]
    assert (tmp_path / "deaths").read_text() == "xx"


@pytest.mark.slow
@pytest.mark.parametrize(("signal_name", "deaths"), [("SIGKILL", "xxx"), ("SIGSEGV", "x")])
def test_a_load_that_always_dies_ends_the_run_with_the_signal(fit, tmp_path, signal_name, deaths):
    trap = DiesWhenLoaded(tmp_path / "deaths", 100, signal_name)
    with pytest.raises(WaypostError, match=f"could not be loaded.*killed by {signal_name}"):
        fit(lambda config: trap)
    assert (tmp_path / "deaths").read_text() == deaths


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"cpu": 3}, "asks for 3 CPU and this machine offers 2 CPU"),
        ({"gpu": 1}, r"waypost.init\(num_gpus="),
        ({"memory": 2**49}, "512.0 TiB of memory"),
        ({"gpus": 1}, "Did you mean 'gpu'"),
        ({"cpu": 0}, "some resource"),
        ({"cpu": -1}, "at least 0"),
    ],
)
def test_resources_that_can_never_fit_are_refused_at_once(fit, tmp_path, resources, cause):
    with pytest.raises(UsageError, match=cause):
        fit(tune.with_resources(lambda config: None, resources))
    assert not list(tmp_path.iterdir())


def test_one_config_that_can_never_fit_fails_alone(fit):
    trainable = tune.with_resources(lambda config: None, lambda config: config)
    results = fit(trainable, {"cpu": tune.grid_search([1, 9, 0, 2])})
    assert (results.num_terminated, "can never start" in str(results[1].error)) == (2, True)
    assert "some resource" in str(results[2].error)


def test_an_unwritable_storage_path_is_named(fit, tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file" / "below", "/proc/waypost"):
        with pytest.raises(StorageError, match=f"Cannot create .*{Path(path).parent}"):
            fit(lambda config: None, storage_path=path)
    with pytest.raises(UsageError, match="no storage for gopher"):
        fit(lambda config: None, storage_path="gopher://bucket")


@pytest.mark.slow
@pytest.mark.parametrize("denied", [".", "../../.waypost-staging"], ids=["trial", "staging"])
@pytest.mark.parametrize("cap", [10**8, 1000], ids=["written behind", "written by the trial"])
def test_a_write_denied_in_mid_run_is_named_and_not_listed(script, tmp_path, cap, denied):
    script("""
        import os, sys, time
        def train(config):
            for step in (1, 2):
                state = {"step": step, "data": bytes(10_000)}
                tune.report({}, checkpoint=tune.Checkpoint.from_dict(state))
                while not os.path.exists("checkpoint_000000"):
                    time.sleep(0.01)
                os.chmod(sys.argv[2], 0o555)
        saves = tune.CheckpointConfig(1, max_memory_bytes=int(sys.argv[1]))
        tune.Tuner(train, run_config=tune.RunConfig("run", ".", checkpoint_config=saves)).fit()
    """)
    # Root obeys permissions only once it has given up the right to override them.
    plain_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (
        os.geteuid() == 0
    )
    command = [*plain_user, sys.executable, "script_0.py", str(cap), denied]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (result,) = waypost.open_experiment(tmp_path / "run").results()
    place = Path(result.path, denied).resolve()
    place.chmod(0o755)
    assert isinstance(result.error, StorageError)
    assert str(place) in str(result.error) and "Permission denied" in str(result.error)
    assert [checkpoint.to_dict()["step"] for checkpoint, _ in result.best_checkpoints] == [1]
    assert stored(result.path) == ["checkpoint_000000"]


def test_someone_elses_directory_is_left_alone(fit, tmp_path):
    (tmp_path / "run" / "trials" / "theirs").mkdir(parents=True)
    with pytest.raises(UsageError, match="choose another name"):
        fit(lambda config: None)
    assert os.listdir(tmp_path / "run") == ["trials"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tune.TuneConfig(mode="maximize"), "mode must be one of"),
        (lambda: tune.TuneConfig(num_samples=1.5), "num_samples must be a whole number"),
        (lambda: tune.TuneConfig(scheduler=tune.schedulers.ASHAScheduler), "scheduler must be"),
        (lambda: tune.RunConfig(resume=True), "needs a name"),
        (lambda: tune.RunConfig(name="../up"), "not a directory's name"),
        (lambda: tune.RunConfig(checkpoint_config=tune.CheckpointConfig(0)), "at least 1"),
        (lambda: tune.CheckpointConfig(num_to_keep=-1), "at least 0"),
        (lambda: tune.CheckpointConfig(max_bytes="1GB"), "max_bytes must be a whole number"),
        (lambda: tune.FailureConfig(1, fail_fast=True), "allows no retries"),
        (lambda: tune.schedulers.ASHAScheduler(max_t=2, grace_period=3), "must not exceed"),
        (lambda: tune.schedulers.ASHAScheduler(reduction_factor=1), "above 1"),
        (lambda: tune.Tuner(lambda: None), "function of one argument"),
        (lambda: tune.Tuner(print, param_space=[1]), "must be a dict"),
        (lambda: waypost.init(num_cpu=2), "Did you mean 'num_cpus'"),
    ],
)
def test_bad_settings_are_refused_where_they_are_written(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_asha_needs_a_metric(fit):
    with pytest.raises(UsageError, match="needs a metric"):
        fit(lambda config: None, mode="max", scheduler=tune.schedulers.ASHAScheduler())


@pytest.mark.slow
def test_a_module_that_searches_when_imported_does_not_recurse(script, tmp_path):
    (tmp_path / "unguarded.py").write_text(
        "from waypost import tune\ndef train(config): pass\n"
        "tune.Tuner(train, run_config=tune.RunConfig(storage_path='.')).fit()\n"
    )
    assert "under `if __name__" in output_of(script("import unguarded")(), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "number"), [(os.getpid, 2), (os.getpid, 15), (os.getppid, 15), (os.getppid, 9)]
)
def test_a_signal_from_outside_is_not_the_trials_failure(fit, first_time, target, number):
    def train(config):
        if first_time():
            os.kill(target(), number)
            threading.Event().wait()

    assert fit(train).num_terminated == 1


def test_a_trial_that_is_interrupted_every_time_fails_in_the_end(fit):
    result = fit(lambda config: os.kill(os.getpid(), 15))[0]
    assert Path(result.path, "error.txt").read_text().count("SIGTERM") == 4


def test_a_missing_metric_fails_the_trial_even_if_it_catches_the_error(fit):
    def train(config):
        with contextlib.suppress(Exception):
            tune.report({"other": 1})

    assert isinstance(fit(train, metric="score")[0].error, UsageError)


def test_an_endless_search_ends_if_nothing_can_start(fit, capsys):
    trainable = tune.with_resources(lambda config: None, lambda config: {"gpu": 1})
    assert fit(trainable, num_samples=-1).num_errors == 100
    assert "could never start, so the search ends" in capsys.readouterr().err


def test_fail_fast_does_not_raise_an_earlier_runs_error(fit):
    options = {"resume": True, "max_concurrent_trials": 1}
    options["failure_config"] = tune.FailureConfig(fail_fast="raise")
    space = {"x": tune.grid_search([0, 1])}
    with pytest.raises(ZeroDivisionError):
        fit(lambda config: 1 / config["x"], space, **options)
    assert fit(lambda config: 1 / config["x"], space, **options).num_terminated == 1
