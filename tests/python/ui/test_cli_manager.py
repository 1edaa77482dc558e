"""The `waypost` command on a CheckpointManager's directory."""

import csv
import io
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import waypost
from support.background import in_background
from support.cli_helpers import as_json, complaint, printed, waypost_says
from support.helpers import flip_last_byte, of
from support.manager_runs import train, train_until_signal
from waypost import _buckets, tune

RELEASED = Path(__file__).parents[1] / "releases/v0_1/data"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "gpt")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "gpt")


def steps_in(path):
    return [row["step"] for row in as_json("checkpoints", path)]


def directory_of(path, step):
    return Path(as_json("show", path, step)["path"])


def reports_in(path, code=0):
    return list(
        csv.DictReader(io.StringIO(waypost_says("export", path, "-o", "-", code=code).stdout))
    )


def files_in(path):
    return {each: each.is_file() and each.read_bytes() for each in Path(path).rglob("*")}


def damage(directory, old):
    path = min(Path(directory).glob("*.jsonl"))
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, old.upper(), 1))
    return path.read_bytes()


def test_status_of_a_finished_run(run):
    status = as_json("status", run)
    assert (status["state"], status["live"], status["restarts"]) == ("finished", False, 0)
    assert (status["step"], status["planned_steps"], status["unsaved_steps"]) == (10, 10, 0)
    assert status["metrics"] == {"loss": 0.1, "val": 5}
    assert (status["checkpoint"]["step"], status["best_checkpoint"]["step"]) == (10, 6)
    assert status["bytes"] == sum(each.stat().st_size for each in run.glob("checkpoint_*/*"))
    assert status["seconds_left"] is None
    shown = printed("status", run)
    assert shown.startswith(f"{run}: finished\nStep 10 of 10 (100%), trained for ")
    assert "Latest: val=5, loss=0.1\n" in shown
    assert "(step 6), val=1\n" in shown
    assert "Latest: loss=0.1\n" in printed("status", run, "--columns", "loss")
    assert "Did you mean 'loss'?" in complaint("status", run, "--columns", "los")


def test_status_says_how_each_start_ended(tmp_path):
    path = tmp_path / "gpt"
    train_until_signal(path, 3, "SIGTERM")
    assert printed("status", path).startswith(f"{path}: stopped by SIGTERM\nStep 3 of 10 (30%)")
    train_until_signal(path, 7, "SIGKILL")
    killed = as_json("status", path)
    assert (killed["state"], killed["step"], killed["checkpoint"]["step"]) == ("killed", 7, 6)
    assert killed["seconds_left"] == pytest.approx(3 / killed["steps_per_second"])
    assert "a resume repeats 1 step\n" in printed("status", path)
    assert "val=1 (step 6), loss=" in printed("status", path)
    printed("pin", path, 4)
    assert as_json("status", path)["state"] == "killed"
    with pytest.raises(ZeroDivisionError):
        train(path, after_report=lambda run, step: 1 / (9 - step))
    assert "failed with ZeroDivisionError: division by zero" in printed("status", path)
    train(path)
    starts = as_json("status", path)["starts"]
    assert [(each["state"], each["first_step"]) for each in starts] == [
        ("signalled", 0),
        ("killed", 3),
        ("failed", 6),
        ("finished", 8),
    ]
    assert "... and 3 earlier" in printed("status", path, "--limit", 1)
    assert [row["step"] for row in reports_in(path)] == [str(step) for step in range(1, 11)]


@pytest.mark.parametrize(("silence", "state"), [(0, "running"), (3600, "idle")])
def test_an_owner_on_another_machine_is_running_while_it_renews_its_claim(tmp_path, silence, state):
    with waypost.CheckpointManager(tmp_path) as manager:
        manager.save(of(x=1))
    claim_file = max(tmp_path.glob("journal/*.owner"))
    claim = json.loads(claim_file.read_text())
    claim["owner"].update(host="node7", machine_id="other", boot_id="other")
    claim_file.write_text(json.dumps({**claim, "released": False, "time": claim["time"] - silence}))
    assert as_json("status", tmp_path)["state"] == state


