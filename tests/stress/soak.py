"""Kills workers and controllers at random on a small disk, and fails if anything is not flat.

It mounts a tmpfs that only it can see, so it needs root or user namespaces.
"""

import argparse
import contextlib
import ctypes
import errno
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from soak_audit import audit, read_facts
from soak_gauges import bytes_to_hold, gauge_files, gauge_processes
from soak_search import BEST_KEPT, POPULATION, SLOTS, TENSOR_BYTES

MIB = 1 << 20
KINDS = ("population", "stream")
SAMPLE_SECONDS = 2
# Until then a controller still starts threads and fills its pool of buffers.
WARM_UP_SECONDS = 40
LEAST_SECONDS = 240
# Two controllers of each search live this share of the soak, so that a leak has time to show.
LONG_LIFE_SHARE = 0.3
# The pool of writers has a limit, and each thread in it has one of these.
WRITE_BUFFER_BYTES = 4 * MIB
# Beside the histories, a controller holds its scheduler's state and a buffer to rewrite a file.
CONTROLLER_OVER_READER = 3
# How far a gauge may rise between the first and the last quarter of such a life.
TOLERANCES = {
    "controller memory": 2 * MIB,
    "controller descriptors": 8,
    "controller threads": 4,
    "controller mappings": 32,
    "snapshot memory": 4 * MIB,
    "template memory": MIB,
    "template descriptors": 4,
    "processes": 2,
}
# A trial's best, its newest, one to clone from and one on its way out, all with their own weights.
MOST_CHECKPOINTS = {"population": 4 * POPULATION, "stream": BEST_KEPT + 4 * SLOTS}


