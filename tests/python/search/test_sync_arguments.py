"""Each argument of SyncConfig and Syncer has its effect, or draws a message."""

import shutil
import threading

import fsspec
import pytest

from support.helpers import wait_for
from waypost import tune
from waypost._driver.syncing import remote

pytestmark = pytest.mark.usefixtures("pickled_by_value")


class Mirroring(tune.Syncer):
    hangs_until = None

    def sync_up(self, local_dir, remote_dir, exclude=None):
        if self.hangs_until:
            wait_for(self.hangs_until.exists)
            return True
        shutil.copytree(local_dir, remote_dir, dirs_exist_ok=True)
        return True

    def sync_down(self, remote_dir, local_dir, exclude=None):
        shutil.copytree(remote_dir, local_dir, dirs_exist_ok=True)
        return True

    def delete(self, remote_dir):
        shutil.rmtree(remote_dir)
        return True


def test_sync_timeout_ends_a_call_that_takes_longer_and_a_higher_one_does_not(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(remote, "_BACKOFF_SECONDS", 0)
    released, syncer = threading.Event(), Mirroring()
    syncer.sync_up = lambda *_: released.wait()
    with pytest.raises(tune.TuneError, match=r"over 0.01 s. Raise sync_timeout"):
        remote.Remote(syncer, "there", 0.01).upload(str(tmp_path))
    threading.Timer(0.05, released.set).start()
    remote.Remote(syncer, "there", 100).upload(str(tmp_path))


def test_a_search_gives_its_syncer_the_timeout(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_BACKOFF_SECONDS", 0)
    syncer = Mirroring()
    syncer.hangs_until = tmp_path / "released"
    sync = tune.SyncConfig(sync_timeout=0.05, upload_dir=tmp_path / "remote", syncer=syncer)
    with pytest.raises(tune.TuneError, match="sync_timeout"):
        fit(lambda config: None, sync_config=sync)
    syncer.hangs_until.touch()


@pytest.mark.parametrize("value", [0, -1, "60", True, float("nan")])
def test_a_timeout_that_is_no_positive_number_draws_a_warning(value, caplog):
    sync = tune.SyncConfig(sync_timeout=value)
    tune.Tuner(
        print,
        tune_config=tune.TuneConfig(executor="slurm"),
        run_config=tune.RunConfig(sync_config=sync),
    )
    assert "Give a number of seconds above 0" in caplog.text


@pytest.fixture
def in_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    return {"storage_path": tmp_path.name, "storage_filesystem": fsspec.filesystem("memory")}


@pytest.mark.parametrize(
    ("place", "arguments", "unused"),
    [
        ("local", {}, []),
        ("local", {"syncer": None, "sync_artifacts": True}, []),
        ("local", {"sync_period": 5, "sync_timeout": 5}, ["sync_period", "sync_timeout"]),
        ("local", {"sync_on_checkpoint": False}, ["sync_on_checkpoint"]),
        ("bucket", {"sync_period": 5, "sync_timeout": None, "sync_artifacts": True}, []),
        ("bucket", {"syncer": None}, ["syncer"]),
        ("mirror", {"syncer": Mirroring(), "sync_period": 5}, []),
        ("mirror", {"syncer": Mirroring(5), "sync_period": 5}, []),
        ("mirror", {"syncer": Mirroring(5)}, ["sync_period"]),
        (
            "mirror",
            {"syncer": Mirroring(), "sync_artifacts_on_checkpoint": False},
            ["sync_artifacts_on_checkpoint"],
        ),
    ],
)
def test_an_argument_without_effect_is_named(
    fit, tmp_path, in_memory, caplog, place, arguments, unused
):
    upload = {"upload_dir": tmp_path / "remote"} if place == "mirror" else {}
    sync = tune.SyncConfig(**arguments, **upload)
    storage = in_memory if place == "bucket" else {}
    fit(lambda config: None, num_samples=0, sync_config=sync, verbose=0, **storage)
    assert [message.partition(" has no effect")[0] for message in caplog.messages] == unused
