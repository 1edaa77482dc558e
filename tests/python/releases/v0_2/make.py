"""Made data/ and killed/ with release 0.2. They are never made again: a later release adds its own.

It needs root, for namespaces in which no name, address or path of the machine can be seen.
"""

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import waypost
from releases.v0_2 import contents, searches

NEUTRAL = """
mount -t tmpfs tmpfs /mnt; mkdir /mnt/releases; cp -r "$2" /mnt/releases; cd /mnt
hostname example; ip link set lo up; echo 0 > id
mount --bind id /proc/sys/kernel/random/boot_id
[ ! -e /etc/machine-id ] || mount --bind id /etc/machine-id
"$1" -m releases.v0_2.make "$3"; find "$3" -type d -empty -delete; cp -r "$3" "$2"
"""


def make_data(work):
    # The second process compacts the journal, and a signal stops it.
    contents.train(work / "run", 26)
    with contextlib.suppress(SystemExit):
        contents.train(work / "run", 38, stop_in=28)
    contents.search(work / "search")
    shutil.rmtree(work / "search/.waypost-reserve")


def run_until_killed(path):
    from fsspec.implementations.dirfs import DirFileSystem

    os.environ["KILL"] = str(os.getpid())
    is_bucket = path.name == "bucket"
    storage = (
        {"storage_filesystem": DirFileSystem("/", target_protocol="file")} if is_bucket else {}
    )
    searches.tuner(path, **storage).fit()


def make_killed(work):
    waypost.init(num_cpus=2)
    stored = {}
    for name in searches.OPTIONS:
        path = work / name
        driver = multiprocessing.get_context("fork").Process(target=run_until_killed, args=[path])
        driver.start()
        driver.join()
        assert driver.exitcode == -signal.SIGKILL, name
        experiment = waypost.open_experiment(path)
        experiment.gc()  # It releases the claim, which another machine would have to wait out.
        stored[name] = searches.summary(experiment)
        shutil.rmtree(path / ".waypost-reserve", ignore_errors=True)
    (work / "expected.json").write_text(json.dumps(stored, indent=1) + "\n")
    (work / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    here, makers = Path(__file__).resolve().parent, {"data": make_data, "killed": make_killed}
    if folder := "".join(sys.argv[1:]):
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        makers[folder](Path("/mnt", folder))
    elif not (missing := [name for name in makers if not (here / name).exists()]):
        sys.exit("data/ and killed/ are what release 0.2 wrote, and have to stay so.")
    else:
        namespaces = ["--uts", "--mount", "--net", "--pid", "--fork", "--mount-proc"]
        for folder in missing:
            script = ["sh", "-ec", NEUTRAL, "sh", sys.executable, here, folder]
            subprocess.run(["unshare", *namespaces, *script], check=True)
