"""Which GPUs a trial gets, and what follows when they do not suffice. The devices are fake."""

import os
import sys
from pathlib import Path

import pytest

import waypost
from support.helpers import history
from waypost import tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")

TORCH = "CUDA out of memory. Tried to allocate 2.00 GiB."
RETRY = tune.FailureConfig(retry_out_of_gpu_memory=True)


@pytest.fixture(autouse=True)
def two_gpus(two_cpus):
    waypost.init(num_cpus=8, num_gpus=2)


def share():
    return tune.get_context().get_trial_resources().required_resources["GPU"]


def needs(config):
    tune.track(state=(state := {"steps": 0}))
    for step in tune.steps(4):
        if step >= 2 and share() < config["needs"]:
            raise RuntimeError(TORCH)
        state["steps"] += 1
        tune.report({"steps": state["steps"], "share": share()})


def raising(message):
    def train(config):
        try:
            raise RuntimeError(message)
        except RuntimeError as error:
            raise ValueError("Training failed.") from error

    return train


def test_only_the_trial_that_ran_out_continues_with_twice_its_share(fit, capsys):
    small, large, endless = fit(
        tune.with_resources(needs, {"gpu": 0.125}),
        {"needs": tune.grid_search([0.1, 0.5, 2])},
        failure_config=RETRY,
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
    )
    assert history(small, "share") == [0.125] * 4
    assert history(large, "share") == [0.125, 0.125, 0.5, 0.5]
    assert history(large, "steps") == [1, 2, 3, 4]
    assert large.error is None
    assert "ran out of GPU memory with 1 GPU. Use a smaller batch" in str(endless.error)
    assert "with 0.125 GPU. It runs again with 0.25 GPU." in capsys.readouterr().err


def test_a_larger_share_is_kept_and_uses_up_no_retry(fit, first_time):
    def train(config):
        if share() < 1:
            raise RuntimeError(TORCH)
        if first_time():
            raise ValueError("Once.")
        return {"share": share()}

    options = {"failure_config": tune.FailureConfig(1, retry_out_of_gpu_memory=True)}
    (result,) = fit(tune.with_resources(train, {"gpu": 0.3}), **options)
    assert result.metrics["share"] == 1


@pytest.mark.parametrize(
    "message",
    [
        "HIP out of memory. Tried to allocate 20.00 MiB.",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1024 bytes.",
    ],
)
def test_without_the_setting_the_error_names_the_cause_and_the_setting(fit, message):
    (result,) = fit(tune.with_resources(raising(message), {"gpu": 0.5}))
    assert "ran out of GPU memory with 0.5 GPU" in str(result.error)
    assert "retry_out_of_gpu_memory=True" in Path(result.path, "error.txt").read_text()


@pytest.mark.parametrize(
    ("message", "resources"),
    [
        ("DefaultCPUAllocator: can't allocate memory", {"gpu": 0.5}),
        ("CUDA error: an illegal memory access was encountered", {"gpu": 0.5}),
        ("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.", {"cpu": 1}),
    ],
)
def test_other_failures_are_not_taken_for_it(fit, message, resources):
    (result,) = fit(tune.with_resources(raising(message), resources), failure_config=RETRY)
    assert "GPU memory" not in str(result.error)
    assert Path(result.path, "error.txt").read_text().count("Training failed.\n") == 1


def test_a_separate_program_that_ran_out_is_retried(fit, tmp_path):
    marker = tmp_path / "has_failed"
    program = f"""
import pathlib, sys
if not pathlib.Path({str(marker)!r}).exists():
    pathlib.Path({str(marker)!r}).touch()
    sys.exit({TORCH!r})
print("loss=1")
"""
    trainable = tune.with_resources(tune.command([sys.executable, "-c", program]), {"gpu": 0.5})
    (result,) = fit(trainable, failure_config=RETRY, metric="loss", mode="min")
    assert (result.error, result.metrics["loss"]) == (None, 1)


def test_ranks_get_no_share_that_the_machine_cannot_hold(fit):
    trainable = tune.with_resources(tune.with_workers(raising(TORCH), 4), {"gpu": 0.25})
    (result,) = fit(trainable, failure_config=RETRY)
    assert "with 0.5 GPU. Use a smaller batch" in str(result.error)


def test_ranks_with_fractions_pick_different_gpus_by_local_rank(fit):
    def train(config):
        print(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[int(os.environ["LOCAL_RANK"])])

    results = fit(tune.with_resources(tune.with_workers(train, 2), {"gpu": 0.5}), num_samples=2)
    for result in results:
        picked = [Path(result.path, name).read_text() for name in ("stdout", "stdout.rank1")]
        assert picked == ["0\n", "1\n"]


@pytest.mark.parametrize(("ranks", "advice"), [(2, "set_device"), (3, "Ask for fewer ranks")])
def test_nccl_s_refusal_of_a_shared_gpu_is_explained(fit, ranks, advice):
    refused = raising("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000")
    (result,) = fit(tune.with_resources(tune.with_workers(refused, ranks), {"gpu": 0.5}))
    assert advice in str(result.error)


def test_on_amd_each_trial_gets_hip_s_variable(fit, monkeypatch):
    def train(config):
        return {name: os.environ[f"{name}_VISIBLE_DEVICES"] for name in ("HIP", "CUDA")}

    waypost.init(num_cpus=2)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3,1")
    results = fit(
        tune.with_resources(train, lambda config: {"cpu": 1, **config}),
        {"gpu": tune.grid_search([2, 1, 1, 0])},
        max_concurrent_trials=1,
    )
    seen = [(result.metrics["HIP"], result.metrics["CUDA"]) for result in results]
    assert seen == [("3,1", "3,1"), ("3", "3"), ("3", "3"), ("-1", "")]


def test_another_name_for_the_environment_shows_the_trial_s_own(fit):
    environ, get = os.environ, os.environ.get

    def train(config):
        return {"seen": [environ["CUDA_VISIBLE_DEVICES"], get("CUDA_VISIBLE_DEVICES")]}

    (result,) = fit(tune.with_resources(train, {"gpu": 2}))
    assert result.metrics["seen"] == ["0,1", "0,1"]
