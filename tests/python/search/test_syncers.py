import os
import shutil
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import waypost
from support.helpers import history, of, output_of, stored
from waypost import Checkpoint, UsageError, tune
from waypost._driver.syncing import remote
from waypost._driver.syncing import syncer as syncers
from waypost._driver.syncing.callback import SyncerCallback
from waypost._driver.syncing.mirror import Mirror
from waypost.tune.syncer import SyncConfig, Syncer

KEEP_ONE = tune.CheckpointConfig(num_to_keep=1)


class Copier(Syncer):
    """A Syncer that copies to a local directory, and calls hooks around each operation."""

    def __init__(self, before=None, after=None):
        self.before, self.after = before, after
        self.calls = []

    def sync_up(self, local_dir, remote_dir, exclude=None):
        return self.do("up", remote_dir, shutil.copytree, local_dir, remote_dir, dirs_exist_ok=True)

    def sync_down(self, remote_dir, local_dir, exclude=None):
        return self.do(
            "down", remote_dir, shutil.copytree, remote_dir, local_dir, dirs_exist_ok=True
        )

    def delete(self, remote_dir):
        return self.do("delete", remote_dir, shutil.rmtree, remote_dir)

    def close(self):
        self.calls.append(("close", None))

    def do(self, kind, place, operation, *arguments, **options):
        self.calls.append((kind, place))
        if self.before:
            self.before(kind)
        operation(*arguments, **options)
        if self.after:
            self.after(kind)
        return True


class Flaky(Copier):
    """Works in the background, where its first `failures` attempts fail."""

    def __init__(self, failures):
        super().__init__()
        self.failures, self.attempts = failures, 1

    def wait(self):
        if self.attempts <= self.failures:
            raise OSError("link down")

    def retry(self):
        self.attempts += 1


def fails(*kinds):
    def before(kind):
        if kind in kinds:
            raise OSError("link down")

    return before


def train(config):
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 1, 5):
        Path("notes.txt").write_text(f"step {step}")
        tune.report({"step": step}, checkpoint=of(step=step))


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(remote, "_BACKOFF_SECONDS", 0)


@pytest.fixture
def synced(fit, tmp_path):
    """Runs a search on the disk `machine`, with a mirror in remote/run."""

    def run(syncer, machine="first", trainable=train, sync=None, **options):
        config = SyncConfig(upload_dir=tmp_path / "remote", syncer=syncer, **sync or {})
        options = {"checkpoint_config": KEEP_ONE, "verbose": 0, **options}
        return fit(trainable, storage_path=tmp_path / machine, sync_config=config, **options)

    return run


@pytest.fixture
def rig(tmp_path):
    """Builds the callback, with a clock that the test sets and trials that are only directories."""

    def build(syncer=None, on_checkpoint=True):
        syncer, local, mirror = syncer or Copier(), tmp_path / "local", tmp_path / "remote"
        self = SimpleNamespace(now=0, syncer=syncer)
        self.callback = callback = SyncerCallback(
            Mirror(str(local), remote.Remote(syncer, str(mirror))),
            remote.Upload(syncer, "", 60, on_checkpoint),
            clock=lambda: self.now,
        )
        callback.setup()

        def fire(hook, name, file=None, checkpoint=None):
            (path := local / "trials" / name).mkdir(parents=True, exist_ok=True)
            if file:
                (path / file).touch()
            trial = SimpleNamespace(path=str(path), trial_id=name, checkpoint=checkpoint)
            getattr(callback, f"on_trial_{hook}")(0, [], trial, result={})

        def sent(name):
            return "".join(sorted(path.name for path in (mirror / "trials" / name).glob("*")))

        def settled(name):
            callback.wait()
            return sent(name)

        self.fire, self.sent, self.settled = fire, sent, settled
        return self

    return build


def test_a_checkpoint_is_synced_within_the_period_and_a_result_is_not(rig):
    rig = rig()
    rig.fire("result", "one", "A")
    assert rig.settled("one") == "A"
    rig.now = 30
    rig.fire("result", "one", "B")
    assert rig.settled("one") == "A"
    rig.fire("save", "one")
    assert rig.sent("one") == "AB"


