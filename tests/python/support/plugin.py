"""The pytest plugin that every suite loads: it orders the tests and cleans up after failures."""

import collections
import contextlib
import gc
import os
import sys

import psutil
import pytest


def pytest_configure():
    # The tests start thousands of interpreters. Without cached bytecode each compiles Waypost
    # again, which doubles its start-up time, and each OpenBLAS thread pool spins as it starts.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from scanning the frameworks that test modules import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def unit_of(item):
    """The name that a test shares with the tests that xdist gives to the same worker."""
    group = item.get_closest_marker("xdist_group")
    return group.args[0] if group else item.nodeid


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Starts the longest tests first, so that no worker is left with one at the end."""
    seconds, position = collections.Counter(), {}
    for item in items:
        position.setdefault(unit_of(item), len(position))
        if slow := item.get_closest_marker("slow"):
            seconds[unit_of(item)] += slow.kwargs.get("seconds", 1)
    items.sort(key=lambda item: (-seconds[unit_of(item)], position[unit_of(item)]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Kills the processes that a failing test started, so that they slow no later test."""
    earlier = psutil.Process().children()
    try:
        return (yield)
    except BaseException:
        for child in set(psutil.Process().children()).difference(earlier):
            kill_tree(child)
        raise


def kill_tree(root):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