def test_checkpoints_say_why_they_are_kept(run):
    assert [(row["step"], row["score"], row["reason"]) for row in as_json("checkpoints", run)] == [
        (4, 3, "its step is a multiple of keep_every"),
        (6, 1, "it is among the run's best"),
        (8, 3, "its step is a multiple of keep_every"),
        (10, 5, "it is the run's resume point"),
    ]
    assert "1 (best)" in printed("checkpoints", run)
    assert as_json("best", run)["step"] == 6
    assert as_json("best", run, "--metric", "loss", "--mode", "max")["step"] == 4
    assert "(step 10)" in printed("show", run)
    assert "The nearest are 4, 6, 8, 10." in complaint("show", run, 5)


def test_reading_writes_nothing(run, tmp_path):
    before = files_in(run)
    for command in ("status", "checkpoints", "show", "best", "verify", "repair"):
        printed(command, run)
    printed("gc", run, "--dry-run", "--keep-every", 0)
    printed("export", run, "-o", tmp_path / "copy")
    printed("report", run, "-o", tmp_path / "report.html")
    assert files_in(run) == before


def test_export_gives_the_newest_the_best_or_a_step(run, tmp_path):
    for words, step in [((), 10), (("best",), 6), (("--checkpoint", 4), 4), ((8,), 8)]:
        file = tmp_path / "model.safetensors"
        assert f"(step {step})" in printed(
            "export", run, *words, "-o", file, "--key", "model", "--force"
        )
        assert safetensors.numpy.load_file(file)["w"].tolist() == [step] * 3
    rows = reports_in(run)
    assert list(rows[0]) == ["step", "time_total_s", "timestamp", "loss", "val"]
    assert [(row["loss"], row["val"]) for row in rows[:2]] == [("1.0", ""), ("0.5", "5")]


def test_csv_keeps_a_metric_named_step_and_escapes_text(tmp_path):
    with waypost.CheckpointManager(tmp_path) as manager:
        for _ in manager.steps(1):
            manager.report({"step": 70, "note": "=1+1", "lr": {"head": 0.5}})
    (row,) = reports_in(tmp_path)
    assert [row[key] for key in ("step", "metrics/step", "note", "lr/head")] == [
        "1",
        "70",
        "'=1+1",
        "0.5",
    ]


def test_gc_overrides_only_what_is_given_and_only_once(run):
    def doomed(*options):
        return [row["step"] for row in as_json("gc", run, "--dry-run", *options) if row["deleted"]]

    assert doomed() == doomed("--keep-last", 1) == []
    assert doomed("--num-to-keep", 0) == [6]
    assert doomed("--keep-every", 8) == [4]
    assert doomed("--keep-every", 0, "--keep-last", 2) == [4]
    assert doomed("--keep-every", 0, "--keep-every-s", 1e12) == [8]
    assert doomed("--metric", "loss", "--mode", "min") == [6]
    assert "Did you mean 'loss'?" in complaint(
        "gc", run, "--metric", "los", "--mode", "min", code=3
    )
    assert "Deleted 1 of 4 checkpoints." in printed("gc", run, "--keep-every", 8)
    assert len(list(run.glob("checkpoint_*"))) == 3
    assert doomed("--num-to-keep", 0) == [6]
    with waypost.CheckpointManager(run) as manager:
        for step in (12, 13):
            manager.save(of(val=9), step=step)
    assert steps_in(run) == [6, 8, 12, 13]


def test_gc_of_a_search_keeps_its_stored_rules(fit):
    def trainable(config):
        for step in range(6):
            tune.report({"loss": step}, checkpoint=of(step=step))

    keep = tune.CheckpointConfig(3, "loss", "min", keep_last=2, keep_every=4)
    path = fit(trainable, checkpoint_config=keep).experiment_path
    printed("gc", path, "--num-to-keep", 1)
    assert [row["iteration"] for row in as_json("checkpoints", path)] == [1, 4, 5, 6]
    printed("gc", path, "--num-to-keep", 1, "--keep-last", 1, "--keep-every", 0)
    assert [row["iteration"] for row in as_json("checkpoints", path)] == [1, 6]


def test_gc_spares_a_checkpoint_in_use_and_the_last_sound_one(run):
    flip_last_byte(next(directory_of(run, 10).glob("*.safetensors")))
    with waypost.Checkpoint(str(directory_of(run, 4))).as_directory() as reading:
        said = waypost_says("gc", run, "--num-to-keep", 0, "--keep-every", 0)
        assert "(step 4) is still there: it is being read" in said.stderr
        assert Path(reading).is_dir()
    assert waypost.CheckpointManager(run).latest().step == 8


