"""Real Ray and Slurm clusters on loopback, by default of two nodes with two CPUs and two GPUs."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from support.helpers import free_port, wait_for

NODES = ("n1", "n2")
_HOST = socket.gethostname().partition(".")[0]


def kill_all(**variables):
    """Kills the processes that have all these variables in their environment."""
    victims = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if variables.items() <= process.environ().items():
                process.send_signal(signal.SIGSTOP)  # So that none sees another die.
                victims.append(process)
    for process in victims:
        with contextlib.suppress(psutil.Error):
            process.kill()


class RayCluster:
    """The head holds no trials. A trial finds its node's name in TEST_NODE."""

    def __init__(self, scratch):
        import ray
        from ray.cluster_utils import Cluster

        self.scratch = scratch
        self.nodes = {}
        health = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
        head = {"num_cpus": 0, "include_dashboard": False, "object_store_memory": 100 << 20}
        self._cluster = Cluster(True, head_node_args={**head, "_system_config": health})
        self.address = self._cluster.address
        ray.init(self.address)
        for name in NODES:
            self.start_node(name)

    def start_node(self, name, **resources):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TEST_NODE", name)
            patch.setenv("TEST_CLUSTER", str(self.scratch))
            patch.setenv("WAYPOST_CACHE_DIR", str(self.scratch / name))
            # At Ray's usual low priority, the tests that run beside these would starve the workers.
            patch.setenv("RAY_worker_niceness", "0")
            self.nodes[name] = self._cluster.add_node(
                num_cpus=2, num_gpus=2, resources=resources, object_store_memory=200 << 20
            )

    def kill_node(self, name):
        kill_all(TEST_NODE=name, TEST_CLUSTER=str(self.scratch))
        self._cluster.remove_node(self.nodes.pop(name), allow_graceful=False)
        shutil.rmtree(self.scratch / name, ignore_errors=True)

    def restore(self):
        """Undoes what a test left: extra or missing nodes, and placement groups."""
        import ray
        from ray.util.placement_group import PlacementGroup

        for name, node in list(self.nodes.items()):
            if name not in NODES or not node.remaining_processes_alive():
                self.kill_node(name)
        for name in NODES:
            if name not in self.nodes:
                self.start_node(name)
        for key, group in ray.util.placement_group_table().items():
            if group["state"] != "REMOVED":
                identity = ray.PlacementGroupID(bytes.fromhex(key))
                ray.util.remove_placement_group(PlacementGroup(identity))

    def close(self):
        import ray

        ray.shutdown()
        self._cluster.shutdown()


_SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={port}
SlurmUser=root
AuthType=auth/munge
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
AuthInfo=socket={root}/munge.socket,cred_expire=5
ReturnToService=2
KillWait=5
GresTypes=gpu
{settings}
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


def require_root():
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("Slurm's daemons need root, not a user namespace.")


class SlurmCluster:
    """A trial finds its node's name in SLURMD_NODENAME."""

    nodes = NODES
    address = "127.0.0.1"

    def __init__(self, hardware="CPUs=2", gpus=2, settings=("SelectTypeParameters=CR_CPU",)):
        require_root()
        # munged refuses a socket in a directory that not everyone can enter.
        self._root = root = Path(tempfile.mkdtemp(prefix="slurm-"))
        root.chmod(0o755)
        (root / "state").mkdir()
        (root / "munge.key").write_bytes(os.urandom(128))
        (root / "munge.key").chmod(0o400)
        lines = [f"NodeName={n} {self._place(n)} {hardware} Gres=gpu:{gpus}" for n in self.nodes]
        (root / "slurm.conf").write_text(
            _SLURM_CONF.format(
                root=root,
                host=_HOST,
                address=self.address,
                port=free_port(),
                settings="\n".join([*settings, *lines]),
            )
        )
        # Any devices will do for Slurm to hand out.
        devices = ("zero", "full", "random", "urandom")[:gpus]
        (root / "gres.conf").write_text("".join(f"Name=gpu File=/dev/{d}\n" for d in devices))
        (root / "cgroup.conf").write_text(self._cgroup_conf())
        self._patch = pytest.MonkeyPatch()
        self._patch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        self._daemons = {}
        files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self._start("munge", "munged", "-F", "-f", f"--socket={root}/munge.socket", *files)
        wait_for((root / "munge.socket").exists)
        self._start("control", "slurmctld", "-D")
        for name in self.nodes:
            self.start_node(name)

    def _place(self, name):
        return f"NodeHostname={_HOST} NodeAddr=127.0.0.1 Port={free_port()}"

    def _on_node(self, name):
        """What a command begins with to run on that node."""
        return []

    def _cgroup_conf(self):
        """Neither choice needs systemd, and older releases know only the second."""
        version = subprocess.check_output(["slurmd", "-V"], text=True).split()[-1]
        return f"CgroupPlugin={'disabled' if version >= '24.05' else 'cgroup/v1'}\n"

    def _start(self, name, *command):
        with open(self._root / f"{name}.out", "a") as log:
            self._daemons[name] = subprocess.Popen(command, stdout=log, stderr=log)

    def ask(self, *command):
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def jobs(self, states="PD,R"):
        return self.ask("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def start_node(self, name):
        self._start(name, *self._on_node(name), "slurmd", "-D", "-N", name)

        def is_up():
            assert self._daemons[name].poll() is None, (self._root / f"{name}.out").read_text()
            return self.ask("sinfo", "--noheader", f"--nodes={name}", "--format=%t") == "idle"

        wait_for(is_up)

    def kill_node(self, name):
        daemon = self._daemons.pop(name)
        kill_all(SLURMD_NODENAME=name, SLURM_CONF=os.environ["SLURM_CONF"])
        daemon.kill()
        daemon.wait()
        # Slurm would notice by itself, after minutes.
        self.ask("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=killed")

    def restore(self):
        """Undoes what a test left: jobs, and missing nodes."""
        self.ask("scancel", "--user=root")
        for name in self.nodes:
            if name not in self._daemons:
                self.start_node(name)

    def close(self):
        self.ask("scancel", "--user=root")
        kill_all(SLURM_CONF=os.environ["SLURM_CONF"])
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()
        self._patch.undo()
        shutil.rmtree(self._root, ignore_errors=True)
