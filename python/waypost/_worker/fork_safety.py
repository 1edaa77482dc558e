"""Checks whether a template can be forked, and unshares file positions after a fork."""

import contextlib
import fcntl
import os
import stat
import sys
import warnings

from waypost._util import gpus

# jemalloc, which pyarrow brings, restarts this thread itself after a fork.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)


def why_fork_is_unsafe() -> str:
    """The reason, worded to follow "because". It is empty if forking is safe."""
    if gpus.has_started() or _has_cuda_context():
        return "loading the trainable started CUDA"
    if "tensorflow" in sys.modules:
        return "the trainable imports TensorFlow"
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        return "loading the trainable started JAX"
    if _other_threads():
        _let_libraries_prepare_for_fork()
    if threads := _other_threads():
        names = ", ".join(sorted(set(threads)))
        return f"loading the trainable started threads ({names}), as OpenMP and gRPC do"
    return ""


def files_open_for_reading() -> list[int]:
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # The descriptor of the listing itself is closed.
            read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if read_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
                found.append(descriptor)
    return found


def unshare_positions(descriptors: list[int]) -> None:
    """Reopen the files, since forks share the position in one that was opened on import."""
    for descriptor in descriptors:
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, descriptor, inheritable=os.get_inheritable(descriptor))
        os.close(own)


def _has_cuda_context() -> bool:
    descriptors = "/proc/self/fd"
    return any(
        os.path.realpath(os.path.join(descriptors, name)) in ("/dev/nvidia-uvm", "/dev/kfd")
        for name in os.listdir(descriptors)
    )


def _other_threads() -> list[str]:
    names = []
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/comm", errors="replace") as file:
                name = file.read().strip()
        except OSError:
            continue  # The thread has just ended.
        if int(thread) != os.getpid() and name not in _HARMLESS_THREADS:
            names.append(name)
    return names


def _let_libraries_prepare_for_fork() -> None:
    """Fork once, so that OpenBLAS stops its threads and only unsafe threads remain."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
