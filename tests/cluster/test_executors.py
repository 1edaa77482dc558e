"""What holds wherever trials run."""

import collections
import os
from pathlib import Path

import numpy as np
import pytest

import waypost
from clusters import RayCluster, SlurmCluster
from support.background import in_background
from support.helpers import wait_for
from trainables import column, opened, search, sharded, writes_files
from waypost import Checkpoint, WaypostError, tune
from waypost.tune.executors import RayExecutor, SlurmExecutor

pytestmark = pytest.mark.timeout(240)


Target = collections.namedtuple("Target", "executor storage")

# A cluster's tests go to one xdist worker, which starts that cluster once.
ON_CLUSTERS = [
    pytest.param(
        kind, marks=[pytest.mark.xdist_group(f"{kind} executor"), pytest.mark.slow(seconds=4)]
    )
    for kind in ("ray", "slurm")
]


@pytest.fixture(scope="module", params=["local", *ON_CLUSTERS])
def running_cluster(request, endpoint, tmp_path_factory):
    if request.param == "local":
        yield None
        return
    is_ray = request.param == "ray"
    running = RayCluster(tmp_path_factory.mktemp("scratch")) if is_ray else SlurmCluster()
    yield running
    running.close()


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    if running_cluster:
        running_cluster.restore()


def executor_on(cluster, shared=True, wait_for_nodes_s=120):
    if isinstance(cluster, RayCluster):
        return RayExecutor(shared_storage=shared, wait_for_nodes_s=wait_for_nodes_s)
    if cluster:
        return SlurmExecutor(nodes=2, cpus_per_node=2, gpus_per_node=2, shared_storage=shared)
    waypost.init(num_cpus=4, num_gpus=4)
    return "local"


@pytest.fixture(params=["shared", "apart", "bucket"])
def target(request, cluster, tmp_path):
    if cluster is None and request.param == "apart":
        pytest.skip("One machine shares its disk with itself.")
    in_bucket = request.param == "bucket"
    storage = f"s3://{request.getfixturevalue('bucket').name}" if in_bucket else tmp_path / "runs"
    return Target(executor_on(cluster, request.param == "shared"), storage)


@pytest.fixture
def apart(cluster, tmp_path):
    return Target(executor_on(cluster, shared=False), tmp_path / "runs")


def test_results_and_checkpoints_are_those_of_one_machine(target, tmp_path):
    analysis = search(*target, space={"seconds": 0.05}, num_samples=6)
    alone = search("local", tmp_path / "alone", num_samples=6)
    assert column(analysis, "sum") == column(alone, "sum")
    for trial in analysis.trials:
        state = trial.checkpoint.to_dict()["state"]
        assert state["weights"].sum() == trial.last_result["sum"]
        assert np.array_equal(state["frozen"], np.arange(600_000.0))
    experiment = opened(target.storage)
    assert experiment.verify() == []
    if isinstance(target.storage, Path):
        assert len(list(target.storage.glob("run/trials/*/checkpoint_*"))) == 6
        assert not list(target.storage.glob("run/.waypost-staging/*"))
        is_shared = getattr(target.executor, "shared_storage", True)
        assert analysis.trials[0].last_result["cwd"].startswith(str(target.storage)) == is_shared


def test_clones_take_checkpoints_from_other_nodes(target, tmp_path):
    pbt = tune.schedulers.PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"rate": tune.uniform(0.1, 10)},
        synch=True,
    )
    options = {"scheduler": pbt, "metric": "sum", "mode": "max", "num_samples": 6}
    analysis = search(*target, space={"steps": 8}, **options)
    alone = search("local", tmp_path / "alone", space={"steps": 8}, **options)
    assert [trial.last_result["training_iteration"] for trial in analysis.trials] == [8] * 6
    assert any(frame["config/rate"].nunique() > 1 for frame in analysis.trial_dataframes.values())
    assert column(analysis, "sum") == column(alone, "sum")


def test_a_retry_finds_its_checkpoint_and_own_files_and_the_storage_gets_all(target, s3):
    (trial,) = search(*target, writes_files, num_samples=1, max_failures=1).trials
    assert trial.last_result["found"] == ["empty", "model.bin", "waypost-manifest.json"]
    assert Path(trial.checkpoint.path, "model.bin").read_bytes() == bytes(range(256)) * 20_000

    def read(name):
        if isinstance(target.storage, Path):
            return Path(trial.path, name).read_text()
        stored = s3.Object(
            target.storage.removeprefix("s3://"), f"run/trials/{trial.trial_id}/{name}"
        )
        return stored.get()["Body"].read().decode()

    assert read("own.txt") == "attempt\n" * 2
    assert read("stdout").count("said on") == 2
    assert "ValueError: Once." in read("error.txt")
    if isinstance(target.storage, Path):
        assert os.access(Path(trial.checkpoint.path, "model.bin"), os.X_OK)


def test_ranks_span_nodes_and_rescale_with_sharded_state(target, cluster):
    import torch

    trainable = tune.with_workers(sharded, (3, 4))
    with in_background(search, *target, trainable, {"ends_with": 4}, num_samples=1) as running:
        experiment = opened(target.storage)
        wait_for(lambda: running.done() or any(each.iteration for each in experiment.trials))
        experiment.rescale(experiment.trials[0], 4)
        analysis = running.result()
    (ranks,), (places,) = column(analysis, "ranks"), column(analysis, "places")
    assert ranks[-4:] == [3, 4, 4, 4]
    spread = ["n1:0", "n1:1", "n2:0", "n2:1"] if cluster else [f"here:{n}" for n in range(4)]
    assert sorted(places[-1].split()) == spread
    saved = analysis.trials[0].checkpoint.to_dict()["state"]["matrix"]
    assert torch.equal(saved, torch.arange(12 * 50_000.0).reshape(12, -1) + len(ranks))


