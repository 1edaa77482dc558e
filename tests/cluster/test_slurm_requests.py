"""Each usual way to ask Slurm for GPUs gives the search all of them."""

import json
import os
import subprocess
import sys

import pytest

from clusters import SlurmCluster
from support.helpers import wait_for
from waypost.tune.executors import SlurmExecutor

pytestmark = [pytest.mark.xdist_group("slurm requests"), pytest.mark.slow(seconds=4)]

# Each trial holds its GPU until all have one, so the search ends only if it finds them all.
SEARCH = """
import json, os, pathlib, sys, time
from waypost import tune
from waypost.tune.executors import SlurmExecutor

gpus, here = int(sys.argv[1]), pathlib.Path.cwd()

def train(config):
    node = os.environ["SLURMD_NODENAME"]
    (here / f"{node}-{os.environ['CUDA_VISIBLE_DEVICES']}.gpu").touch(exist_ok=False)
    while len(list(here.glob("*.gpu"))) < gpus:
        time.sleep(0.05)
    limits = (os.environ.get(f"SLURM_CPUS_{each}", 99) for each in ("ON_NODE", "PER_TASK"))
    return {"node": node, "cpus": min(map(int, limits))}

results = tune.Tuner(
    tune.with_resources(train, {"gpu": 1}),
    tune_config=tune.TuneConfig(executor=eval(sys.argv[2]), num_samples=gpus),
    run_config=tune.RunConfig(storage_path=here, verbose=0),
).fit()
assert not results.errors
(here / "cpus.json").write_text(json.dumps({r.metrics["node"]: r.metrics["cpus"] for r in results}))
"""


@pytest.fixture(scope="module")
def running_cluster(endpoint):
    hardware = "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=4000"
    settings = ["SelectTypeParameters=CR_Core_Memory", "DefMemPerCPU=200"]
    running = SlurmCluster(hardware, gpus=4, settings=settings)
    yield running
    running.close()


@pytest.fixture
def cluster(running_cluster, tmp_path):
    (tmp_path / "search.py").write_text(SEARCH)
    yield running_cluster
    running_cluster.restore()
    wait_for(lambda: not running_cluster.jobs("PD,R,CG"))


def cpus_used(directory):
    return sum(json.loads((directory / "cpus.json").read_text()).values())


@pytest.mark.parametrize(
    ("request_", "launcher", "gpus", "cpus"),
    [
        ("--nodes=2 --exclusive", "", 8, 16),
        ("--nodes=2 --exclusive --gpus=8", "", 8, 16),
        ("--nodes=2 --exclusive --gres=gpu:2", "srun --ntasks=1 --nodes=1", 8, 16),
        ("--nodes=1 --gpus=3 --cpus-per-gpu=2 --mem-per-gpu=300", "", 3, 6),
        ("--ntasks=6 --cpus-per-task=2 --gpus-per-task=1", "", 6, 12),
        ("--nodes=2 --gpus=4 --ntasks-per-gpu=2 --mem-per-cpu=100", "", 4, 8),
        ("--nodes=2 --gpus-per-node=2 --gpu-bind=single:1 --cpus-per-task=4 --mem=500", "", 4, 8),
        # A job that another job submitted inherits that one's variables.
        ("--gres=gpu:4 -c4 --hint=nomultithread", "SLURM_MEM_PER_NODE=1 SLURM_GPUS=9", 4, 4),
        ("--nodelist=n1 --ntasks=1 : --nodelist=n2 --gres=gpu:3 --cpus-per-task=4", "", 3, 4),
    ],
)
def test_inside_a_job(cluster, tmp_path, request_, launcher, gpus, cpus):
    script = f"#!/bin/sh\n{launcher} {sys.executable} search.py {gpus} 'SlurmExecutor()'\n"
    (tmp_path / "job.sh").write_text(script)
    subprocess.run(
        ["sbatch", "--output=out", *request_.split(), "job.sh"], cwd=tmp_path, check=True
    )
    wait_for(lambda: not cluster.jobs())
    assert (tmp_path / "out").read_text() == ""
    assert cpus_used(tmp_path) == cpus


@pytest.mark.parametrize(
    ("options", "gpus", "cpus"),
    [("--exclusive", 4, 8), ("--gpus=3 --cpus-per-gpu=2", 3, 6)],
)
def test_from_a_login_node(cluster, tmp_path, options, gpus, cpus):
    executor = SlurmExecutor(options=options.split())
    command = [sys.executable, "search.py", str(gpus), repr(executor)]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert cpus_used(tmp_path) == cpus


def test_idle_gpus_are_named(cluster, tmp_path):
    wrap = f"--wrap={sys.executable} search.py 5 'SlurmExecutor()'"
    subprocess.run(["sbatch", "--output=out", "--nodes=2", "--exclusive", wrap], cwd=tmp_path)
    wait_for(lambda: not cluster.jobs())
    assert "Only 5 trial(s) can run at once" in (tmp_path / "out").read_text()


def test_a_shell_that_knows_only_the_job_s_id_uses_that_job(cluster, tmp_path):
    job = cluster.ask(
        "sbatch", "--parsable", "--output=/dev/null", "--exclusive", "--wrap=sleep 100"
    )
    wait_for(lambda: cluster.jobs("R"))
    command = [sys.executable, "search.py", "4", "SlurmExecutor()"]
    environment = {**os.environ, "SLURM_JOB_ID": job}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=60)
    assert cpus_used(tmp_path) == 8