def test_timers_are_per_trial_and_count_from_the_start_of_a_sync(rig):
    rig = rig()
    rig.syncer.after = lambda kind: setattr(rig, "now", rig.now + 20)
    rig.fire("result", "one", "A")
    assert (rig.settled("one"), rig.now) == ("A", 20)
    rig.fire("result", "two", "A")
    assert rig.settled("two") == "A"
    rig.now = 60
    rig.fire("result", "two", "B")
    rig.fire("result", "one", "B")
    assert (rig.settled("one"), rig.settled("two")) == ("AB", "A")


def test_a_result_syncs_in_the_background_and_waits_its_turn(rig):
    gate = threading.Event()
    rig = rig(Copier(before=lambda kind: gate.wait()))
    rig.fire("result", "one", "A")
    rig.fire("result", "two", "A")
    assert rig.sent("one") == ""
    gate.set()
    assert (rig.settled("one"), rig.settled("two")) == ("A", "")
    rig.callback.on_step_end(0, [])
    assert rig.settled("two") == "A"


@pytest.mark.parametrize("end", ["complete", "error"])
def test_without_sync_on_checkpoint_only_the_end_is_forced(rig, end):
    rig = rig(on_checkpoint=False)
    rig.fire("result", "one", "A")
    rig.fire("save", "one", "B")
    assert rig.settled("one") == "A"
    rig.fire(end, "one")
    assert rig.sent("one") == "AB"


def test_a_checkpoint_that_is_missing_is_an_error(rig, tmp_path):
    with pytest.raises(tune.TuneError, match="gone of trial one is missing"):
        rig().fire("save", "one", checkpoint=Checkpoint._from_store(str(tmp_path / "gone")))


def test_one_error_lists_the_trials_that_were_not_sent(rig, caplog):
    rig = rig()
    rig.fire("complete", "good", "A")
    rig.syncer.before = fails("up")
    rig.fire("complete", "one", "A")
    rig.fire("result", "two", "A")
    with pytest.raises(tune.TuneError, match=r"of the trials one, two\. .*link down"):
        rig.callback.finish()
    assert "The search goes on" in caplog.text


def test_the_next_sync_makes_up_for_one_that_failed(rig):
    rig = rig(Copier(before=fails("up")))
    rig.fire("complete", "one", "A")
    assert len(rig.syncer.calls) == 3
    rig.syncer.before = None
    rig.fire("complete", "two", "A")
    assert rig.sent("one") == "A"
    rig.callback.finish()


def test_an_operation_that_does_not_start_is_a_failure(rig):
    rig = rig()
    rig.syncer.sync_up = lambda *arguments: False
    rig.fire("complete", "one", "A")
    with pytest.raises(tune.TuneError, match="did not start"):
        rig.callback.finish()


def test_the_outcome_of_the_last_retry_counts():
    (syncer := Flaky(failures=2)).wait_or_retry(backoff_s=0)
    assert syncer.attempts == 3
    with pytest.raises(tune.TuneError, match=r"after attempt 3.*link down"):
        (syncer := Flaky(failures=3)).wait_or_retry(backoff_s=0)
    assert syncer.attempts == 3


def test_a_syncer_that_can_retry_is_left_to_do_so(rig, monkeypatch):
    monkeypatch.setattr(syncers.time, "sleep", lambda seconds: None)
    rig = rig(Flaky(failures=2))
    rig.fire("complete", "one", "A")
    rig.callback.finish()
    assert (len(rig.syncer.calls), rig.syncer.attempts) == (1, 3)


def test_a_failure_is_not_forgotten_for_want_of_a_retry():
    syncer = Copier()
    syncer.wait = lambda: fails("wait")("wait")
    with pytest.raises(tune.TuneError, match="after attempt 1"):
        syncer.wait_or_retry()