def test_a_damaged_checkpoint_is_passed_over_and_an_initial_one_arrives(apart, tmp_path, capsys):
    def counts(config):
        count = tune.get_checkpoint().to_dict()["count"] + 1
        tune.report({"count": count}, checkpoint=Checkpoint.from_dict({"count": count}))
        tune.report({"count": count}, checkpoint=Checkpoint.from_dict({"count": count + 100}))
        assert count > 11

    initial = Checkpoint.from_dict({"count": 10}).to_directory(tmp_path / "initial")
    options = {"num_samples": 1, "restore": initial, "raise_on_failed_trial": False}
    (trial,) = search(*apart, counts, **options).trials
    Path(trial.checkpoint.path, "waypost-manifest.json").write_text("{}")
    (trial,) = search(*apart, counts, **options, resume="AUTO+ERRORED").trials
    assert (trial.status, trial.last_result["count"]) == ("TERMINATED", 12)
    assert "resumes from checkpoint_000000 instead" in capsys.readouterr().err


def test_trials_that_run_together_have_different_gpus(apart, tmp_path):
    def waits_for_peers(config):
        from trainables import node

        (tmp_path / f"{node()}-{os.environ['CUDA_VISIBLE_DEVICES']}.gpu").touch(exist_ok=False)
        wait_for(lambda: len(list(tmp_path.glob("*.gpu"))) == 4)

    search(*apart, waits_for_peers, resources_per_trial={"gpu": 1})
    assert all(path.stem[-1].isdigit() for path in tmp_path.glob("*.gpu"))


def test_ranks_with_fractions_get_different_gpus(apart):
    def train(config):
        from trainables import node

        devices = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        print(node(), devices[int(os.environ["LOCAL_RANK"])])

    trainable = tune.with_resources(tune.with_workers(train, 2), {"gpu": 0.25})
    for trial in search(*apart, trainable, num_samples=2).trials:
        assert len({path.read_text() for path in Path(trial.path).glob("stdout*")}) == 2


def test_reused_workers_share_large_parameters_and_clean_up(apart, tmp_path):
    class Sums(tune.Trainable):
        def setup(self, config, data):
            self.data = data

        def reset_config(self, config):
            return True

        def step(self):
            return {"sum": float(self.data.sum()), "done": True}

        def cleanup(self):
            (tmp_path / f"{os.getpid()}.clean").touch()

    trainable = tune.with_parameters(Sums, data=np.ones(3_000_000))
    analysis = search(*apart, trainable, num_samples=40, reuse_actors=True)
    assert column(analysis, "sum") == [[3e6]] * 40
    pids = {str(trial.last_result["pid"]) for trial in analysis.trials}
    assert len(pids) <= 4
    assert {path.stem for path in tmp_path.glob("*.clean")} == pids


def test_a_silent_trial_is_killed(apart):
    options = {"trial_timeout_s": 1, "raise_on_failed_trial": False, "num_samples": 1}
    (trial,) = search(*apart, space={"seconds": 1000}, **options).trials
    assert "trial_timeout_s" in Path(trial.path, "error.txt").read_text()


def test_what_can_never_run_ends_the_search_with_the_reason(apart, cluster):
    gives_up_soon = executor_on(cluster, shared=False, wait_for_nodes_s=5)
    with pytest.raises(WaypostError, match="5 CPU"):
        search(gives_up_soon, apart.storage, resources_per_trial={"cpu": 5})

    class Unloadable:
        def __reduce__(self):
            return __import__, ("absent_on_the_nodes",)

    held = Unloadable()
    with pytest.raises(WaypostError, match="No module named 'absent_on_the_nodes'"):
        search(*apart, lambda config: held)


def test_the_loss_of_a_node_loses_no_durable_checkpoint(target, cluster, tmp_path):
    if cluster is None:
        pytest.skip("Its only node is the controller's.")
    space = {"steps": 40, "seconds": 0.1, "fault_done": str(tmp_path / "killed")}
    with in_background(search, *target, space=space) as running:
        experiment = opened(target.storage)

        def durable_on_n1():
            return {
                result.metrics["trial_id"]: metrics["training_iteration"]
                for result in experiment.results()
                for _, metrics in result.best_checkpoints or ()
                if metrics["node"] == "n1" and metrics["training_iteration"] >= 3
            }

        durable = wait_for(durable_on_n1)
        cluster.kill_node("n1")
        (tmp_path / "killed").touch()
        analysis = running.result()
    for trial in analysis.trials:
        if trial.trial_id in durable:
            assert trial.last_result["node"] == "n2"
            assert trial.last_result["iterations_since_restore"] <= 40 - durable[trial.trial_id]
    alone = search("local", tmp_path / "alone", space={"steps": 40})
    assert column(analysis, "sum") == column(alone, "sum")
    assert experiment.verify() == []


def test_auto_search_stops_trials_on_any_node_within_its_budget(cluster, tmp_path):
    analysis = search(
        executor_on(cluster),
        tmp_path,
        space={"rate": tune.loguniform(0.01, 100), "steps": 8},
        search_alg=tune.search.AutoSearch(max_t=8),
        metric="sum",
        mode="max",
        num_samples=-1,
        iteration_budget=160,
        reuse_actors=True,
    )
    lengths = [trial.last_result.get("training_iteration", 0) for trial in analysis.trials]
    assert max(lengths) == 8
    assert sum(length < 8 for length in lengths) >= 3 and sum(lengths) <= 160 + 4
