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


def test_a_continued_search_counts_only_the_trials_that_it_has_left(four_gpus, fit, capsys):
    trainable = tune.with_resources(train, {"gpu": 1})
    fit(trainable, num_samples=4)
    fit(trainable, num_samples=5, resume=True)
    assert "Only 1 trial(s) can run at once" in " ".join(capsys.readouterr().err.split())


def test_gpus_that_are_nobody_s_grant_may_stay_idle(four_gpus, fit, capsys, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_GPUS")
    fit(tune.with_resources(train, {"gpu": 1}))
    assert "idle" not in capsys.readouterr().err


ON_NODE = "SLURM_JOB_NODELIST=n1 SLURMD_NODENAME=n1"


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        (f"{ON_NODE} SLURM_JOB_NUM_NODES=2", "trials run on only this one"),
        (f"{ON_NODE} SLURM_JOB_NUM_NODES=2 SLURM_STEP_NUM_TASKS=1", "trials run on only this one"),
        ("SLURM_JOB_NODELIST=n1", "as under salloc"),
        (f"{ON_NODE} SLURM_LOCALID=1 CUDA_VISIBLE_DEVICES=0", "each would use the same GPUs"),
        ("SLURM_RESTART_COUNT=1", "starts over since it has no name"),
        (f"{ON_NODE} SLURM_JOB_NUM_NODES=1 SLURM_RESTART_COUNT=0", None),
        (f"{ON_NODE} SLURM_JOB_NUM_NODES=2 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1", None),
        (f"{ON_NODE} SLURM_LOCALID=1 CUDA_VISIBLE_DEVICES=0 SLURM_GPUS_PER_TASK=1", None),
        (f"{ON_NODE} SLURM_LOCALID=1", None),
    ],
)
def test_a_start_that_wastes_or_overbooks_the_job_is_named(
    fit, caplog, monkeypatch, variables, said
):
    for each in variables.split():
        monkeypatch.setenv(*each.split("="))
    fit(train, name=None)
    assert len(caplog.records) == bool(said)
    assert (said or "") in caplog.text


@pytest.mark.parametrize("task", [0, 1])
def test_a_second_task_that_would_use_all_nodes_is_named(caplog, monkeypatch, task):
    waypost.shutdown()
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_PROCID", str(task))
    tune.executors.SlurmExecutor()._warn_of_unused()
    assert ("several copies" in caplog.text) == bool(task)


def test_a_trial_that_needs_more_gpus_than_the_job_has_is_told_to_request_them(four_gpus, fit):
    with pytest.raises(waypost.UsageError, match="request more GPUs for the job"):
        fit(tune.with_resources(train, {"gpu": 5}))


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