def test_pin_takes_a_step_a_name_or_a_path(run, original):
    four, six = directory_of(run, 4), directory_of(run, 6)
    assert as_json("pin", run, 8)["step"] == 8
    printed("pin", four)
    printed("pin", run, six)
    assert "has no checkpoint" in complaint("pin", run, original / six.name)
    printed("unpin", run, six.name)
    printed("gc", run, "--num-to-keep", 0, "--keep-every", 0)
    assert steps_in(run) == [4, 8, 10]


def test_a_live_run_answers_commands_and_is_watched_to_its_end(tmp_path):
    path, paused, go_on = tmp_path / "gpt", threading.Event(), threading.Event()

    def pause(run, step):
        if step == 7:
            paused.set()
            assert go_on.wait(120)

    with in_background(train, path, after_report=pause, keep_last=3, checkpoint_frequency=2):
        try:
            assert paused.wait(120)
            assert "a kill now would cost 1 step\n" in printed("status", path)
            assert as_json("status", path)["state"] == "running"
            printed("pin", path, 2)
            printed("gc", path, "--keep-last", 1)
            assert steps_in(path) == [2, 6]
            printed("verify", path)
            assert len(list(path.glob("journal/*.owner"))) == 1
        finally:
            go_on.set()
        watched = printed("status", path, "--watch", "--interval", 0.05, "--json").splitlines()
    assert json.loads(watched[-1])["state"] == "finished"
    assert steps_in(path) == [2, 6, 8, 10]


def test_jobs_that_start_during_commands_are_not_refused(run):
    directory = directory_of(run, 6)

    def pin_repeatedly():
        for _ in range(8):
            printed("pin", run, 4)

    with in_background(pin_repeatedly) as pinning:
        for _ in range(20):
            with waypost.CheckpointManager(run) as manager:
                manager.pin(directory)
    pinning.result()
    assert [row["step"] for row in as_json("checkpoints", run) if row["pinned"]] == [4, 6]
    printed("unpin", run, 4)
    assert json.loads(max(run.glob("journal/*.owner")).read_text())["brief"]


def test_a_manager_that_only_saves(tmp_path):
    (tmp_path / "experiment.json").write_text("{}")  # The user's own.
    with waypost.CheckpointManager(tmp_path) as manager:
        for step in (100, 200):
            manager.save(of(w=np.ones(2)), {"loss": 1 / step}, step=step)
        manager.wait()
        assert as_json("status", tmp_path)["state"] == "running"
    assert printed("status", tmp_path).startswith(f"{tmp_path}: not running\nStep 200")
    assert [(row["step"], row["loss"]) for row in reports_in(tmp_path)] == [
        ("100", "0.01"),
        ("200", "0.005"),
    ]
    assert "no checkpoint_score_attribute" in complaint("best", tmp_path)
    printed("gc", tmp_path)
    assert steps_in(tmp_path) == [100, 200]


def test_a_directory_from_release_0_1(tmp_path):
    path = shutil.copytree(RELEASED / "manager", tmp_path / "old")
    status = as_json("status", path)
    assert (status["state"], status["step"], status["metrics"]) == ("idle", None, {"loss": 0.75})
    assert status["best_checkpoint"]["name"] == "checkpoint_000002"
    assert printed("checkpoints", path).split()[:5] == [
        "checkpoint",
        "size",
        "shared",
        "loss",
        "kept",
    ]
    assert [row["checkpoint"] for row in reports_in(path)] == ["0", "2", "3"]
    assert "None has a step, so give a name" in complaint("pin", path, 2)
    printed("verify", path)
    printed("export", path, "best", "-o", tmp_path / "best")
    printed("unpin", path, "checkpoint_000000")
    assert sorted(each.name[-1] for each in path.glob("checkpoint_*")) == ["2", "3"]


@pytest.mark.parametrize(
    "words",
    [
        "explain",
        "logs x",
        "pause",
        "resume",
        "stop",
        "retry",
        "clone x",
        "rescale x 1",
        "extend --iterations 3",
        "plot slices",
        "status --ranked",
        "checkpoints x",
        "show --history",
    ],
)
def test_what_is_for_a_search_is_refused(original, words):
    verb, *rest = words.split()
    assert "is a CheckpointManager's directory" in complaint(verb, original, *rest)


def test_a_run_is_named_to_those_who_look_for_an_experiment(original):
    with pytest.raises(ValueError, match=r"Open it with waypost\.CheckpointManager"):
        waypost.open_experiment(original)
    assert "inside it: gpt." in complaint("status", original.parent)


