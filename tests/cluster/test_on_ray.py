import contextlib
import shutil
import socket
import subprocess
import sys
import time

import fsspec
import psutil
import pytest
import ray

import waypost
from clusters import RayCluster
from support.background import in_background
from support.helpers import wait_for
from trainables import column, opened, search, walk
from waypost import WaypostError, tune
from waypost._cluster import ray_groups

pytestmark = [
    pytest.mark.timeout(240),
    pytest.mark.xdist_group("ray"),
    pytest.mark.slow(seconds=10),
]


@pytest.fixture(scope="module")
def running_cluster(endpoint, tmp_path_factory):
    running = RayCluster(tmp_path_factory.mktemp("scratch"))
    yield running
    running.close()


@pytest.fixture(autouse=True)
def cluster(running_cluster):
    yield running_cluster
    running_cluster.restore()


def groups(state):
    return [each for each in ray.util.placement_group_table().values() if each["state"] == state]


def agents(cluster):
    """The agents' processes, apart from those of the clusters that other xdist workers run."""
    ours = str(cluster.scratch)
    named = [each for each in psutil.process_iter(["name"]) if "Waypost" in each.info["name"]]
    found = []
    for process in named:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.environ().get("TEST_CLUSTER", ours) == ours:
                found.append(process)
    return found


def test_a_paused_trial_holds_no_placement_group(cluster, tmp_path):
    space = {"steps": 10_000, "seconds": 0.02}
    resources = {"resources_per_trial": {"cpu": 1, "memory": 1 << 20}}
    with in_background(search, "ray", tmp_path, space=space, num_samples=2, **resources) as running:
        experiment = opened(tmp_path)
        wait_for(lambda: sum(trial.iteration > 0 for trial in experiment.trials) == 2)
        assert [each["bundles"][0] for each in groups("CREATED")] == [
            {"CPU": 1, "memory": 1 << 20}
        ] * 2
        experiment.pause(experiment.trials[0])
        wait_for(lambda: len(groups("CREATED")) == 1)
        experiment.stop(experiment.trials)
        running.result()
    wait_for(lambda: not groups("CREATED") and not groups("PENDING") and not agents(cluster))


def test_the_autoscaler_sees_what_waits_and_a_new_node_is_used(cluster, tmp_path):
    resources = {"resources_per_trial": {"special": 1}}
    with in_background(search, "ray", tmp_path, num_samples=3, **resources) as running:
        wait_for(lambda: len(groups("PENDING")) == 3)
        assert groups("PENDING")[0]["bundles"] == {0: {"special": 1}}
        cluster.start_node("n3", special=1)
        assert column(running.result(), "node") == [["n3"] * 6] * 3


def test_trials_wait_visibly_for_what_another_job_holds(cluster, tmp_path, output_so_far):
    others = ray.util.placement_group([{"CPU": 2}] * 2)
    assert others.wait()
    waypost.init(cluster.address)
    with in_background(search, None, tmp_path) as running:
        wait_for(lambda: "has yet to place 4 trial(s)" in output_so_far())
        ray.util.remove_placement_group(others)
        assert {nodes[0] for nodes in column(running.result(), "node")} <= {"n1", "n2"}


def test_a_killed_controller_with_a_wiped_disk_continues_from_the_bucket(
    cluster, bucket, proxy, tmp_path
):
    storage = f"s3://{bucket.name}"
    space = {"steps": 40, "seconds": 0.1, "fault_done": str(tmp_path / "killed")}
    program = (
        f"import waypost, trainables; waypost.init({cluster.address!r}); "
        f"trainables.search(None, {storage!r}, space={space})"
    )
    driver = subprocess.Popen([sys.executable, "-c", program])

    def durable():
        keys = [each.key.split("/") for each in bucket.objects.all() if "manifest" in each.key]
        return {key[2]: int(key[3][-6:]) + 1 for key in keys}

    wait_for(lambda: len(durable()) == 4 and min(durable().values()) >= 5)
    assert not list(tmp_path.glob("cache/**/checkpoint_*"))
    driver.kill()
    driver.wait()
    wait_for(lambda: not groups("CREATED") and not agents(cluster))
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "killed").touch()
    saved = durable()
    analysis = search("ray", storage, space=space)
    for trial in analysis.trials:
        assert trial.last_result["iterations_since_restore"] == 40 - saved[trial.trial_id]
    alone = search("local", tmp_path, space={"steps": 40})
    assert column(analysis, "sum") == column(alone, "sum")
    assert not list(cluster.scratch.glob("*/agents/*/*"))


def test_nodes_wait_out_an_outage_of_thirty_seconds(bucket, proxy, tmp_path):
    storage = f"s3://{bucket.name}"

    def together(config):
        """The outage must not begin while a node's agent is still starting."""
        (tmp_path / f"{tune.get_context().get_trial_id()}.started").touch()
        wait_for(lambda: len(list(tmp_path.glob("*.started"))) == 4)
        walk(config)

    space, saves = {"steps": 20, "seconds": 0.1}, tune.CheckpointConfig(1, checkpoint_frequency=1)
    with in_background(search, "ray", storage, together, space, checkpoint_config=saves) as running:
        wait_for(lambda: any("manifest" in each.key for each in bucket.objects.all()))
        until = time.monotonic() + 30
        proxy.fault = lambda request: "503" if time.monotonic() < until else None
        analysis = running.result()
    assert time.monotonic() > until
    assert column(analysis, "sum") == column(search("local", tmp_path, space={"steps": 20}), "sum")
    assert opened(storage).verify() == []


