import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support.helpers import bytes_on_disk, flip_last_byte, of, output_of, reseal, stored, wait_for
from waypost import (
    BusyError,
    Checkpoint,
    CheckpointConfig,
    CheckpointManager,
    StorageError,
    UsageError,
    WaypostError,
)

SAVES_FOR_EVER = """
    import os
    import numpy as np
    import waypost

    manager = waypost.CheckpointManager("run", waypost.CheckpointConfig(1))
    last = manager.latest()
    step = last.to_dict()["step"] if last else 0
    frozen = np.arange(50_000)
    while True:
        step += 1
        state = {"step": step, "w": np.full(50_000, step), "frozen": frozen}
        manager.save(waypost.Checkpoint.from_dict(state))
        if step % 3 == 0:
            manager.wait()
            os.write(1, b"%d\\n" % step)  # One call, which no kill can split.
"""


# Each line on the standard input starts one saver, as a fork that has its imports already.
FORKS_SAVERS = """
    import os, sys
    import numpy as np
    from waypost import Checkpoint, CheckpointConfig, CheckpointManager

    for _ in sys.stdin:
        if os.fork() == 0:
            break
        print("ended", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    else:
        sys.exit()
    print(os.getpid(), flush=True)
"""


def step_of(checkpoint):
    return checkpoint.to_dict()["step"]


def save_steps(manager, steps):
    return [Path(manager.save(of(step=i, w=np.full(50_000, i)), {"s": i}).path) for i in steps]


@pytest.mark.parametrize("cap", [None, 1_000_000, 1000], ids=["fits", "waits", "streams"])
def test_a_checkpoint_holds_the_state_at_its_save_and_shares_what_is_unchanged(tmp_path, cap):
    weights, frozen = np.zeros(20_000), np.arange(100_000.0)
    for steps in (range(5), range(5, 10)):
        with CheckpointManager(tmp_path, CheckpointConfig(max_memory_bytes=cap)) as manager:
            for step in steps:
                weights[:] = step
                manager.save(of(w=weights, frozen=frozen))
                weights[:] = -1
    loaded = [checkpoint.to_dict() for checkpoint, _ in manager.best_checkpoints()]
    assert [set(each["w"]) for each in loaded] == [{step} for step in range(10)]
    assert all((each["frozen"] == frozen).all() for each in loaded)
    assert bytes_on_disk(tmp_path) < frozen.nbytes + 11 * weights.nbytes


def test_editing_a_copy_changes_no_checkpoint(tmp_path):
    manager = CheckpointManager(tmp_path / "run")
    first, second = (manager.save(of(w=np.ones(50_000))) for _ in range(2))
    flip_last_byte(Path(first.to_directory(tmp_path / "copy"), "state-00000.safetensors"))
    first.to_dict()["w"][:] = 0
    with pytest.raises(UsageError, match="is a stored checkpoint"):
        of(other=1).to_directory(second.path)
    assert first.to_dict()["w"].all() and second.to_dict()["w"].all()


@pytest.mark.slow(seconds=4)
def test_a_hundred_kills_lose_nothing_that_was_durable(tmp_path, script):
    parent, draw = script(FORKS_SAVERS + SAVES_FOR_EVER)(stdin=subprocess.PIPE), random.Random(0)
    for _ in range(100):
        print(file=parent.stdin, flush=True)
        saver, durable = int(parent.stdout.readline()), int(parent.stdout.readline())
        time.sleep(draw.random() * 0.02)
        os.kill(saver, signal.SIGKILL)
        while (line := parent.stdout.readline()) != f"ended {-signal.SIGKILL}\n":
            durable = int(line)

        state = CheckpointManager(tmp_path / "run").latest().to_dict()
        assert state["step"] >= durable
        assert set(state["w"]) == {state["step"]}
        assert state["frozen"][-1] == 49_999
    with CheckpointManager(tmp_path / "run") as manager:
        manager.save(of(step=0))
    assert len(stored(tmp_path / "run")) == 1
    assert not list((tmp_path / "run").glob(".waypost-*/*"))


