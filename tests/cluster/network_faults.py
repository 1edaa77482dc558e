"""Takes a search through a bucket outage, a partition, a lost node and a requeue.

test_network_faults.py runs this in a network namespace of its own. With --search, it is instead the
script of the batch job.
"""

import os
import socket
import sys
import time
from pathlib import Path

import waypost
from waypost import tune

STORAGE = "s3://far-away"
# The first trial must still be running when the last fault comes, even on a busy machine.
STEPS = 400


def train(config):
    import torch

    torch.distributed.init_process_group("gloo")
    network = torch.nn.Linear(64, 64)
    model = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    tune.track(network=network, optimizer=optimizer)
    hosts = [None, None]
    torch.distributed.all_gather_object(hosts, socket.gethostname())
    for _ in tune.steps(STEPS if config["lr"] < 0.05 else 5):
        x = torch.randn(8, 64)
        optimizer.zero_grad()
        (loss := (model(x) - x.flip(1)).square().mean()).backward()
        optimizer.step()
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        time.sleep(0.5 * ("SLURM_JOB_ID" in os.environ and not restarts))
        place = {"hosts": " ".join(hosts), "cwd": os.getcwd(), "restarts": restarts}
        tune.report({"loss": loss.item(), **place})


def search(executor, storage):
    keep = tune.CheckpointConfig(num_to_keep=2, checkpoint_frequency=4)
    return tune.Tuner(
        tune.with_resources(tune.with_workers(train, 2), {"cpu": 1}),
        param_space={"lr": tune.grid_search([0.01, 0.1])},
        tune_config=tune.TuneConfig(executor=executor, seed=0),
        run_config=tune.RunConfig(name="run", storage_path=storage, checkpoint_config=keep),
    ).fit()


class Observer:
    """Watches the first trial through the bucket alone, as a user on a login node does."""

    def __init__(self):
        self.durable_at_faults = []

    def newest_durable(self):
        """The metrics of its newest durable checkpoint."""
        try:
            result = waypost.open_experiment(f"{STORAGE}/run").results()[0]
        except (waypost.UsageError, IndexError):
            return None
        kept = (metrics for _, metrics in result.best_checkpoints or ())
        return max(kept, key=lambda metrics: metrics["training_iteration"], default=None)

    def wait_for_progress(self, condition=lambda metrics: True):
        from support.helpers import wait_for

        def has_advanced():
            time.sleep(0.3)
            newest = self.newest_durable()
            before = max(self.durable_at_faults, default=0)
            return newest and newest["training_iteration"] > before and condition(newest) and newest

        newest = wait_for(has_advanced, 150)
        self.durable_at_faults.append(newest["training_iteration"])
        print(f"Durable: iteration {newest['training_iteration']} on {newest['hosts']}", flush=True)
        return newest["hosts"].split()


def cause_faults(cluster, job, log):
    from support.helpers import wait_for

    observer = Observer()
    observer.wait_for_progress()
    with cluster.partitioned(cluster.nodes, ["storage"]):
        wait_for(lambda: "keeps trying" in log.read_text())

    # The job's script runs on n1, so the victim is the trial's other node.
    victim = next(host for host in observer.wait_for_progress() if host != "n1")
    with cluster.partitioned([victim]):
        wait_for(lambda: f"Node {victim} was lost" in log.read_text())
        hosts = observer.wait_for_progress(lambda metrics: victim not in metrics["hosts"])
        # The partition outlasts srun's attempt to cancel the step.
        wait_for(lambda: f"The agent on {victim} has ended" in log.read_text())
    wait_for(lambda: f"Node {victim} is in use again" in log.read_text(), 150)
    wait_for(lambda: cluster.steps_on(victim) == 1)  # The one that was cut off holds nothing.

    # Two ranks need two nodes, so the trial goes on only if the first victim is back at work.
    observer.wait_for_progress()
    cluster.kill_node(next(host for host in hosts if host != "n1"))
    observer.wait_for_progress(lambda metrics: victim in metrics["hosts"])

    cluster.ask("scontrol", "requeue", job)
    wait_for(lambda: job in cluster.jobs("PD"), 100)
    cluster.wipe_disks()
    cluster.ask("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: job not in cluster.jobs("PD,R,CG"), 200)
    assert "JobState=COMPLETED" in cluster.ask("scontrol", "show", "job", job)
    return observer.durable_at_faults


def check_outcome(durable_at_faults, scratch):
    import torch

    experiment = waypost.open_experiment(f"{STORAGE}/run")
    assert experiment.verify() == []
    waypost.init(num_cpus=2)
    for result, unbroken in zip(experiment.results(), search("local", scratch), strict=True):
        assert result.error is None
        assert list(result.metrics_dataframe.loss) == list(unbroken.metrics_dataframe.loss)
        ours, theirs = (each.checkpoint.to_dict()["network"] for each in (result, unbroken))
        assert all(torch.equal(ours[name], theirs[name]) for name in theirs)

    rows = experiment.results()[0].metrics_dataframe
    assert all(Path(cwd).is_relative_to(scratch / "disk") for cwd in rows.cwd)
    assert not list((scratch / "disk").iterdir())  # Each node has its own there.
    assert all(len(set(hosts.split())) == 2 for hosts in rows.hosts)
    assert rows.restarts.iloc[-1] == 1
    # A step that ran again replaces its row, which would then show a later attempt's start.
    starts = sorted(set(rows.training_iteration - rows.iterations_since_restore))
    print("Attempts began at", starts, "and the faults came after", durable_at_faults)
    # A requeued job reuses its step numbers, so a cancel that the partition held up may hit one.
    assert list(rows.restarts.iloc[starts]) in ([0, 0, 0, 1], [0, 0, 0, 1, 1])
    lost_node, lost_again, requeued = durable_at_faults[1], *durable_at_faults[3:]
    assert starts[1] >= lost_node and starts[2] >= lost_again and starts[3] >= requeued


def main(scratch):
    import boto3

    from network_cluster import BUCKET_ADDRESS, NetworkCluster, run
    from servers import minio

    (disk := scratch / "disk").mkdir()
    run("ip link set lo up")
    cluster = NetworkCluster(disk)
    try:
        with minio(scratch / "minio", BUCKET_ADDRESS) as port:
            os.environ["AWS_ENDPOINT_URL"] = f"http://{BUCKET_ADDRESS}:{port}"
            boto3.client("s3").create_bucket(Bucket=STORAGE.removeprefix("s3://"))
            log = scratch / "job.log"
            job = cluster.ask(
                *["sbatch", "--parsable", "--nodes=2-3", "--no-kill", "--requeue"],
                *[f"--chdir={disk}", f"--output={log}", "--open-mode=append"],
                f"--wrap=exec env HOME={disk} TMPDIR={disk} WAYPOST_CACHE_DIR={disk} "
                f"WAYPOST_NODE_TIMEOUT_S=10 {sys.executable} {__file__} --search",
            )
            check_outcome(cause_faults(cluster, job, log), scratch)
    finally:
        cluster.close()


if __name__ == "__main__":
    if sys.argv[1] == "--search":
        search("slurm", STORAGE)
    else:
        main(Path(sys.argv[1]))
