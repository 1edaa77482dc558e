"""Each system's way to save a dict of tensors.

A saver returns once training could go on, and gives a function that waits until it is durable.
"""

import atexit
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

State = dict[str, torch.Tensor]
Saver = Callable[[State, Path], Callable[[], Any]]


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def sync_tree(directory: Path) -> None:
    for path in [*directory.rglob("*"), directory, directory.parent]:
        sync_path(path)


def waypost_saver(storage: str) -> Saver:
    import waypost

    manager = waypost.CheckpointManager(storage)

    def save(state: State, directory: Path) -> Callable[[], Any]:
        manager.save(waypost.Checkpoint.from_dict(state))
        return manager.wait

    return save


def bare_uploader(prefix: str) -> Saver:
    import obstore.store

    store = obstore.store.from_url(f"s3://bench/{prefix}", client_options={"allow_http": True})

    def save(state: State, directory: Path) -> Callable[[], Any]:
        def put(name: str) -> None:
            store.put(
                f"{directory.name}/{name}", state[name].numpy().data.cast("B"), chunk_size=16 << 20
            )

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, state))
        return lambda: None

    return save


def copier(pinned: bool) -> Saver:
    buffers: State = {}

    def save(state: State, directory: Path) -> Callable[[], Any]:
        for name, tensor in state.items():
            if name not in buffers:
                place: dict[str, Any] = (
                    {"device": "cpu", "pin_memory": tensor.is_cuda} if pinned else {}
                )
                buffers[name] = torch.empty_like(tensor, **place)
            buffers[name].copy_(tensor, non_blocking=True)
        return lambda: None

    return save


def file_saver(write: Callable[[State, Path], Any]) -> Saver:
    def save(state: State, directory: Path) -> Callable[[], Any]:
        directory.mkdir()
        write(state, directory / "state")
        return lambda: sync_tree(directory)

    return save


def write_raw(state: State, path: Path) -> None:
    with open(path, "wb") as file:
        for tensor in state.values():
            file.write(tensor.numpy().data)


def direct_writer() -> Callable[[State, Path], None]:
    """As many bytes as the state has, from one aligned block and around the page cache."""
    block = mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    block.write(os.urandom(len(block)))

    def write(state: State, path: Path) -> None:
        left = sum(tensor.nbytes for tensor in state.values()) // 4096 * 4096
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        while left:
            left -= os.write(descriptor, memoryview(block)[:left])
        os.close(descriptor)

    return write


def dcp_saver(tuned: bool) -> Saver:
    from torch.distributed.checkpoint import FileSystemWriter, async_save  # type: ignore[attr-defined]

    writer = FileSystemWriter("", thread_count=2, cache_staged_state_dict=True)

    def save(state: State, directory: Path) -> Callable[[], Any]:
        # Its own cache is pinned, which needs a GPU.
        if tuned and writer.state_dict_cache is None and not torch.cuda.is_available():
            writer.state_dict_cache = {name: torch.empty_like(each) for name, each in state.items()}
        future: Any = async_save(
            dict(state),
            checkpoint_id=directory,
            storage_writer=writer if tuned else None,
            no_dist=True,
        )
        return lambda: future.result()

    return save


def numpy_copier() -> Saver:
    def save(state: State, directory: Path) -> Callable[[], Any]:
        copies = [tensor.numpy().copy() for tensor in state.values()]
        return copies.clear

    return save


def orbax_checkpointer() -> Any:
    import orbax.checkpoint as ocp

    return ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(use_compression=False))


def orbax_saver() -> Saver:
    checkpointer = orbax_checkpointer()

    def save(state: State, directory: Path) -> Callable[[], Any]:
        checkpointer.save(directory, {name: each.numpy() for name, each in state.items()})

        def wait() -> None:
            checkpointer.wait_until_finished()
            sync_tree(directory)

        return wait

    return save


def torch_checkpointing_manager(*, saves: bool) -> Any:
    import torch_checkpointing as tc
    from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig

    # With staging in the background, `save` would return before the tensors may change.
    staging = tc.CheckpointStagerConfig(use_async_staging=False)
    return tc.CheckpointManager.Config(
        save=tc.AsyncCheckpointSaverConfig(staging_config=staging)
        if saves
        else tc.SyncCheckpointSaverConfig(),
        # Its direct writes are not aligned, which ext4 and XFS refuse.
        storage_config=LocalFileSystemStorageConfig(use_direct_io=False),
    ).build()


def torch_checkpointing_saver(prewarmed_for: State | None) -> Saver:
    manager = torch_checkpointing_manager(saves=True)
    atexit.register(manager.close)
    if prewarmed_for:
        manager.prewarm_staging({"state": prewarmed_for})

    def save(state: State, directory: Path) -> Callable[[], Any]:
        written = manager.save(str(directory), {"state": state})

        def wait() -> None:
            written.result()
            sync_tree(directory)

        return wait

    return save


def make_saver(system: str, storage: str, state: State | None = None) -> Saver:
    """`state` is for a system that can get ready for it before the first save."""
    if system == "Orbax":
        return orbax_saver()
    if system.startswith("torch_checkpointing"):
        return torch_checkpointing_saver(state if system.endswith("prewarmed") else None)
    if system == "NumPy's new copy":
        return numpy_copier()
    if system == "waypost without room":
        os.environ["WAYPOST_SNAPSHOT_ON_DEVICE"] = "0"
    if system == "waypost in a bucket":
        os.environ["WAYPOST_CACHE_DIR"] = storage
        return waypost_saver(f"s3://bench/{os.path.basename(storage)}")
    if system == "obstore":
        return bare_uploader(os.path.basename(storage))
    if system.startswith("waypost"):
        return waypost_saver(storage)
    if system.endswith("copy"):
        return copier(pinned=system == "pinned copy")
    if system.startswith("DCP"):
        return dcp_saver(tuned=system == "DCP tuned")
    if system == "safetensors":
        import safetensors.torch

        return file_saver(safetensors.torch.save_file)
    if system == "raw direct write":
        return file_saver(direct_writer())
    return file_saver(write_raw if system == "raw write" else torch.save)
