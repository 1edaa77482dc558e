"""An argument or a variable that has no effect draws a warning, and its near misses draw none."""

import functools
import os
import re

import numpy as np
import pytest

import waypost
from support.helpers import of
from surface import lists
from waypost import UsageError, tune
from waypost._driver.argument_checks import check_trainable
from waypost._util import environment
from waypost.tune.executors import SlurmExecutor

pytestmark = pytest.mark.usefixtures("pickled_by_value")


@pytest.fixture
def topics(caplog):
    """Gives the topics of the warnings since the last call."""

    def take():
        found = re.findall(r"WAYPOST_SILENCE=(\S+) silences", caplog.text)
        caplog.clear()
        return found

    return take


def train(config, **_):
    return {"cpus": tune.get_context().get_trial_resources().head_cpus}


def tuner(trainable=train, **options):
    return tune.Tuner(trainable, run_config=tune.RunConfig(name="run", **options))


ON_TWO_CPUS = tune.with_resources(train, {"cpu": 2})


def calls_the_one_on_two(config):
    return ON_TWO_CPUS(config)


def on_memory_filesystem(storage_path):
    import fsspec

    tuner(storage_path=storage_path, storage_filesystem=fsspec.filesystem("memory"))


def assign(name):
    setattr(config := tune.TuneConfig(), name, 9)
    tune.Tuner(train, tune_config=config)


def set_up(**options):
    tune.CLIReporter(sort_by_metric=True, **options).setup(metric="loss")


@pytest.mark.parametrize(
    ("subject", "call", "mistaken", "meant"),
    [
        ("resume", lambda x: tuner(resume=x), "false", np.False_),
        ("resume", lambda x: tuner(resume=x), "AUTO+ERRORED", "AUTO"),
        ("num_sample", assign, "num_sample", "num_samples"),
        ("storage_path", lambda x: tuner(storage_path=x), "", "."),
        ("chdir", lambda x: tuner(chdir=x), "/data", 0),
        ("log_to_file", lambda x: tuner(log_to_file=x), "False", "false.log"),
        ("storage_filesystem", on_memory_filesystem, None, "bucket/runs"),
        (
            "reuse_actors",
            lambda x: tune.Tuner(train, tune_config=tune.TuneConfig(reuse_actors=x)),
            4,
            True,
        ),
        ("memory", lambda x: tune.with_resources(train, {"memory": x}), 16, 16 * 2**30),
        ("gpu", lambda x: tune.with_resources(train, {"gpu": 1, x: 2}), "GPU", "CPU"),
        (
            "with_resources",
            tuner,
            calls_the_one_on_two,
            tune.with_resources(calls_the_one_on_two, {"cpu": 2}),
        ),
        ("num_gpu", lambda x: waypost.init(**{x: 0}), "num_gpu", "local_mode"),
        ("gpus", lambda x: waypost.init(**{x: 0}), "gpus", "log_to_driver"),
        ("num_cpus", lambda x: waypost.init(num_cpus=1, resources={"cpu": x}), 2, 1),
        ("local_mode", lambda x: waypost.init(local_mode=x), True, False),
        ("runtime_env", lambda x: waypost.init(runtime_env={x: ["a"]}), "pip", "excludes"),
        (
            "local_dir",
            lambda x: tune.Tuner(train, run_config=tune.RunConfig(storage_path="a", local_dir=x)),
            "b",
            "a",
        ),
        ("requeue", lambda x: SlurmExecutor(requeue=x), "no", False),
        ("sort_by_metric", lambda x: set_up(mode=x), None, "min"),
        ("initial_validation", lambda x: tune.workloads(9, initial_validation=x), 5, True),
    ],
)
def test_a_mistaken_value_draws_a_warning(subject, call, mistaken, meant, topics):
    call(mistaken)
    assert topics() == [f"ignored:{subject}"]
    call(meant)
    assert topics() == []


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: waypost.init(4), "Pass num_cpus= by keyword"),
        (lambda: waypost.init(resources=["disk"]), "must be a dict"),
        (lambda: tune.RunConfig(local_dir=3), "must be a path"),
        (lambda: tune.register_env("name", dict), "for RLlib"),
        (lambda: tune.run(train, resume_config={"errored": "resume"}), "a ResumeConfig"),
        (
            lambda: tune.run(train, name="run", resume_config=tune.ResumeConfig(finished="resume")),
            "extend",
        ),
        (lambda: tune.run(train, checkpoint_score_attr=["loss"]), "must be a name"),
        (
            lambda: tune.with_resources(
                train, tune.PlacementGroupFactory([{"CPU": 1}] * 2, strategy="STRICT_SPREAD")
            ),
            "Use PACK or SPREAD",
        ),
    ],
)
def test_a_value_that_cannot_work_is_refused(call, words):
    with pytest.raises(UsageError, match=words):
        call()