class Soak:
    """One search, and the faults that it gets."""

    def __init__(self, kind, storage, logs, seed):
        self.kind, self.storage, self.seed = kind, storage, seed
        self.path = storage / kind
        self.log = logs / f"{kind}.log"
        self.random = random.Random(f"{seed} {kind}")
        self.faults = Counter()
        self.long_lives = []
        self.files = []
        self.problems = []

    def run(self, seconds):
        short_stretch = seconds * (1 - 2 * LONG_LIFE_SHARE) / 2
        for is_last in (False, True):
            until = time.monotonic() + short_stretch
            while (left := until - time.monotonic()) > 0:
                ending = self.random.choice([signal.SIGKILL] * 4 + [signal.SIGTERM])
                self.live(min(left, self.random.expovariate(1 / 5)), ending, is_short=True)
            ending = signal.SIGTERM if is_last else signal.SIGKILL
            self.long_lives.append(self.live(seconds * LONG_LIFE_SHARE, ending, is_short=False))

    def live(self, seconds, ending, is_short):
        while True:
            logged = self.log.stat().st_size if self.log.exists() else 0
            controller = self.start()
            try:
                samples = self.harass(controller, seconds, is_short)
            except BaseException:
                controller.kill()
                raise
            if not self.was_refused_for_space(controller, logged):
                self.end(controller, ending, is_short)
                return samples
            self.faults["starts refused on a full disk"] += 1

    def start(self):
        script = Path(__file__).with_name("soak_search.py")
        with self.log.open("a") as log:
            return psutil.Popen(
                [sys.executable, script, self.kind, self.storage, str(self.seed)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def was_refused_for_space(self, controller, logged):
        """A search that has begun must wait for space, but one that is starting may exit."""
        if controller.poll() is None:
            return False
        output = self.log.read_bytes()[logged:]
        return b"No space left on device" in output and b"Searching in" not in output

    def harass(self, controller, seconds, is_short):
        born, samples = time.monotonic(), []
        next_sample = SAMPLE_SECONDS
        while (age := time.monotonic() - born) < seconds and controller.poll() is None:
            if age >= next_sample:
                next_sample = age + SAMPLE_SECONDS
                gauges, files = gauge_processes(controller), gauge_files(self.path)
                self.files.append(files)
                if gauges and age >= WARM_UP_SECONDS:
                    samples.append({**gauges, "journal": files["journal"], "age": age})
            time.sleep(min(seconds - age, self.random.uniform(0, 1)))
            if self.random.random() < 0.2:
                self.kill_below(controller, is_short and self.random.random() < 0.1)
        return samples

    def kill_below(self, controller, takes_template):
        with contextlib.suppress(psutil.NoSuchProcess):
            templates = controller.children()
            victims = templates if takes_template else [w for t in templates for w in t.children()]
            if victims:
                self.random.choice(victims).kill()
                self.faults["templates killed" if takes_template else "workers killed"] += 1

    def end(self, controller, ending, is_short):
        if controller.poll() is not None:
            self.problems.append(f"A controller ended by itself, with {controller.returncode}.")
            return
        family = controller.children(recursive=True)
        controller.send_signal(ending)
        self.faults[f"controllers sent {ending.name}"] += 1
        try:
            code = controller.wait(90)
        except psutil.TimeoutExpired:
            self.problems.append(f"A controller outlived {ending.name} by 90 s.")
            controller.kill()
            controller.wait()
            return
        if code not in (-ending, 128 + ending):
            self.problems.append(f"A controller answered {ending.name} with exit status {code}.")
        if not is_short:  # After a short life, the next one starts beside what is still dying.
            self.problems += orphans_among(family)

    def report(self):
        facts = read_facts(self.path)
        counts = Counter(fact["fact"] for fact in facts)
        print(f"\n{self.kind}: " + ", ".join(f"{n} {what}" for what, n in self.faults.items()))
        names = ("created", "started", "reported", "committed", "suspended", "cloned")
        print("  facts: " + ", ".join(f"{counts[name]} {name}" for name in names))
        needed = (
            "committed",
            "dropped",
            "failed",
            "cloned" if self.kind == "population" else "finished",
        )
        self.problems += [f"The journal has no '{n}' fact." for n in needed if not counts[n]]
        self.report_storage(max(counts["reported"], 1))
        journal = gauge_files(self.path)["journal"]
        history = bytes_to_hold(self.path)
        print(f"  history in memory: {history:,} bytes, {history // counts['reported']} a report")
        for samples in self.long_lives:
            self.report_life(samples, history / journal)
        self.problems += audit(self.path)

    def report_storage(self, reports):
        last = gauge_files(self.path)
        for name in ("journal", "histories"):
            print(f"  {name}: {last[name]:,} bytes, {last[name] // reports} a report")
        # Files in staging count as other files.
        each = TENSOR_BYTES + (32 << 10)
        bounds = {
            "checkpoints": (MOST_CHECKPOINTS[self.kind] + 2) * each,
            "other files": 8 * SLOTS * each,
        }
        for name, bound in bounds.items():
            first, final = quarters(self.files, name)
            peak = max(files[name] for files in self.files)
            print(f"  {name}: {first:,.0f} -> {final:,.0f} bytes, at most {peak:,}")
            if peak > bound:
                self.problems.append(f"The {name} took {peak:,} bytes, and {bound:,} are enough.")

    def report_life(self, samples, memory_per_journal_byte):
        if len(samples) < 4:
            self.problems.append("A long life gave too few samples. Give the soak more seconds.")
            return
        print(f"  a controller that lived {samples[-1]['age']:.0f} s:")
        first, final = quarters(samples, "journal")
        history = (final - first) * memory_per_journal_byte
        first, final = quarters(samples, "controller threads")
        buffers = max(final - first, 0) * WRITE_BUFFER_BYTES
        expected = {"controller memory": history * CONTROLLER_OVER_READER + buffers}
        for name, tolerance in TOLERANCES.items():
            first, final = quarters(samples, name)
            note = f", of which history {history:,.0f}" if name in expected else ""
            print(f"    {name}: {first:,.0f} -> {final:,.0f} ({final - first:+,.0f}{note})")
            if final - first - expected.get(name, 0) > tolerance:
                self.problems.append(f"Not flat: {name} rose from {first:,.0f} to {final:,.0f}.")


def quarters(samples, name):
    """The medians of the first and of the last quarter."""
    count = max(len(samples) // 4, 1)
    parts = samples[:count], samples[-count:]
    return [statistics.median(sample[name] for sample in part) for part in parts]


def orphans_among(processes):
    _, alive = psutil.wait_procs(processes, timeout=10)
    problems = []
    for process in alive:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                problems.append(f"Process {process.pid} outlived its controller.")
                process.kill()
    return problems


def fill_disk_now_and_then(storage, seed, seconds):
    """Gives how often. The last tenth of the soak is left alone, for the searches to catch up."""
    chance = random.Random(seed)
    start, ballast = time.monotonic(), storage / "ballast"
    moments = sorted(chance.uniform(0.05, 0.9) * seconds for _ in range(int(seconds // 120) + 1))
    for moment in moments:
        time.sleep(max(start + moment - time.monotonic(), 0))
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(MIB))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        time.sleep(chance.uniform(1, 4))
        ballast.unlink()
    return len(moments)


def soak(storage, logs, seed, seconds):
    set_child_subreaper = 36  # So that an orphan becomes a child of this process.
    ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)
    soaks = [Soak(kind, storage, logs, seed) for kind in KINDS]
    with ThreadPoolExecutor(len(soaks)) as pool:
        runs = [pool.submit(each.run, seconds) for each in soaks]
        fills = fill_disk_now_and_then(storage, seed, seconds)
    for run in runs:
        run.result()
    problems = orphans_among(psutil.Process().children(recursive=True))
    disk = shutil.disk_usage(storage)
    print(f"The disk was filled {fills} times, and ends with {disk.used / MIB:.1f} MiB in use.")
    for each in soaks:
        each.report()
        problems += [f"{each.kind}: {problem}" for problem in each.problems]
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.seconds < LEAST_SECONDS:
        parser.error(f"A trend takes at least {LEAST_SECONDS} seconds to show.")
    if not arguments.in_namespace:
        unshare = ["unshare", "--mount"] + ["--map-root-user"] * (os.geteuid() != 0)
        if subprocess.run([*unshare, "true"]).returncode != 0:
            sys.exit("The soak mounts a small disk. Run it as root, or allow user namespaces.")
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv, "--in-namespace"])

    scratch = Path(tempfile.mkdtemp(prefix="waypost-soak-"))
    storage = scratch / "disk"
    storage.mkdir()
    size = 24 + int(arguments.seconds / 30)  # What is flat, and what has to grow.
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}m", "soak", storage], check=True)
    print(
        f"Soaking for {arguments.seconds:g} s on {size} MiB, with seed {arguments.seed}.",
        flush=True,
    )
    try:
        problems = soak(storage, scratch, arguments.seed, arguments.seconds)
    finally:
        shutil.copytree(storage, scratch / "experiments")
        subprocess.run(["umount", "--lazy", storage], check=True)
    if problems:
        sys.exit("\n".join(["\nFAILED", *problems[:40], f"The logs and files are in {scratch}."]))
    shutil.rmtree(scratch)
    print("\nAll is flat, every history is whole, and verify is clean.")


if __name__ == "__main__":
    main()
