"""What the soak measures: a controller's processes, and an experiment's files."""

import contextlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil


def private_bytes(pid):
    """Heap and stacks. Mapped libraries and snapshot buffers are left out."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return sum(int(fields.get(name, "0").split()[0]) << 10 for name in ("RssAnon", "VmSwap"))


def gauge_processes(controller):
    """None if one of them has just gone."""
    try:
        templates = controller.children()
        targets = [
            f"/proc/{controller.pid}/fd/{n}" for n in os.listdir(f"/proc/{controller.pid}/fd")
        ]
        snapshots = 0
        for target in targets:
            with contextlib.suppress(OSError):
                snapshots += os.stat(target).st_size * ("memfd:" in os.readlink(target))
        return {
            "controller memory": private_bytes(controller.pid),
            "controller descriptors": len(targets),
            "controller threads": controller.num_threads(),
            "controller mappings": len(
                Path(f"/proc/{controller.pid}/maps").read_text().splitlines()
            ),
            "snapshot memory": snapshots,
            "template memory": sum(private_bytes(each.pid) for each in templates),
            "template descriptors": sum(each.num_fds() for each in templates),
            "processes": len(controller.children(recursive=True)),
        }
    except (OSError, psutil.Error):
        return None


def _kind_of(parts):
    if parts[0] == "journal":
        return "journal"
    if parts[0].startswith("pbt_policy_"):
        return "histories"
    if parts[0] != "trials":
        return "other files"
    if parts[2].startswith("checkpoint_"):
        return "checkpoints"
    is_history = parts[2] in ("params.json", "result.json", "progress.csv", "error.txt")
    return "histories" if is_history or parts[2].startswith("events.out.") else "other files"


def gauge_files(experiment):
    """Bytes by kind. The journal and the histories have to grow, and the rest must not."""
    sizes = Counter(dict.fromkeys(("journal", "histories", "checkpoints", "other files"), 0))
    seen = set()
    for directory, _, names in os.walk(experiment):
        inside = Path(directory).relative_to(experiment).parts
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                info = os.stat(os.path.join(directory, name))
                if info.st_ino not in seen:
                    seen.add(info.st_ino)
                    sizes[_kind_of((*inside, name))] += info.st_size
    return dict(sizes)


def bytes_to_hold(experiment):
    """The memory that a fresh process needs for what the journal says, which is no leak."""
    command = [sys.executable, __file__, str(experiment)]
    return int(subprocess.run(command, check=True, capture_output=True).stdout)


if __name__ == "__main__":
    import ctypes

    from waypost import open_experiment

    def in_use():
        ctypes.CDLL(None).malloc_trim(0)
        return private_bytes(os.getpid())

    before = in_use()
    held = open_experiment(sys.argv[1]).results()
    print(in_use() - before)