def test_a_partial_keeps_the_resources_of_what_it_binds(fit):
    assert fit(functools.partial(ON_TWO_CPUS, data=1))[0].metrics["cpus"] == 2


@pytest.mark.parametrize(
    ("subject", "trainable", "options"),
    [
        ("with_resources", ON_TWO_CPUS, {"resources_per_trial": {"cpu": 1}}),
        ("failure_config", train, {"max_failures": 1, "failure_config": tune.FailureConfig(2)}),
        ("resume", train, {"resume": "AUTO+ERRORED", "resume_config": tune.ResumeConfig()}),
        ("keep_checkpoints_num", train, {"keep_checkpoints_num": 0}),
        (
            "num_to_keep",
            train,
            {"keep_checkpoints_num": 1, "checkpoint_config": tune.CheckpointConfig(2)},
        ),
        ("name", tune.Experiment("other", train), {}),
        ("config", tune.Experiment("run", train, config={"a": 1}), {"config": {"a": 2}}),
        (None, tune.Experiment("run", train, config={"a": 1}, max_failures=1), {}),
        (None, train, {"resources_per_trial": {"cpu": 1}, "keep_checkpoints_num": 1}),
        (None, train, {"resume": True, "resume_config": tune.ResumeConfig(unfinished="skip")}),
    ],
)
def test_run_warns_when_one_keyword_replaces_another(subject, trainable, options, topics, tmp_path):
    tune.run(trainable, name="run", storage_path=tmp_path, num_samples=0, **options)
    assert topics() == ([f"ignored:{subject}"] if subject else [])


def test_run_retries_as_its_failure_config_says(tmp_path, first_time):
    def fails_once(config):
        assert not first_time()

    analysis = tune.run(fails_once, storage_path=tmp_path, failure_config=tune.FailureConfig(1))
    assert analysis.trials[0].status == "TERMINATED"


def test_restore_warns_of_choices_that_cancel_or_are_misplaced(fit, topics):
    path = fit(train, num_samples=0).experiment_path
    tune.Tuner.restore(path, train, resume_errored=True, restart_errored=True)
    tune.Tuner.restore(path, train, {"lr": 1})
    tune.Tuner.restore(path, train, False, restart_errored=True)
    assert topics() == ["ignored:restart_errored", "ignored:resume_unfinished"]
    with pytest.raises(UsageError, match="executor must be"):
        tune.Tuner.restore(path, train, executor="elsewhere").fit()


def subclass(base, *names, **members):
    return type("Mine", (base,), {name: lambda self: None for name in names} | members)


@pytest.mark.parametrize(
    ("kind", "meant"),
    [
        (subclass(tune.Callback, "on_trial_results"), "on_trial_result"),
        (subclass(tune.Callback, "on_trial_end"), "on_trial_complete"),
        (subclass(tune.Callback, "log_trial_result"), "on_trial_result"),
        (subclass(tune.logger.LoggerCallback, "log_trial_results"), "log_trial_result"),
        (subclass(tune.logger.LoggerCallback, "log_trial_result"), None),
        (subclass(tune.Callback, "on_trial_result", "on_trial_results", "plot", "set"), None),
        (subclass(tune.Callback, "on_trial_end", setup=lambda self: self.on_trial_end()), None),
        (subclass(tune.Trainable, "step", "_setup"), "setup"),
        (subclass(tune.Trainable, "step", "save", "load_checkpoint"), "save_checkpoint"),
        (subclass(tune.Trainable, "step", "clean_up"), "cleanup"),
        (subclass(tune.Trainable, "step", train=lambda self: super().train()), "step"),
        (subclass(tune.Trainable, "train", step=lambda self: self.train()), None),
        (subclass(tune.Trainable, "step", "save", "save_checkpoint", "evaluate"), None),
    ],
)
def test_a_method_that_only_looks_like_a_hook_draws_a_warning(kind, meant, caplog):
    if issubclass(kind, tune.Callback):
        tuner(callbacks=[kind()])
    else:
        check_trainable(kind)
    assert re.findall(r"Put that code in (\w+)", caplog.text) == ([meant] if meant else [])


