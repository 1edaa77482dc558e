"""A load skips what `latest` has just checked, and is still never wrong."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

from support.helpers import flip_last_byte, of
from waypost import CheckpointManager, DamagedError

SIZE = 4 << 20


@pytest.fixture
def manager(tmp_path):
    with CheckpointManager(tmp_path) as manager:
        saved = manager.save(of(a=np.ones(SIZE // 2, "u1"), b=np.ones(SIZE // 2, "u1") + 1))
        # A file is trusted only once its ctime is too old to be shared by a later write.
        is_coarse = os.stat(saved.path).st_ctime_ns % 10**9 == 0
        time.sleep(2.1 if is_coarse else 0.05)
        yield manager


def zeros():
    return {name: np.zeros(SIZE // 2, "u1") for name in "ab"}


def passes_in(act):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = bytes_read()
    act()
    return round((bytes_read() - before) / SIZE)


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="The kernel does not count reads.")
def test_one_check_serves_latest_and_the_first_load(manager):
    assert passes_in(lambda: manager.latest().load_into(zeros())) == 2
    latest = manager.latest()
    assert [passes_in(lambda: latest.load_into(zeros())) for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("file", [0, 1])
def test_damage_after_latest_changes_nothing_even_with_the_same_mtime(manager, file):
    latest, tree = manager.latest(), zeros()
    path = sorted(Path(latest.path).glob("*.safetensors"))[file]
    before = path.stat()
    flip_last_byte(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DamagedError):
        latest.load_into(tree)
    assert not any(each.any() for each in tree.values())