@pytest.mark.parametrize("method", ["sync_up_if_needed", "sync_down_if_needed"])
def test_if_needed_acts_at_first_and_then_once_a_period(method, tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    syncer, acted = Copier(), []
    for now in (0, 299, 300, 301):
        monkeypatch.setattr(syncers, "time", SimpleNamespace(time=lambda now=now: now))
        acted.append(getattr(syncer, method)(tmp_path / "a", tmp_path / "b"))
    assert acted == [True, False, True, False] and len(syncer.calls) == 2


def test_the_mirror_ends_as_the_experiment_does(synced, tmp_path):
    results = synced(syncer := Copier(), num_samples=2, name="group/run")

    def contents(root):
        return {
            str(path.relative_to(root)): path.read_bytes()
            for path in root.rglob("*")
            if path.is_file()
        }

    local = contents(tmp_path / "first/group/run")
    assert contents(tmp_path / "remote/group/run") == {
        part: data
        for part, data in local.items()
        if not part.startswith(".waypost-") and not part.endswith(".owner")
    }
    assert [stored(each.path) for each in results] == [["checkpoint_000003"]] * 2
    assert syncer.calls[-1] == ("close", None)


@pytest.mark.parametrize("sync", [{}, {"sync_on_checkpoint": False, "sync_period": 0}])
def test_the_mirror_can_be_resumed_after_every_operation(synced, tmp_path, sync):
    mirror, moments = tmp_path / "remote" / "run", []

    def keep(kind):
        moments.append(shutil.copytree(mirror, tmp_path / f"moment_{len(moments)}"))

    synced(Copier(after=keep), num_samples=2, sync=sync)
    for moment in moments[1:]:
        for result in waypost.open_experiment(moment).results():
            for checkpoint, metrics in result.best_checkpoints or ():
                assert checkpoint.to_dict() == {"step": metrics["step"]}
    for number, moment in enumerate(moments[:: len(moments) // 4]):
        shutil.rmtree(mirror)
        moment.rename(mirror)
        results = synced(Copier(), f"machine_{number}", num_samples=2, resume=True)
        assert [history(each, "step") for each in results] == [[1, 2, 3, 4]] * 2


KILLED = """
import os, sys
sys.path[:0] = {tests!r}, os.path.dirname({tests!r})
from test_syncers import KEEP_ONE, Copier, train

class Interrupt(tune.Callback):
    def on_trial_result(self, result, **info):
        if result["step"] == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_checkpoint(self, **info):
        pass  # Makes the trial wait for each write.

sync = tune.SyncConfig(upload_dir=os.path.abspath("remote"), syncer=Copier())
tune.run(train, name="run", storage_path="first", sync_config=sync, callbacks=[Interrupt()],
         checkpoint_config=KEEP_ONE)
"""


@pytest.mark.parametrize("machine", ["first", "empty"])
def test_a_killed_search_goes_on_and_leaves_no_stray_checkpoint(synced, script, tmp_path, machine):
    output_of(script(KILLED.format(tests=os.path.dirname(__file__)))(), -9)
    (trial,) = (tmp_path / "remote/run/trials").iterdir()
    assert stored(trial)
    (result,) = synced(syncer := Copier(), machine, resume=True)
    assert syncer.calls[0][0] == "down"
    assert Path(result.path).name == trial.name and history(result, "step") == [1, 2, 3, 4]
    assert stored(trial) == stored(result.path) and len(stored(trial)) == 1


def test_a_search_that_raises_is_uploaded_all_the_same(synced, tmp_path):
    class Broken(tune.Callback):
        def on_trial_complete(self, **info):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        synced(Copier(), callbacks=[Broken()], sync={"sync_on_checkpoint": False})
    (result,) = waypost.open_experiment(tmp_path / "remote/run").results()
    assert result.checkpoint.to_dict() == {"step": 4}


def test_deletions_that_fail_are_reported_and_done_by_a_resume(synced, tmp_path):
    with pytest.raises(tune.TuneError, match=r"still has the deleted .*checkpoint_00.*link down"):
        synced(Copier(before=fails("delete")))
    (trial,) = (tmp_path / "remote/run/trials").iterdir()
    assert len(stored(trial)) > 1
    synced(Copier(), resume=True)
    assert stored(trial) == ["checkpoint_000003"]


def test_restore_keeps_the_syncer(synced, tmp_path):
    synced(Copier())
    shutil.rmtree(tmp_path / "remote")
    tune.Tuner.restore(tmp_path / "first/run", train).fit()
    (result,) = waypost.open_experiment(tmp_path / "remote/run").results()
    assert result.checkpoint.to_dict() == {"step": 4}


@pytest.mark.parametrize("kind", ["up", "down"])
def test_storage_that_is_out_of_reach_fails_before_training(synced, tmp_path, kind):
    with pytest.raises(tune.TuneError, match=f"could not {kind}load.*link down"):
        synced(Copier(before=fails(kind)), resume=True)
    assert not list(tmp_path.rglob("notes.txt"))


def test_a_tool_that_fails_on_an_absent_directory_can_start_a_search(synced):
    class Shell(Copier):
        def sync_down(self, remote_dir, local_dir, exclude=None):
            return bool(subprocess.run(["cp", "-r", f"{remote_dir}/.", local_dir], check=True))

    (result,) = synced(Shell(), resume=True)
    assert history(result, "step") == [1, 2, 3, 4]


def test_an_upload_is_never_overwritten(synced):
    synced(Copier())
    with pytest.raises(UsageError, match="holds an experiment already"):
        synced(Copier(), "second")
    synced(Copier(), "second", resume=True, num_samples=2)
    with pytest.raises(UsageError, match="has progress that"):
        synced(Copier(), "first", resume=True)


def test_a_bucket_gets_the_files_written_after_the_engine_ends(fit, tmp_path, monkeypatch):
    fsspec = pytest.importorskip("fsspec")

    class Stateful(tune.Callback):
        state = "running"

        def on_experiment_end(self, **info):
            self.state = "ended"

        def get_state(self):
            return {"state": self.state}

    filesystem = fsspec.filesystem("dir", path=str(tmp_path), fs=fsspec.filesystem("file"))
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    fit(train, storage_path="bucket", storage_filesystem=filesystem, callbacks=[Stateful()])
    sent = Checkpoint.from_bytes((tmp_path / "bucket/run/callbacks.tar").read_bytes())
    assert list(sent.to_dict().values()) == [{"state": "ended"}]


def test_upload_dir_alone_is_the_storage_path(fit, tmp_path):
    config = SyncConfig(upload_dir=tmp_path / "remote")
    assert fit(train, storage_path=None, sync_config=config).experiment_path == str(
        tmp_path / "remote/run"
    )
    with pytest.raises(UsageError, match="two places"):
        fit(train, sync_config=config)


def test_what_the_engine_is_told():
    def told(*arguments, **options):
        settings = tune.RunConfig(sync_config=SyncConfig(*arguments, **options))._settings()
        return [settings[key] for key in ("sync_period_s", "sync_files", "sync_on_checkpoint")]

    assert told() == [300, True, True]
    assert told(5, syncer=None, sync_on_checkpoint=False) == [5, False, False]


@pytest.mark.parametrize(
    ("sync", "run", "message"),
    [
        ({"syncer": "rsync"}, {}, "syncer must be"),
        ({"syncer": Copier, "upload_dir": "x"}, {}, "an instance of"),
        ({"syncer": Copier()}, {}, "Set upload_dir"),
        ({"syncer": None, "upload_dir": "x"}, {}, "Drop one"),
        ({"upload_dir": 3}, {}, "a path or a URI"),
        ({"sync_period": -1}, {}, "0 or more"),
        ({"sync_period": "s3://bucket"}, {}, "as upload_dir="),
        ({"sync_on_checkpoint": "no"}, {}, "True, False"),
        ({"syncer": Copier(), "upload_dir": "x"}, {"storage_path": "s3://b"}, "local storage_path"),
        ({"syncer": Copier(), "upload_dir": "x"}, {"storage_path": "x"}, "experiment itself"),
    ],
)
def test_bad_arguments_are_refused(sync, run, message):
    with pytest.raises(UsageError, match=message):
        tune.Tuner(train, run_config=tune.RunConfig(sync_config=SyncConfig(**sync), **run))
