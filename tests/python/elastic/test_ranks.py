import os
import signal
import time
from pathlib import Path

import pytest

import waypost
from support.helpers import history, of, output_of, stored, wait_for
from waypost import tune
from waypost._util.errors import UsageError

pytestmark = pytest.mark.usefixtures("pickled_by_value")


@pytest.fixture(autouse=True)
def four_cpus(two_cpus):
    waypost.init(num_cpus=4)


def rank():
    return tune.get_context().get_world_rank()


def test_ranks_start_together_with_torchrun_s_variables(fit):
    def train(config):
        names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "CUDA_VISIBLE_DEVICES")
        print(*(os.environ[name] for name in names))
        tune.report({"rank": rank(), "began": time.time()})
        time.sleep(0.1)
        return {"ended": time.time()} if rank() == 0 else None

    waypost.init(num_cpus=4, num_gpus=3)
    first, second = fit(tune.with_resources(tune.with_workers(train, 2), {"gpu": 1}), num_samples=2)
    assert Path(first.path, "stdout").read_text() == "0 0 2 127.0.0.1 0,1\n"
    assert Path(first.path, "stdout.rank1").read_text() == "1 1 2 127.0.0.1 0,1\n"
    assert history(second, "rank")[0] == 0
    assert history(second, "began")[0] > first.metrics["ended"]


@pytest.mark.slow
@pytest.mark.parametrize("cap", [None, 60_000, 100])
def test_each_rank_gets_back_its_own_state(cap, fit, first_time):
    def train(config):
        import random

        own, state = random.Random(rank()), {"owner": rank(), "ballast": bytes(30_000)}
        tune.track(own=own, state=state)
        for step in tune.steps(4):
            if config and step == 2 and rank() == 2 and first_time():
                wait_for(Path("checkpoint_000001").exists)
                os.kill(os.getpid(), signal.SIGKILL)
            Path(f"{rank()} {step}").write_text(f"{own.random()} {random.random()}")
            Path(f"owner {rank()}").write_text(str(state["owner"]))
            tune.report({})

    options = {
        "seed": 0,
        "failure_config": tune.FailureConfig(1),
        "checkpoint_config": tune.CheckpointConfig(checkpoint_frequency=1, max_memory_bytes=cap),
    }
    (unbroken,) = fit(tune.with_workers(train, 3), name="unbroken", **options)
    (crashed,) = fit(tune.with_workers(train, 3), {"dies": True}, **options)
    draws = [
        [Path(each.path, f"{r} 3").read_text() for r in range(3)] for each in (unbroken, crashed)
    ]
    assert draws[0] == draws[1]
    assert len({number for line in draws[0] for number in line.split()}) == 6
    assert Path(crashed.path, "owner 2").read_text() == "2"
    assert crashed.metrics["iterations_since_restore"] == 2
    assert "Rank 2 of 3: The trial's process" in Path(crashed.path, "error.txt").read_text()


def test_trials_that_each_need_every_slot_take_turns_under_a_stop_rule(fit):
    def train(config):
        while True:
            tune.report({"ranks": tune.get_context().get_world_size()})

    waypost.init(num_cpus=2)
    results = fit(tune.with_workers(train, 2), num_samples=4, stop={"training_iteration": 3})
    assert results.num_terminated == 4
    assert [history(result, "ranks") for result in results] == [[2, 2, 2]] * 4


def test_the_files_of_all_ranks_make_one_checkpoint(fit):
    def train(config):
        with tune.staging_dir() as directory:
            Path(directory, "shards").mkdir()
            Path(directory, "shards", str(rank())).touch()
            Path(directory, "same").write_text(str(rank()))
            tune.report({}, checkpoint=tune.Checkpoint.from_directory(directory))
        tune.report({}, checkpoint=of(step=2) if rank() == 0 else None)

    results = fit(tune.with_workers(train, 3))
    (files, _), (state, _) = results[0].best_checkpoints
    assert sorted(os.listdir(Path(files.path, "shards"))) == ["0", "1", "2"]
    assert (Path(files.path, "same").read_text(), state.to_dict()) == ("0", {"step": 2})
    assert waypost.open_experiment(results.experiment_path).verify() == []


def test_a_private_copy_is_writable_and_goes_away(fit, first_time, tmp_path):
    def train(config):
        copy = tune.get_context().private_copy()
        found = Path(copy, "model").read_text() if tune.get_checkpoint() else os.listdir(copy)
        Path(copy, "model").write_text(f"{found} {rank()}")
        with tune.get_context().private_copy() as brief:
            assert brief != copy
        Path(f"copy {rank()}").write_text(copy)
        tune.report({"gone": not os.path.exists(brief)}, checkpoint=tune.Checkpoint(copy))
        assert Path(copy, "model").read_text() == f"{found} {rank()}"
        if rank() == 1 and first_time():
            raise ValueError

    (result,) = fit(tune.with_workers(train, 2), failure_config=tune.FailureConfig(1))
    texts = [Path(result.path, name, "model").read_text() for name in stored(result.path)]
    assert (texts, result.metrics["gone"]) == (["[] 0", "[] 0 0"], True)
    assert not Path(Path(result.path, "copy 1").read_text()).exists()


def fewer_reports(config):
    for _ in range(3 - rank()):
        tune.report({})


def fewer_steps(config):
    tune.track(state={})
    for _ in tune.steps(3 - rank()):
        tune.report({})


def checkpoint_on_the_wrong_rank(config):
    tune.report({}, checkpoint=of(step=1) if rank() else None)