def test_own_files_leave_a_node_by_period_and_checkpoint_unless_syncing_is_off(tmp_path):
    def writes(config):
        stored = tmp_path.joinpath(config["name"], "trials", tune.get_context().get_trial_id())
        with open("early.txt", "w"):
            pass
        if config["name"] == "by_period":
            wait_for((stored / "early.txt").exists)
        tune.report({"seen": (stored / "early.txt").exists()})
        tune.report({}, checkpoint=waypost.Checkpoint.from_dict({"a": 1}))
        wait_for((stored / "checkpoint_000000").exists)
        tune.report({"seen": (stored / "early.txt").exists()})

    apart = tune.executors.RayExecutor(shared_storage=False)
    for name, settings, expected in [
        ("by_period", {"sync_period": 1}, [True, True, True]),
        ("by_checkpoint", {}, [False, True, True]),
        ("at_the_end", {"sync_on_checkpoint": False}, [False, False, True]),
        ("never", {"syncer": None}, [False, False, False]),
    ]:
        options = {"name": name, "num_samples": 1, "sync_config": tune.SyncConfig(**settings)}
        ((first, _, last),) = column(
            search(apart, tmp_path, writes, {"name": name}, **options), "seen"
        )
        assert [first, last, any(tmp_path.glob(f"{name}/trials/*/early.txt"))] == expected, name


def test_an_elastic_trial_makes_do_with_what_another_job_and_a_lost_node_leave(
    cluster, tmp_path, output_so_far
):
    def counts(config):
        tune.track(state=(state := {"count": 0}))
        for _ in tune.steps():
            time.sleep(0.02)
            state["count"] += 1
            tune.report(state)

    others = ray.util.placement_group([{"CPU": 1}])
    assert others.wait()
    elastic = {"scheduler": tune.schedulers.ElasticScheduler(), "num_samples": 1}
    trainable = tune.with_workers(counts, (1, 4))
    with in_background(search, "ray", tmp_path, trainable, **elastic) as running:
        experiment = opened(tmp_path)
        wait_for(lambda: experiment.trials and experiment.trials[0].iteration)
        earlier = output_so_far().count("at most 3 rank")
        experiment.rescale(experiment.trials[0], 4)
        wait_for(lambda: output_so_far().count("at most 3 rank") > earlier)
        ray.util.remove_placement_group(others)
        experiment.rescale(experiment.trials[0], 3)
        wait_for(lambda: [len(each["bundles"]) for each in groups("CREATED")] == [3])
        cluster.kill_node("n1")
        wait_for(lambda: [len(each["bundles"]) for each in groups("CREATED")] == [2])
        reached = experiment.trials[0].iteration
        wait_for(lambda: experiment.trials[0].iteration > reached + 5)
        experiment.stop(experiment.trials)
        (counted,) = column(running.result(), "count")
    assert counted == list(range(1, len(counted) + 1))


@pytest.mark.parametrize(("owner", "name"), [(ray_groups, "_gpus_here"), (ray, "put")])
def test_a_slow_worker_or_payload_is_no_reason_to_shrink(
    owner, name, tmp_path, monkeypatch, output_so_far
):
    usual = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: time.sleep(7) or usual(*arguments))
    trainable = tune.with_resources(tune.with_workers(lambda config: {}, (1, 2)), {"gpu": 1})
    elastic = {"scheduler": tune.schedulers.ElasticScheduler(), "num_samples": 2}
    search("ray", tmp_path, trainable, **elastic)
    assert "found no room" not in output_so_far()


def test_only_the_trial_that_is_too_large_fails_and_a_policy_gets_a_node_at_most(tmp_path):
    gives_up_soon = tune.executors.RayExecutor(wait_for_nodes_s=3)
    trainable = tune.with_resources(walk, lambda config: {"cpu": config["cpus"]})
    options = {"num_samples": 1, "raise_on_failed_trial": False}
    analysis = search(
        gives_up_soon, tmp_path, trainable, {"cpus": tune.grid_search([1, 3, 1])}, **options
    )
    assert [trial.status for trial in analysis.trials] == ["TERMINATED", "ERROR", "TERMINATED"]

    def grows(config):
        tune.track(state={})
        for _ in tune.steps(4):
            tune.report(tune.get_context().get_trial_resources().required_resources)

    sharing = tune.schedulers.ResourceChangingScheduler()
    analysis = search("ray", tmp_path, grows, name="grows", num_samples=1, scheduler=sharing)
    assert column(analysis, "CPU")[0][-1] == 2


def test_storage_that_only_the_driver_has_is_refused():
    with pytest.raises(WaypostError, match="must reach the same storage"):
        search("ray", "runs", storage_filesystem=fsspec.filesystem("memory"))


def test_what_comes_too_late_for_a_connected_ray_is_named(cluster, caplog):
    waypost.init(cluster.address, ignore_reinit_error=True)
    tune.executors.RayExecutor(address="auto")._warn_of_unused()
    assert "SILENCE" not in caplog.text
    with socket.create_server(("127.0.0.1", 0)) as own:
        waypost.init(other := f"127.0.0.1:{own.getsockname()[1]}", runtime_env={})
    assert f"so address={other!r} has no effect" in caplog.text
    assert "ignores runtime_env" in caplog.text