@pytest.mark.slow
def test_another_process_reads_while_one_saves_and_deletes(tmp_path, script, caplog):
    process = script(SAVES_FOR_EVER)()
    process.stdout.readline()
    reader = CheckpointManager(tmp_path / "run")
    steps = []
    while len(set(steps)) < 30:
        latest = reader.latest()
        time.sleep(0.01)
        steps.append(step_of(latest))
    assert (steps, caplog.text) == (sorted(steps), "")
    with pytest.raises(BusyError, match=f"process {process.pid}"):
        reader.save(of(step=0))


def test_a_killed_readers_lease_holds_nothing(tmp_path, script):
    manager = CheckpointManager(tmp_path / "run", CheckpointConfig(1))
    (first,) = save_steps(manager, [0])
    reader = script("""
        import sys, time
        with tune.Checkpoint(sys.argv[1]).as_directory():
            print(flush=True)
            time.sleep(100)
    """)(first)
    reader.stdout.readline()
    save_steps(manager, [1])
    manager.wait()
    assert first.exists()
    reader.kill()
    reader.wait()
    manager.close()
    assert not first.exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: flip_last_byte(path / "state-00000.safetensors"), "checksum"),
        (lambda path: os.truncate(path / "state-00000.safetensors", 100), "has 100 bytes"),
        (lambda path: (path / "state-00000.safetensors").unlink(), "is missing"),
        (lambda path: os.truncate(path / "waypost-manifest.json", 100), "manifest"),
        (shutil.rmtree, "has been deleted"),
    ],
)
@pytest.mark.parametrize("reopen", [False, True])
def test_damage_is_named_and_passed_over(tmp_path, caplog, damage, cause, reopen):
    manager = CheckpointManager(tmp_path, CheckpointConfig(2, "s"))
    _, newest = save_steps(manager, [1, 2])
    damage(newest)
    if reopen:
        manager.close()
        manager = CheckpointManager(tmp_path)
    assert step_of(manager.latest()) == step_of(manager.best()) == 1
    assert len(caplog.records) == 1
    assert newest.name in caplog.text and cause in caplog.text
    save_steps(manager, [0, -1])
    assert [step_of(checkpoint) for checkpoint, _ in manager.best_checkpoints()] == [0, 1]


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda path: min(path.glob("state*")).unlink()])
def test_a_best_that_was_deleted_by_hand_evicts_nothing(tmp_path, caplog, lose):
    manager = CheckpointManager(tmp_path, CheckpointConfig(1, "s"))
    best, _ = save_steps(manager, [9, 5])
    manager.wait()
    lose(best)
    save_steps(manager, [1])
    assert step_of(manager.best()) == 5
    assert "checkpoint_000000" in caplog.text


@pytest.mark.parametrize("how", ["damaged", "missing"])
def test_checkpoints_outlive_their_journal(tmp_path, caplog, how):
    with CheckpointManager(tmp_path, CheckpointConfig(2, "s")) as manager:
        save_steps(manager, [5, 3])
    (segment,) = tmp_path.glob("journal/*.jsonl")
    segment.write_bytes(segment.read_bytes().replace(b'"s":5', b'"s":6'))
    if how == "missing":
        shutil.rmtree(tmp_path / "journal")
    with CheckpointManager(tmp_path, CheckpointConfig(1, "s")) as manager:
        assert (step_of(manager.best()), step_of(manager.latest())) == (5, 3)
        save_steps(manager, [1, 2])
    assert f"is {how}" in caplog.text and "All 2 are now pinned" in caplog.text
    caplog.clear()
    assert [m["s"] for _, m in CheckpointManager(tmp_path).best_checkpoints()] == [3, 5]
    assert not caplog.text


@pytest.mark.parametrize("call", ["save", "wait", "latest", "close"])
def test_a_failed_write_is_raised_by_the_next_call_and_the_older_one_stays(tmp_path, call):
    manager = CheckpointManager(tmp_path, CheckpointConfig(1))
    manager.save(of(step=1, w=np.zeros(1_000_000)))
    manager.wait()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, limits[1]))
    try:
        failed = manager.save(of(step=2, w=np.ones(1_000_000)))
        with pytest.raises(StorageError, match="File too large"):
            failed.to_dict()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(StorageError, match=f"could not be saved. Cannot write {tmp_path}"):
        getattr(manager, call)(*[of(step=3)] * (call == "save"))
    assert step_of(manager.latest()) == 1
    assert not list(tmp_path.glob(".waypost-staging/*"))


