import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from clusters import SlurmCluster
from faulty_proxy import FaultyProxy
from support.background import in_background
from support.helpers import is_alive, wait_for
from trainables import column, node, opened, search, steps_of
from waypost import UsageError, WaypostError, tune
from waypost.tune.executors import SlurmExecutor

pytestmark = [
    pytest.mark.timeout(240),
    pytest.mark.xdist_group("slurm"),
    pytest.mark.slow(seconds=15),
]


@pytest.fixture(scope="module")
def running_cluster(endpoint):
    running = SlurmCluster()
    yield running
    running.close()


@pytest.fixture(autouse=True)
def cluster(running_cluster):
    yield running_cluster
    try:
        wait_for(lambda: not running_cluster.jobs("PD,R,CG"))
    finally:
        running_cluster.restore()


@pytest.fixture
def replace_srun(tmp_path, monkeypatch):
    def replace(script):
        (srun := tmp_path / "srun").write_text(script)
        srun.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return replace


def saves_only_when_told(config):
    tune.track(state=(state := {"count": 0}))
    loader = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
    loader.start()
    for _ in steps_of(config):
        time.sleep(0.1)
        assert loader.is_alive()
        state["count"] += 1
        with open(f"{config['log']}/{tune.get_context().get_trial_id()}.steps", "a") as log:
            print(state["count"], file=log)
        tune.report({"node": node(), "job": os.environ["SLURM_JOB_ID"]})


def long_search(executor, directory, steps, fault_done=None, **options):
    never = tune.CheckpointConfig(checkpoint_frequency=10**6)
    space = {"steps": steps, "log": str(directory), "fault_done": fault_done}
    return search(
        executor, directory, saves_only_when_told, space, checkpoint_config=never, **options
    )


def steps_made(directory):
    return [list(map(int, path.read_text().split())) for path in directory.glob("*.steps")]


def submit(directory, call, *options):
    script = f"""#!/bin/sh
exec {sys.executable} -c 'from test_on_slurm import *; {call}'
"""
    command = ["sbatch", "--parsable", "--nodes=2", "--exclusive", "--open-mode=append", *options]
    return subprocess.check_output(command, input=script, text=True, cwd=directory).strip()


