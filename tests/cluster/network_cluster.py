"""A Slurm cluster whose nodes share only a network.

Each node has namespaces of its own for the network, the host name and the mounts, and so a disk
that no other sees. One link leads to the other nodes, and a slow, lossy one to the bucket. Create
it in a network namespace that nothing else uses.
"""

import contextlib
import subprocess
from pathlib import Path

import psutil

from clusters import SlurmCluster
from support.helpers import wait_for

BUCKET_ADDRESS = "10.9.1.100"

_SUBNETS = {"cluster": "10.9.0", "storage": "10.9.1"}
_SLOW = "root tbf rate 5mbit burst 16k latency 200ms"
_LOSSY = "-m statistic --mode random --probability 0.02 -j DROP"


def run(commands, prefix=()):
    subprocess.run([*prefix, "sh", "-ec", commands], check=True)


class NetworkCluster(SlurmCluster):
    nodes = ("n1", "n2", "n3")
    address = "10.9.0.100"

    def __init__(self, disk):
        self._disk = disk
        self._holders = {}
        for link, subnet in _SUBNETS.items():
            # A bridge otherwise borrows a node's MAC address, and goes silent when that node does.
            run(f"""
                ip link add name {link} address 02:00:00:00:00:01 type bridge
                ip address add {subnet}.100/24 dev {link}
                ip link set {link} up""")
        # Slurm then leaves a partition to Waypost, as it does for its usual five minutes.
        super().__init__("CPUs=1", 1, ["SelectTypeParameters=CR_CPU", "SlurmdTimeout=0"])

    def _place(self, name):
        return f"NodeHostname={name} NodeAddr={_SUBNETS['cluster']}.{name[1:]}"

    def _on_node(self, name):
        return ["nsenter", f"--target={self._holders[name].pid}", "--net", "--uts", "--mount"]

    def start_node(self, name):
        holder = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sleep", "infinity"])
        self._holders[name] = holder
        wait_for(lambda: psutil.Process(holder.pid).name() == "sleep")
        inside = self._on_node(name)
        for link, subnet in _SUBNETS.items():
            run(f"""
                ip link add name {link}-{name} type veth peer name {link} netns {holder.pid}
                ip link set {link}-{name} master {link} up""")
            run(f"ip address add {subnet}.{name[1:]}/24 dev {link}; ip link set {link} up", inside)
        run(f"tc qdisc add dev storage-{name} {_SLOW}")
        run(
            f"""
            ip link set lo up
            hostname {name}
            mount -t tmpfs none {self._disk}
            tc qdisc add dev storage {_SLOW}
            iptables -A INPUT -i storage {_LOSSY}""",
            inside,
        )
        run(f"iptables -A INPUT -s {_SUBNETS['storage']}.{name[1:]} {_LOSSY}")
        super().start_node(name)

    @contextlib.contextmanager
    def partitioned(self, names, links=("cluster", "storage")):
        """Packets vanish on those links, and neither end is told."""
        ends = [(link, f"{link}-{name}") for link in links for name in names]
        run("\n".join(f"ip link set {end} nomaster" for _, end in ends))
        yield
        run("\n".join(f"ip link set {end} master {link}" for link, end in ends))

    def kill_node(self, name):
        """As a power cut: nothing gets to say goodbye, and the disk is gone."""
        run("\n".join(f"ip link delete {link}-{name}" for link in _SUBNETS))
        self._kill_processes_of(name)
        super().kill_node(name)

    def wipe_disks(self):
        for name in self._holders:
            run(f"find {self._disk} -mindepth 1 -delete", self._on_node(name))

    def steps_on(self, name):
        """How many of a job's steps have a process on the node."""
        steps = set()
        for process in self._processes_of(name):
            with contextlib.suppress(psutil.Error):
                steps.add(process.environ().get("SLURM_STEP_ID"))
        return len(steps - {None})

    def _processes_of(self, name):
        network = Path(f"/proc/{self._holders[name].pid}/ns/net").readlink()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == network:
                    yield process

    def _kill_processes_of(self, name):
        for process in self._processes_of(name):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._holders.pop(name).wait()

    def close(self):
        for name in list(self._holders):
            self._kill_processes_of(name)
        super().close()