def test_a_staging_directory_becomes_the_checkpoint_without_a_copy(tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("before")
    manager = CheckpointManager(tmp_path / "run")
    with manager.staging_dir() as directory:
        Path(directory, "model").write_text("weights")
        inode = Path(directory, "model").stat().st_ino
        os.link(outside, Path(directory, "hard"))
        Path(directory, "soft").symlink_to(outside)
        checkpoint = Checkpoint.from_directory(directory)
        manager.save(checkpoint)
        outside.write_text("after")
    with manager.staging_dir() as unused:
        Path(unused, "model").write_text("never saved")
    saved = Path(manager.latest().path)
    assert (checkpoint.path, (saved / "model").stat().st_ino) == (str(saved), inode)
    assert (saved / "hard").read_text() == (saved / "soft").read_text() == "before"
    assert Checkpoint.find(saved / "model") == checkpoint
    assert not list(tmp_path.glob("run/.waypost-staging/*"))


@pytest.mark.slow
def test_saves_are_finished_when_the_script_ends_without_closing(tmp_path, script):
    source = """
        import numpy, waypost
        manager = waypost.CheckpointManager("run")
        for step in range(3):
            manager.save(waypost.Checkpoint.from_dict({"step": step, "w": numpy.full(10**7, step)}))
    """
    assert output_of(script(source)()) == ""
    assert step_of(CheckpointManager(tmp_path / "run").latest()) == 2


@pytest.mark.slow
def test_a_second_manager_in_the_process_takes_over(tmp_path):
    first = CheckpointManager(tmp_path)
    first.save(of(step=0, w=np.ones(10**7)))
    second = CheckpointManager(tmp_path)
    assert step_of(second.latest()) == 0
    second.save(of(step=1))
    first.save(of(step=2))
    assert [step_of(checkpoint) for checkpoint, _ in second.best_checkpoints()] == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_can_read_and_leaves_the_parents_manager_alone(tmp_path):
    def child():
        assert step_of(manager.latest()) == 0
        with pytest.raises(UsageError, match="parent process"):
            memory.to_dict()

    with CheckpointManager(tmp_path) as manager:
        save_steps(manager, [0])
        memory = manager.save(of(step=1), storage="memory")
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        save_steps(manager, [2])
    assert (process.exitcode, step_of(memory), step_of(manager.latest())) == (0, 1, 2)


def test_ctrl_c_ends_the_wait_for_another_hosts_lease(tmp_path, script):
    with CheckpointManager(tmp_path / "run") as manager:
        save_steps(manager, [0])
    claim = tmp_path / "run/journal/000001.owner"
    held = claim.read_text().replace('"released":true', '"released":false')
    claim.write_text(held.replace('"boot_id":"', '"boot_id":"x').replace('"host":"', '"host":"x'))
    with open(tmp_path / "output", "w") as output:
        process = script("""
            import waypost
            waypost.CheckpointManager("run").save(waypost.Checkpoint.from_dict({"step": 1}))
        """)(stdout=output)
    wait_for(lambda: "Waiting up to 30 s" in (tmp_path / "output").read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == -signal.SIGINT


@pytest.mark.slow
def test_no_checkpoint_bytes_go_to_the_temporary_directory(tmp_path, script):
    (scratch := tmp_path / "scratch").mkdir()
    untouched = scratch.stat().st_mtime_ns
    source = """
        import numpy, waypost
        with waypost.CheckpointManager("run") as manager:
            checkpoint = waypost.Checkpoint.from_dict({"w": numpy.ones(12_500_000)})
            manager.save(waypost.Checkpoint.from_bytes(checkpoint.to_bytes()))
            print(manager.latest().to_dict()["w"].sum())
    """
    assert output_of(script(source)(env={**os.environ, "TMPDIR": str(scratch)})) == "12500000.0\n"
    assert scratch.stat().st_mtime_ns == untouched


def test_misuse_is_named(tmp_path, fit):
    manager = CheckpointManager(tmp_path / "manager")
    fit(lambda config: None)
    (tmp_path / "file").touch()
    for call, cause in [
        (lambda: manager.save({"a": 1}), "Wrap it in Checkpoint.from_dict"),
        (lambda: manager.save(of(a=1), 0.5), "metrics must be a dict"),
        (lambda: manager.save(of(a=1), {"x": object()}), "'x' is of type object"),
        (lambda: manager.save(of(a=1), storage="disk"), "storage must be one of"),
        (lambda: manager.save(Checkpoint(tmp_path), storage="memory"), "a dict's checkpoint"),
        (lambda: manager.pin(tmp_path), "not one of the checkpoints"),
        (lambda: CheckpointManager(tmp_path / "file"), "is a file"),
        (lambda: CheckpointManager(tmp_path / "run"), "holds a search's experiment"),
        (lambda: CheckpointManager("gopher://bucket/run"), "no storage for gopher"),
        (lambda: CheckpointManager(tmp_path, {"num_to_keep": 1}), "must be a CheckpointConfig"),
        (lambda: (manager.close(), manager.save(of(a=1))), "is closed"),
    ]:
        with pytest.raises(UsageError, match=cause):
            call()


def test_a_newer_format_is_refused_by_name(tmp_path):
    with CheckpointManager(tmp_path) as manager:
        (saved,) = save_steps(manager, [0])
    reseal(saved / "waypost-manifest.json", b'"version":1', b'"version":7')
    with pytest.raises(WaypostError, match=r"format version 7.*Upgrade"):
        manager.latest()
    reseal(next(tmp_path.glob("journal/*.jsonl")), b'"version":1', b'"version":8')
    with pytest.raises(WaypostError, match=r"format version 8.*Upgrade"):
        CheckpointManager(tmp_path)


@pytest.mark.slow
def test_a_signals_handler_can_save_while_a_save_waits(tmp_path, script):
    source = """
        import sys, numpy, waypost

        def on_signal(*_):
            manager.save(waypost.Checkpoint.from_dict({"step": -1}))
            manager.close()
            sys.exit(0)

        signal.signal(signal.SIGALRM, on_signal)
        one_buffer = waypost.CheckpointConfig(1, max_memory_bytes=210e6)
        manager = waypost.CheckpointManager("run", one_buffer)
        weights = numpy.ones(25_000_000)
        signal.setitimer(signal.ITIMER_REAL, 1)
        while True:
            weights[0] += 1
            manager.save(waypost.Checkpoint.from_dict({"step": 0, "w": weights}))
    """
    output_of(script(source)())
    assert step_of(CheckpointManager(tmp_path / "run").latest()) == -1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_multiprocessing_finishes_its_saves(tmp_path):
    def child(manager):
        for step in range(3):
            manager.save(of(step=step, w=np.full(10**7, step)))

    manager = CheckpointManager(tmp_path)
    process = multiprocessing.get_context("fork").Process(target=child, args=(manager,))
    process.start()
    process.join()
    assert len(manager.best_checkpoints()) == 3


def test_a_manager_without_settings_follows_those_of_the_last_owner(tmp_path):
    early = CheckpointManager(tmp_path)
    with CheckpointManager(tmp_path, CheckpointConfig(3, "s", "min")) as trainer:
        first, *_ = save_steps(trainer, [1, 2, 3])
    assert step_of(early.best()) == 1
    early.unpin(first)
    assert [m["s"] for _, m in CheckpointManager(tmp_path).best_checkpoints()] == [3, 2, 1]


def test_a_takeover_leaves_the_first_managers_staging_directory(tmp_path):
    first = CheckpointManager(tmp_path)
    with first.staging_dir() as directory:
        Path(directory, "model").write_text("weights")
        CheckpointManager(tmp_path).save(of(step=0))
        assert Path(first.save(Checkpoint(directory)).path, "model").read_text() == "weights"


def test_saving_goes_on_after_the_directory_was_deleted(tmp_path):
    manager = CheckpointManager(tmp_path / "run")
    save_steps(manager, [0])
    manager.wait()
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(StorageError):
        manager.save(of(step=1))
        manager.wait()
    assert step_of(manager.save(of(step=2))) == 2