def test_a_cluster_names_the_arguments_that_it_has_no_use_for(fit, topics, monkeypatch):
    def search(**options):
        with pytest.raises(UsageError, match="needs srun"):
            fit(train, executor=SlurmExecutor(**options))
        return topics()

    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert search() == ["ignored:init"]
    waypost.shutdown()
    assert search(requeue=True) == ["ignored:requeue"]
    assert search(nodes=2, memory_per_node="8G") == []
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert search(nodes=2, memory_per_node="8G") == ["ignored:SlurmExecutor"]
    assert search(requeue=True, resources={"disk": 1}) == []


def test_a_clone_names_a_key_that_its_donor_lacks(fit, topics):
    space = {"lr": 1, "net": {"depth": 2}}
    (result,) = results = fit(lambda _: tune.report({}, checkpoint=of(x=1)), space)
    experiment = waypost.open_experiment(results.experiment_path)
    experiment.clone(result, config={"rl": 2, "net": {"dept": 3}})
    experiment.clone(result, config={"lr": 2, "net": {"depth": 3}})
    experiment.gc(dry_run="no")
    assert topics() == ["ignored:rl", "ignored:net/dept", "ignored:dry_run"]


def test_a_manager_checks_its_flag_and_the_environment(tmp_path, topics, monkeypatch):
    waypost.CheckpointManager(tmp_path, persist_memory=True).close()
    monkeypatch.setenv("WAYPOST_CACHE", "cache")
    waypost.CheckpointManager(tmp_path, persist_memory="no").close()
    assert topics() == ["environment:WAYPOST_CACHE", "ignored:persist_memory"]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("WAYPOST_EXIT_DEADLINE", "5", "Did you mean WAYPOST_EXIT_DEADLINE_S?"),
        ("WAYPOTS_SILENCE", "loop", "Did you mean WAYPOST_SILENCE?"),
        ("waypost_cache_dir", "cache", "Did you mean WAYPOST_CACHE_DIR?"),
        ("WAYPOST_NUM_CPUS", "4", "It reads WAYPOST_CACHE_BYTES, "),
        ("WAYPOST_SEED", "0", "TuneConfig(seed=)"),
        ("WAYPOST_SNAPSHOT_ON_DEVICE", "false", "Set it to 0 or 1"),
        ("TUNE_DISABLE_STRICT_METRIC_CHECKING", "true", "Set it to 0 or 1"),
        ("TUNE_DISABLE_STRICT_METRIC_CHECK", "1", "Did you mean TUNE_DISABLE_STRICT"),
        ("TUNE_RESULT_DIR", "runs", "RunConfig(storage_path=)"),
        ("TUNE_GLOBAL_CHECKPOINT_S", "60", "is Ray's"),
        ("TUNE_RESULT_DIR", "", None),
        ("TUNE_WARN_THRESHOLD_S", "9", None),
        ("TUNE_EPOCHS", "9", None),
        ("RAY_ADDRESS", "auto", None),
        ("WAYLAND_DISPLAY", "wayland-0", None),
        ("WAYPOST_SNAPSHOT_ON_DEVICE", "1", None),
    ],
)
def test_a_variable_that_has_no_effect_draws_a_warning(name, value, words, monkeypatch, caplog):
    monkeypatch.setenv(name, value)
    environment.warn_of_ignored_variables()
    assert words in caplog.text if words else name not in caplog.text


def test_a_search_warns_of_a_variable_once_unless_that_is_silenced(fit, topics, monkeypatch):
    monkeypatch.setenv("TUNE_RESULT_DIR", "runs")
    fit(train, num_samples=0)
    (topic,) = topics()
    monkeypatch.setenv("WAYPOST_SILENCE", topic)
    fit(train, num_samples=0)
    assert topics() == []


def test_no_listed_variable_is_taken_for_a_misspelling():
    assert sorted(environment.SETTINGS + environment.FOR_TRIALS) == lists.listed("environment")


def test_rays_variables_for_the_working_directory(fit, monkeypatch):
    monkeypatch.setenv("RAY_CHDIR_TO_TRIAL_DIR", "0")
    (result,) = fit(lambda _: {"in": [os.getcwd(), os.environ["TUNE_ORIG_WORKING_DIR"]]})
    assert result.metrics["in"] == [os.getcwd()] * 2
