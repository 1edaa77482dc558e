"""A search on one node of a Slurm job, which only the job's variables show."""

import shutil

import pytest

import waypost
from waypost import tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def train(config):
    return {"loss": 0}


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0,1,2,3")
    waypost.init(num_cpus=8)


@pytest.mark.parametrize(
    ("resources", "ranks", "options", "said"),
    [
        ({"cpu": 1}, None, {}, "Trials ask for no GPU"),
        ({"cpu": 4, "gpu": 1}, None, {}, "only 2 trial(s) or rank(s), which use 2 of 4 GPUs"),
        ({"cpu": 1, "gpu": 0.25}, None, {}, "which use 2 of 4 GPUs"),
        ({"gpu": 3}, None, {}, "which use 3 of 4 GPUs"),
        ({"gpu": 1}, None, {"max_concurrent_trials": 3}, "Raise max_concurrent_trials"),
        ({"gpu": 1}, None, {"num_samples": 2}, "which use 2 GPU(s). Raise num_samples"),
        ({"gpu": 1}, 3, {"num_samples": 2}, "Change the size of with_workers"),
        ({"cpu": 2, "gpu": 1}, None, {}, None),
        ({"gpu": 0.4}, None, {"num_samples": 7}, None),
        ({"gpu": 2}, None, {"max_concurrent_trials": 2}, None),
        ({"gpu": 1}, (1, 4), {"num_samples": 1}, None),
    ],
)
def test_granted_gpus_that_stay_idle_are_named(
    four_gpus, fit, capsys, resources, ranks, options, said
):
    trainable = tune.with_workers(train, ranks) if ranks else train
    fit(tune.with_resources(trainable, resources), **{"num_samples": 4, **options})
    output = capsys.readouterr().err
    assert output.count("idle:gpu") == bool(said)
    assert (said or "") in " ".join(output.split())


def test_gpus_that_are_nobody_s_grant_may_stay_idle(four_gpus, fit, capsys, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_GPUS")
    fit(tune.with_resources(train, {"gpu": 1}))
    assert "idle" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("nodes", "step", "warns"), [(2, None, True), (1, None, False), (2, 0, False)]
)
def test_nodes_that_stay_idle_are_named(fit, caplog, monkeypatch, nodes, step, warns):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", str(nodes))
    if step is not None:
        monkeypatch.setenv("SLURM_STEP_ID", str(step))
    fit(train)
    assert ("executor='slurm'" in caplog.text) == warns


class Copier(tune.Syncer):
    def sync_up(self, local_dir, remote_dir, exclude=None):
        return bool(shutil.copytree(local_dir, remote_dir, dirs_exist_ok=True))

    def sync_down(self, remote_dir, local_dir, exclude=None):
        return bool(shutil.copytree(remote_dir, local_dir, dirs_exist_ok=True))

    def delete(self, remote_dir):
        shutil.rmtree(remote_dir)
        return True


@pytest.mark.parametrize("has_syncer", [False, True])
def test_a_requeued_job_continues_its_search(fit, tmp_path, monkeypatch, has_syncer):
    sync = tune.SyncConfig(upload_dir=str(tmp_path / "archive"), syncer=Copier())
    options = {"sync_config": sync} if has_syncer else {}
    (first,) = fit(train, **options)
    if has_syncer:
        shutil.rmtree(tmp_path / "run")  # The job has moved to another node.
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    results = fit(train, num_samples=2, **options)
    assert results[0].metrics["pid"] == first.metrics["pid"]
    assert len(results) == 2
