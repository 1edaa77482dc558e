"""Runs a script where the directory `small` is a disk that is easy to fill."""

import os
import subprocess
import sys

import pytest


def run_with_small_disk(directory, megabytes, *arguments):
    (directory / "small").mkdir()
    isolated = ["unshare", "--mount", *["--user", "--map-root-user"] * (os.geteuid() != 0)]
    mount = f"mount -t tmpfs -o size={megabytes}m tmpfs small"
    if subprocess.run(
        [*isolated, "sh", "-c", mount], cwd=directory, capture_output=True
    ).returncode:
        pytest.skip("It needs the right to mount a small filesystem.")
    command = [*isolated, "sh", "-c", f'{mount} && exec "$@"', "sh", sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=100)