def test_a_damaged_checkpoint_is_named_dropped_and_listed_again_once_restored(run, tmp_path):
    files = [next(directory_of(run, step).glob("*.safetensors")) for step in (4, 10)]
    sound = files[1].read_bytes()
    for each in files:
        flip_last_byte(each)
    assert str(files[1].parent) in waypost_says("verify", run, code=4).stdout
    assert "Name another" in complaint("export", run, "-o", tmp_path / "out", code=4)
    assert printed("repair", run).count("no longer listed") == 2
    printed("verify", run)
    assert as_json("status", run)["checkpoint"]["step"] == 8
    assert "gc would delete it: it is damaged" in printed("checkpoints", run)
    files[1].write_bytes(sound)
    assert "is sound again" in printed("repair", run)
    printed("gc", run)
    assert (steps_in(run), files[0].exists()) == ([6, 8, 10], False)


@pytest.mark.parametrize("is_lost", [False, True])
def test_repair_rebuilds_the_journal(run, is_lost):
    kept = shutil.rmtree(run / "journal") if is_lost else damage(run / "journal", b"committed")
    said = waypost_says("checkpoints", run, "--json", code=4)
    assert (len(json.loads(said.stdout)), "waypost repair" in said.stderr) == (4, True)
    assert "waypost repair" in complaint("gc", run, "--keep-last", 1, code=4)
    waypost_says("verify", run, code=4)
    assert ("No settings were found" in printed("repair", run)) == is_lost
    printed("verify", run)
    assert [row["pinned"] for row in as_json("checkpoints", run)] == [True] * 4
    assert is_lost or kept in files_in(run).values()
    assert "Nothing was changed" in printed("repair", run)
    train(run, 12)
    assert steps_in(run) == [4, 6, 8, 10, 12]


@pytest.mark.parametrize(("is_lost", "left"), [(False, range(2, 11)), (True, [4, 6, 8, 10])])
def test_repair_mends_the_history(run, is_lost, left):
    history = run / "run-history"
    kept = shutil.rmtree(history) if is_lost else damage(history, b"reported")
    assert "waypost repair" in complaint("status", run, code=4)
    assert str(history) in waypost_says("verify", run, code=4).stdout
    printed("repair", run)
    printed("verify", run)
    assert is_lost or kept in files_in(run).values()
    train(run, 11)
    assert [int(row["step"]) for row in reports_in(run)] == [*left, 11]


def test_repair_leaves_a_live_run_alone(run):
    with waypost.CheckpointManager(run) as manager:
        manager.pin(directory_of(run, 4))
        flip_last_byte(next(directory_of(run, 6).glob("*.safetensors")))
        assert "is in use" in complaint("repair", run, code=5)


def test_a_run_in_a_bucket(tmp_path, monkeypatch):
    fsspec = pytest.importorskip("fsspec")
    filesystem = fsspec.filesystem("dir", path=str(tmp_path), fs=fsspec.filesystem("file"))
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    path, stored = _buckets.stored_path("bucket/gpt-1.5", filesystem), tmp_path / "bucket/gpt-1.5"
    train(path, after_report=lambda run, step: step == 3 and printed("pin", path))
    assert steps_in(path) == [2, 4, 6, 8, 10]
    # The cache still has a sound copy.
    flip_last_byte(next(stored.glob("checkpoint_000001/*.safetensors")))
    assert (
        waypost_says("verify", path, code=4).stdout.count("bucket/gpt-1.5/checkpoint_000001") == 1
    )
    shutil.rmtree(tmp_path / "cache")
    printed("unpin", path, 2)
    printed("gc", path, "--keep-every", 8)
    assert steps_in(path) == [6, 8, 10]
    assert as_json("status", path)["checkpoint"]["path"] == "bucket/gpt-1.5/checkpoint_000004"
    kept = [damage(stored / "journal", b"committed"), damage(stored / "run-history", b"reported")]
    assert len(as_json("repair", path)["notes"]) == 2
    printed("verify", path)
    assert {*kept} <= {*files_in(stored).values()}
    printed("export", path, "best", "-o", file := tmp_path / "w.safetensors", "--key", "model")
    assert safetensors.numpy.load_file(file)["w"].tolist() == [6] * 3
    assert len(reports_in(path)) == 9