def test_a_job_uses_all_its_nodes_saves_at_its_time_limit_and_continues_when_requeued(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("WAYPOST_EXIT_DEADLINE_S", "35")  # The job then saves 15 s into its minute.
    call = f'long_search(SlurmExecutor(requeue=True), "{tmp_path}", 160, resume=False)'
    job = submit(tmp_path, call, "--time=1")
    wait_for(lambda: job not in cluster.jobs("PD,R,CG"), 200)
    output = (tmp_path / f"slurm-{job}.out").read_text()
    assert "about to reach its time limit" in output
    assert steps_made(tmp_path) == [list(range(1, 161))] * 4, output
    assert {nodes[0] for nodes in column(tune.ExperimentAnalysis(tmp_path / "run"), "node")} == {
        "n1",
        "n2",
    }


def test_the_signal_that_a_job_asked_for_saves_all_trials(cluster, tmp_path):
    job = submit(tmp_path, f'long_search("slurm", "{tmp_path}", 10_000)', "--gpus-per-node=2")
    wait_for(lambda: len(steps_made(tmp_path)) == 4)
    cluster.ask("scancel", "--signal=USR1", job)
    wait_for(lambda: job not in cluster.jobs())
    assert "ExitCode=138" in cluster.ask("scontrol", "show", "job", job)
    saved = [each.checkpoint.to_dict()["state"]["count"] for each in opened(tmp_path).results()]
    assert sorted(saved) == sorted(made[-1] for made in steps_made(tmp_path))


def test_the_last_task_of_an_array_requeues_only_itself(cluster, tmp_path):
    (tmp_path / "job.sh").write_text(f"""#!/bin/sh
[ $SLURM_ARRAY_TASK_ID = 0 ] && exec sleep 100
exec {sys.executable} -c 'from test_on_slurm import *
long_search(SlurmExecutor(requeue=True), "{tmp_path}", 10_000, num_samples=1)'
""")
    array = cluster.ask(
        "sbatch", "--parsable", "--array=0-1", f"--chdir={tmp_path}", tmp_path / "job.sh"
    )
    wait_for(lambda: any(len(made) > 1 for made in steps_made(tmp_path)))
    cluster.ask("scancel", "--batch", "--signal=USR1", f"{array}_1")
    wait_for(lambda: cluster.jobs("PD"))
    assert (cluster.jobs("R"), cluster.jobs("PD")) == ([f"{array}_0"], [f"{array}_1"])
    cluster.ask("scancel", array)


def test_from_a_login_node_a_job_whose_time_is_up_is_replaced(cluster, tmp_path):
    executor = SlurmExecutor(partition="main", account="lab", time="10", cpus_per_node=2)
    warned = tmp_path / "warned"
    with in_background(long_search, executor, tmp_path, 40, str(warned), num_samples=2) as running:
        wait_for(lambda: len(steps_made(tmp_path)) == 2)
        assert cluster.ask("squeue", "--noheader", "--format=%P %a %l %C") == "main lab 10:00 2"
        cluster.ask("scancel", "--signal=USR1", *cluster.jobs())
        warned.touch()
        analysis = running.result()
    assert [len(set(jobs)) for jobs in column(analysis, "job")] == [2, 2]
    assert steps_made(tmp_path) == [list(range(1, 41))] * 2
    assert analysis.trials[0].last_result["hostname"] == analysis.trials[0].last_result["node"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_running_and_queued_jobs_end_with_the_driver(cluster, tmp_path, number):
    executor = "SlurmExecutor(nodes=3, cpus_per_node=2)"
    call = f"from test_on_slurm import *; long_search({executor}, '{tmp_path}', 10_000)"
    driver = subprocess.Popen([sys.executable, "-c", call])
    wait_for(lambda: len(steps_made(tmp_path)) == 4 and cluster.jobs("PD"))
    driver.send_signal(number)
    assert driver.wait() == (143 if number == signal.SIGTERM else -number)
    wait_for(lambda: not cluster.jobs(), 20)


def test_an_agent_that_starts_during_an_outage_waits_for_the_bucket(
    bucket, server, tmp_path, output_so_far
):
    with FaultyProxy(server) as of_nodes:
        of_nodes.fault = lambda request: "reset"
        prolog = tmp_path / "prolog"
        prolog.write_text(
            f"#!/bin/sh\necho export AWS_ENDPOINT_URL=http://127.0.0.1:{of_nodes.port}"
        )
        prolog.chmod(0o755)
        executor = SlurmExecutor(options=[f"--task-prolog={prolog}"])
        with in_background(search, executor, f"s3://{bucket.name}", num_samples=1) as running:
            wait_for(lambda: "out of reach" in output_so_far())
            of_nodes.reset()
            assert column(running.result(), "training_iteration") == [[1, 2, 3, 4, 5, 6]]


def test_the_only_agent_of_a_job_is_replaced_although_that_fails_at_first(
    cluster, tmp_path, replace_srun
):
    # This srun fails the second to fourth time, which takes longer than a stuck search waits.
    replace_srun(f"""#!/bin/sh
echo >> {tmp_path}/calls
case $(wc -l < {tmp_path}/calls) in 2|3|4) exit 1;; esac
exec {shutil.which("srun")} "$@"
""")
    call = f'long_search("slurm", "{tmp_path}", 20, "{tmp_path}/killed", num_samples=1)'
    job = submit(tmp_path, call, "--nodes=1")
    wait_for(lambda: steps_made(tmp_path))
    cluster.ask("scancel", "--signal=KILL", f"{job}.0")
    (tmp_path / "killed").touch()
    wait_for(lambda: job not in cluster.jobs())
    assert "is in use again" in (tmp_path / f"slurm-{job}.out").read_text()
    assert opened(tmp_path).results()[0].metrics["training_iteration"] == 20


def hangs_its_first_agent(config):
    if not (noted := Path(config["log"], "pids")).exists():
        parents = psutil.Process().parents()
        agent = next(each for each in parents if "slurm_agent" in " ".join(each.cmdline()))
        noted.write_text(f"{os.getpid()} {agent.pid}")
        agent.suspend()
        time.sleep(600)
    wait_for(lambda: not any(is_alive(int(pid)) for pid in noted.read_text().split()))
    tune.report({"is_alone": True})


def test_a_new_agent_ends_the_one_that_slurm_could_not_cancel(
    cluster, tmp_path, monkeypatch, replace_srun
):
    # Stopping this srun does not reach its step, as when the node is cut off.
    replace_srun(f"""#!/bin/sh
exec 3<&0
{shutil.which("srun")} "$@" <&3 2>/dev/null &
wait
""")
    monkeypatch.setenv("WAYPOST_NODE_TIMEOUT_S", "10")
    space = f'{{"log": "{tmp_path}"}}'
    call = f'search("slurm", "{tmp_path}", hangs_its_first_agent, {space}, num_samples=1)'
    job = submit(tmp_path, call, "--nodes=1")
    wait_for(lambda: job not in cluster.jobs("PD,R,CG"), 200)
    (result,) = opened(tmp_path).results()
    assert result.metrics.get("is_alone"), (tmp_path / f"slurm-{job}.out").read_text()


def test_mistakes_are_named(tmp_path, monkeypatch, capfd):
    with pytest.raises(WaypostError, match="does not fit"):
        search("slurm", tmp_path / "gpu", resources_per_trial={"gpu": 1})
    assert "gpus_per_node" in capfd.readouterr().err
    with pytest.raises(WaypostError, match="invalid partition specified: absent"):
        search(SlurmExecutor(partition="absent"), tmp_path)
    with monkeypatch.context() as patch, pytest.raises(WaypostError, match="NotADirectoryError"):
        patch.setenv("WAYPOST_CACHE_DIR", "/dev/null/cache")
        search(SlurmExecutor(shared_storage=False), tmp_path)
    with pytest.raises(UsageError, match="needs a name"):
        search(SlurmExecutor(requeue=True), tmp_path, name=None, resume=False)
    with pytest.raises(UsageError, match="options must be a list"):
        SlurmExecutor(options="--qos=high")
    with pytest.raises(UsageError, match="'local', 'ray', 'slurm'"):
        tune.TuneConfig(executor="kubernetes")
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="needs srun"):
        patch.setenv("PATH", "")
        search("slurm", tmp_path)
