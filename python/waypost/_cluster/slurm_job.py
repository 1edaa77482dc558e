"""The Slurm job that this process runs in, and how srun is asked for a part of it."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from waypost._util.errors import WaypostError

_NODE_LINE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S+ Mem=(\d+) GRES=(.*)$", re.MULTILINE)
# An entry looks like "gpu:a100:4(IDX:0-3)" or "nvme(CNT:100)".
_GRES_ENTRY = re.compile(r"([^,(]+)\((?:CNT:(\d+)|[^)]*)\)")
# srun would take these as options. They describe the job's own tasks, not an agent.
_OF_TASKS = re.compile(
    r"SLURM_(N(TASKS|PROCS|NODES)|\w+_PER_(TASK|CORE|SOCKET)|([CG]PU|TRES)_BIND|DISTRIBUTION"
    r"|LABELIO|UNBUFFEREDIO|STD(IN|OUT|ERR)MODE)|SRUN_CPUS_PER_TASK"
)
# These say how the job, or the job that submitted it, asked for its resources.
_OF_REQUEST = re.compile(r"SLURM_(GPUS|(STEP_)?GRES$|\w+_PER_GPU|MEM_PER|EXACT|EXCLUSIVE)")


@dataclass(frozen=True)
class Srun:
    """The start of a command line that runs one task, and the environment for it."""

    arguments: list[str]
    environment: dict[str, str]

    @classmethod
    def of(cls, options: list[str]) -> "Srun":
        return cls(
            ["srun", "--nodes=1", "--ntasks=1", "--export=ALL", "--mpi=none", *options],
            {name: value for name, value in os.environ.items() if not _OF_TASKS.match(name)},
        )


@dataclass(frozen=True)
class Share:
    """What the job has on one node."""

    host: str
    cpus: int | None
    memory_mib: int  # It is 0 where Slurm does not share out memory.
    gres: tuple[str, ...]  # Each has a form such as "gpu:a100:4".
    het_group: int | None  # The component, if the job is heterogeneous.

    @property
    def gpus(self) -> int:
        return sum(int(each.rpartition(":")[2]) for each in self.gres if each.startswith("gpu:"))

    def srun(self, *, job_has_gpus: bool, gpus_by_step: bool = False) -> Srun:
        """Ask for all of it by name. What a step inherits depends on how the job asked.

        If a job's nodes differ, Slurm 22.05 gets --cpus-per-task wrong, and may refuse --gres=gpu.
        It takes --gpus instead, for which Slurm 24.11 waits without end.
        """
        by_step = [each for each in self.gres if gpus_by_step and each.startswith("gpu:")]
        by_node = [each for each in self.gres if each not in by_step]
        options = {
            "--het-group": self.het_group,
            "--nodelist": self.host,
            "--gpus": ",".join(each.removeprefix("gpu:") for each in by_step) or None,
            "--gres": ",".join(by_node) or (None if by_step else "none"),
            "--job-name": "waypost",
        }
        variables = {
            "SLURM_CPUS_PER_TASK": self.cpus,
            "SLURM_MEM_PER_NODE": self.memory_mib or None,
            # The list that the task inherits is another node's.
            "CUDA_VISIBLE_DEVICES": "" if job_has_gpus and not self.gpus else None,
        }
        plain = Srun.of(["--overlap", "--whole", *_joined(options), "env", *_joined(variables)])
        kept = {k: v for k, v in plain.environment.items() if not _OF_REQUEST.match(k)}
        return Srun(plain.arguments, kept)


def _joined(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items() if value is not None]


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or None


def is_requeued() -> bool:
    return (os.environ.get("SLURM_RESTART_COUNT") or "0") != "0"


def job_name_for_commands() -> str:
    """The last task of an array has the array's own id, which commands take for all its tasks."""
    array, task = (os.environ.get(f"SLURM_ARRAY_{each}_ID") for each in ("JOB", "TASK"))
    return f"{array}_{task}" if array and task else os.environ["SLURM_JOB_ID"]


def output_of(*command: str) -> str:
    import subprocess  # Every search imports this module, and few run a command.

    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        raise WaypostError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def shares() -> list[Share]:
    """Ask Slurm what the job has now. A node that has failed is no longer listed."""
    groups = range(int(os.environ.get("SLURM_HET_SIZE") or 0)) or [None]
    return [share for group in groups for share in _shares_of(group)]


def _shares_of(group: int | None) -> list[Share]:
    suffix = "" if group is None else f"_HET_GROUP_{group}"
    job = os.environ[f"SLURM_JOB_ID{suffix}"]
    # An array's or a heterogeneous job's id gives the records of all its members.
    records = re.split(r"^(?=JobId=)", output_of("scontrol", "-d", "show", "job", job), flags=re.M)
    record = next((each for each in records if each.startswith(f"JobId={job} ")), "")
    usable_cpus = _usable_cpus(suffix)
    found = [
        Share(host, usable_cpus.get(host), int(memory), _gres(gres), group)
        for hosts, memory, gres in _NODE_LINE.findall(record)
        for host in _expand(hosts)
    ]
    if not found:
        raise WaypostError(
            f"`scontrol -d show job {job}` lists no nodes. If that job has ended, unset "
            "SLURM_JOB_ID. Waypost needs Slurm 20.11 or newer."
        )
    return found


def _usable_cpus(suffix: str) -> dict[str, int]:
    """The CPUs by host. They leave out the hardware threads that the job has declined."""
    hosts = _expand(os.environ.get(f"SLURM_JOB_NODELIST{suffix}", ""))
    # The variable has a form such as "8(x2),4".
    runs = re.findall(
        r"(\d+)(?:\(x(\d+)\))?", os.environ.get(f"SLURM_JOB_CPUS_PER_NODE{suffix}", "")
    )
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return dict(zip(hosts, counts, strict=True)) if len(hosts) == len(counts) else {}


def _expand(hosts: str) -> list[str]:
    if "[" not in hosts:
        return [host for host in hosts.split(",") if host]
    return output_of("scontrol", "show", "hostnames", hosts).split()


def _gres(text: str) -> tuple[str, ...]:
    entries = (f"{name}:{count}" if count else name for name, count in _GRES_ENTRY.findall(text))
    return tuple(each for each in entries if not each.endswith(":0"))


def seconds_left() -> float:
    text = output_of("squeue", "--noheader", f"--jobs={job_name_for_commands()}", "--format=%L")
    found = re.match(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not found:
        return 0 if text == "INVALID" else math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