def only_rank_0_reports(config):
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    for _ in range(3):
        torch.distributed.all_reduce(torch.ones(1))
        if rank() == 0:
            tune.report({})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "words"),
    [
        (fewer_reports, ["Rank 1 has returned", "rank 0 has made report 3"]),
        (fewer_steps, ["Rank 1 has done all its 2 step(s)", "rank 0 has done 2 step(s)"]),
        (checkpoint_on_the_wrong_rank, ["Rank 1 reported a checkpoint, and rank 0 none"]),
        (only_rank_0_reports, ["Rank 0 has made report 1", "rank 1 (at test_ranks.py:"]),
    ],
)
def test_ranks_that_disagree_are_named_and_not_retried(train, words, fit):
    (result,) = fit(tune.with_workers(train, 2), failure_config=tune.FailureConfig(-1))
    assert isinstance(result.error, UsageError)
    for each in (result.metrics["trial_id"], *words):
        assert each in str(result.error)


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["timeout_s", "trial_timeout_s"])
def test_a_rank_that_hangs_is_named(limit, fit):
    def train(config):
        import torch.distributed

        torch.distributed.init_process_group("gloo")
        tune.report({})
        if rank() == 1:
            time.sleep(1000)
        if config["others_wait_in"] == "all_reduce":
            torch.distributed.all_reduce(torch.ones(1))
        tune.report({})

    trainable = tune.with_workers(train, 3, timeout_s=3 if limit == "timeout_s" else 1000)
    space = {"others_wait_in": tune.grid_search(["report", "all_reduce"])}
    waypost.init(num_cpus=6)
    results = fit(trainable, space, trial_timeout_s=3 if limit == "trial_timeout_s" else None)
    assert len(results) == 2
    for result in results:
        assert isinstance(result.error, TimeoutError)
        assert " rank 1 (at test_ranks.py:" in str(result.error)
        assert "rank 0" not in str(result.error)
        assert result.metrics["trial_id"] in str(result.error)


@pytest.mark.slow
def test_the_cause_is_blamed_and_not_the_rank_that_lost_its_peer(fit):
    def train(config):
        import torch.distributed

        torch.distributed.init_process_group("gloo")
        tune.report({})
        if rank() == 1:
            torch.distributed.destroy_process_group()
            time.sleep(0.3)
            raise KeyError("the cause")
        torch.distributed.all_reduce(torch.ones(1))

    error = fit(tune.with_workers(train, 2))[0].error
    assert isinstance(error, KeyError)
    assert "Rank 1 of 2" in str(error)


@pytest.mark.slow
def test_warm_workers_form_a_new_process_group_after_each_pause(fit):
    def train(config):
        import torch.distributed

        torch.distributed.init_process_group("gloo")
        state = {"sum": torch.zeros(1)}
        tune.track(state=state)
        for _ in tune.steps(4):
            torch.distributed.all_reduce(own := torch.ones(1) * config["x"])
            state["sum"] += own
            tune.report({"sum": state["sum"].item()})

    results = fit(
        tune.with_workers(train, 3),
        {"x": tune.grid_search([1, 2])},
        scheduler=tune.schedulers.ASHAScheduler(max_t=4, reduction_factor=2, promote=True),
        metric="sum",
        mode="max",
        reuse_actors=True,
    )
    assert [history(result, "sum") for result in results] == [[3], [6, 12, 18, 24]]
    assert len(set(history(results[1], "pid"))) <= 3


@pytest.mark.slow
def test_a_signal_has_all_ranks_save_at_one_step(script, tmp_path):
    start = script("""
        import pathlib, sys, time, waypost

        def train(config):
            tune.track(state={})
            rank = tune.get_context().get_world_rank()
            for step in tune.steps(int(sys.argv[1])):
                with open(f"steps {rank}", "a") as file:
                    print(step, file=file)
                time.sleep(0.01 * rank)
                tune.report({})

        waypost.init(num_cpus=3)
        tune.run(tune.with_workers(train, 3), name="run", storage_path=".", resume=True)
    """)
    driver = start(10**6)
    wait_for(lambda: any(len(log.read_text()) > 10 for log in tmp_path.glob("*/trials/*/steps 2")))
    driver.terminate()
    output_of(driver, 128 + signal.SIGTERM)
    total = len(next(tmp_path.rglob("steps 0")).read_text().split()) + 3
    output_of(start(total))
    steps = [list(map(int, path.read_text().split())) for path in tmp_path.rglob("steps *")]
    assert steps == [list(range(total))] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((print, (5, 8)), "No trial of print can run.* rank 4 can never start"),
        ((print, (3, 2)), "least, most"),
        ((print, 0), "at least 1"),
        ((print, "two"), "whole number"),
        ((tune.Trainable, 2), "takes a function"),
    ],
)
def test_workers_that_cannot_be_had_are_refused(arguments, cause, fit, tmp_path):
    with pytest.raises(UsageError, match=cause):
        fit(tune.with_workers(*arguments))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("version", "is_warned"),
    [
        ("2.3.1+cu121", True),
        ("1.13.0", True),
        ("2.4.0a0+git", False),
        ("2.10.0", False),
        ("dev", False),
    ],
)
def test_a_torch_that_is_too_old_is_named(tmp_path, monkeypatch, caplog, version, is_warned):
    monkeypatch.setattr("torch.__version__", version)
    with waypost.CheckpointManager(tmp_path) as manager:
        manager.track(state={"step": 0})
    assert ("pip install 'torch>=2.4'" in caplog.text) == is_warned
