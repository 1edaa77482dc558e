"""Made data/, with release 0.2. That is never made again: a later release adds a folder of its own.

It needs root, for namespaces in which no name, address or path of the machine can be seen.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from releases.v0_2 import contents

WORK = Path("/mnt/data")
NEUTRAL = """
mount -t tmpfs tmpfs /mnt; mkdir /mnt/releases; cp -r "$2" /mnt/releases; cd /mnt
hostname example; ip link set lo up; echo 0 > id
mount --bind id /proc/sys/kernel/random/boot_id
[ ! -e /etc/machine-id ] || mount --bind id /etc/machine-id
"$1" -m releases.v0_2.make --inside; find data -type d -empty -delete; cp -r data "$2"
"""


def make_all():
    # The second process compacts the journal, and a signal stops it.
    contents.train(WORK / "run", 26)
    with contextlib.suppress(SystemExit):
        contents.train(WORK / "run", 38, stop_in=28)
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    contents.search(WORK / "search")
    subprocess.run(["rm", "-rf", WORK / "search/.waypost-reserve"], check=True)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if sys.argv[1:] == ["--inside"]:
        make_all()
    elif (here / "data").exists():
        sys.exit("data/ is what release 0.2 wrote, and has to stay so.")
    else:
        namespaces = ["--uts", "--mount", "--net", "--pid", "--fork", "--mount-proc"]
        script = ["sh", "-ec", NEUTRAL, "sh", sys.executable, here]
        subprocess.run(["unshare", *namespaces, *script], check=True)
