import contextlib
import functools
import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent import futures
from pathlib import Path

import numpy as np
import pytest

import waypost
from faulty_proxy import FaultyProxy
from support.background import in_background
from support.helpers import wait_for
from trainables import opened, steps_of
from waypost import Checkpoint, StorageError, UsageError, tune


def train(config):
    state = {"frozen": np.arange(100_000.0), "weights": np.zeros(4)}
    tune.track(state=state)
    for _ in steps_of(config):
        time.sleep(config.get("seconds", 0))
        state["weights"] += np.random.rand(4)
        tune.report({"sum": state["weights"].sum()})


def search(storage, space=None, keep=1, **options):
    saving = tune.CheckpointConfig(num_to_keep=keep, checkpoint_frequency=1)
    options = {"name": "run", "resume": True, "num_samples": 2, "seed": 0, **options}
    return tune.run(train, config=space, storage_path=storage, checkpoint_config=saving, **options)


def sums(analysis):
    return [frame["sum"].tolist() for frame in analysis.trial_dataframes.values()]


def checkpoints_in(bucket):
    keys = [each.key for each in bucket.objects.all() if "/checkpoint_" in each.key]
    return sorted({key.rpartition("/")[0] for key in keys})


def download(bucket, directory):
    for each in bucket.objects.all():
        (directory / each.key).parent.mkdir(parents=True, exist_ok=True)
        bucket.download_file(each.key, directory / each.key)


def is_upload(request):
    return request.command == "PUT" and "/checkpoint_" in request.path


@contextlib.contextmanager
def run_with_held_uploads(proxy, run):
    """No checkpoint's file arrives until the block ends. Gives the future and the held paths."""
    released, waiting = threading.Event(), []

    def hold(request):
        if is_upload(request):
            waiting.append(request.path)
            released.wait()

    proxy.fault = hold
    with in_background(run) as running:
        try:
            yield running, waiting
        finally:
            released.set()


def test_retention_and_copying_happen_in_the_bucket_and_a_download_opens(bucket, proxy, tmp_path):
    analysis = search(f"s3://{bucket.name}", {"seconds": 0.1}, num_samples=1)
    (kept,) = checkpoints_in(bucket)
    assert kept.endswith("checkpoint_000005")
    assert sum(size >= 800_000 for _, _, size in proxy.passed) == 1
    download(bucket, tmp_path)
    assert waypost.open_experiment(tmp_path / "run").verify() == []
    assert sums(tune.ExperimentAnalysis(tmp_path / "run")) == sums(analysis)
    assert len(next(tmp_path.glob("run/trials/*/result.json")).read_text().splitlines()) == 6


def test_no_object_is_rewritten_within_a_second(bucket, proxy):
    written = {}

    def note(request):
        if request.command == "PUT":
            written.setdefault(request.path, []).append(time.monotonic())

    proxy.fault = note
    search(f"s3://{bucket.name}", {"seconds": 0.05})
    with waypost.CheckpointManager(f"s3://{bucket.name}/loop") as manager:
        for step in range(3):
            manager.save(Checkpoint.from_dict({"step": step}))
    gaps = {path: np.diff(times).min() for path, times in written.items() if len(times) > 1}
    assert sum(path.endswith((".owner", "000000.jsonl")) for path in gaps) >= 4
    assert {path for path, gap in gaps.items() if gap < 1} == set()


def test_a_half_done_search_copied_into_a_bucket_resumes_and_is_cleaned_up_there(
    bucket, wipe_disk, tmp_path
):
    def fails_halfway_on_disk(config):
        tune.track(weights=(weights := np.zeros(2)))
        for step in tune.steps(6):
            assert step < 3 or not tune.get_context().get_trial_dir().startswith(str(local))
            weights += 1
            tune.report({"weight": weights[0]})

    def on_disk():
        return {path: path.read_bytes() for path in local.rglob("*") if path.is_file()}

    local, remote = tmp_path / "local", f"s3://{bucket.name}/renamed"
    saving = tune.CheckpointConfig(9, checkpoint_frequency=1)
    run = tune.RunConfig("local", tmp_path, checkpoint_config=saving)
    tune.Tuner(
        fails_halfway_on_disk, tune_config=tune.TuneConfig(num_samples=2), run_config=run
    ).fit()
    original = on_disk()
    for path, data in original.items():
        bucket.put_object(Key=f"renamed/{path.relative_to(local)}", Body=data)

    experiment = waypost.open_experiment(remote)
    assert (experiment.verify(), len(checkpoints_in(bucket))) == ([], 6)
    experiment.gc(config=tune.CheckpointConfig(1))
    wipe_disk()
    assert (waypost.open_experiment(remote).verify(), len(checkpoints_in(bucket))) == ([], 2)
    results = tune.Tuner.restore(remote, fails_halfway_on_disk, resume_errored=True).fit()
    assert [r.metrics_dataframe["weight"].tolist() for r in results] == [[1, 2, 3, 4, 5, 6]] * 2
    assert [r.metrics["iterations_since_restore"] for r in results] == [3, 3]
    assert on_disk() == original


def test_reports_do_not_wait_for_uploads_and_the_end_of_the_search_does(bucket, proxy, tmp_path):
    def saves_twice(config):
        for step in (1, 2):
            tune.report({}, checkpoint=Checkpoint.from_dict({"step": step, "w": np.ones(9)}))
        (tmp_path / "trained").touch()

    run = functools.partial(tune.run, saves_twice, storage_path=f"s3://{bucket.name}")
    with run_with_held_uploads(proxy, run) as (running, waiting):
        wait_for(lambda: waiting and (tmp_path / "trained").exists())
        with pytest.raises(futures.TimeoutError):
            running.result(0.5)
        assert checkpoints_in(bucket) == []
    assert running.result().trials[0].status == "TERMINATED"
    assert sum(each.key.endswith("manifest.json") for each in bucket.objects.all()) == 2


def test_ranks_that_join_during_a_slow_upload_all_start_from_a_whole_checkpoint(
    bucket, proxy, tmp_path
):
    def counts(config):
        context = tune.get_context()
        tune.track(weights=(weights := np.zeros(100_000)))
        if context.get_world_size() == 4:
            (tmp_path / f"found {context.get_world_rank()}").write_text(str(set(weights.tolist())))
        for _ in tune.steps():
            weights += 1
            time.sleep(0.02)
            tune.report({"weight": weights[0], "done": context.get_world_size() == 4})

    waypost.init(num_cpus=4)
    seldom = tune.CheckpointConfig(9, checkpoint_frequency=10**6)
    run = tune.RunConfig("run", f"s3://{bucket.name}", checkpoint_config=seldom)
    tuner = tune.Tuner(tune.with_workers(counts, (2, 4)), run_config=run)
    with run_with_held_uploads(proxy, tuner.fit) as (running, waiting):
        experiment = opened(f"s3://{bucket.name}")
        wait_for(lambda: any(trial.iteration for trial in experiment.trials))
        experiment.rescale(experiment.trials[0], 4)
        wait_for(lambda: waiting)
        time.sleep(0.5)  # In which the new ranks could load what is not whole.
    (result,) = running.result()
    steps = result.metrics["training_iteration"]
    assert result.metrics_dataframe["weight"].tolist() == list(range(1, steps + 1))
    assert [path.read_text() for path in tmp_path.glob("found *")] == [str({steps - 1.0})] * 4
    assert experiment.verify() == []


def test_an_upload_denied_in_mid_run_is_named_and_not_listed(bucket, proxy, wipe_disk):
    def saves_twice(config):
        for step in (1, 2):
            tune.report({}, checkpoint=Checkpoint.from_dict({"step": step, "w": np.full(9, step)}))

    proxy.fault = lambda request: (
        "403" if is_upload(request) and "_000001/" in request.path else None
    )
    run = tune.RunConfig("run", f"s3://{bucket.name}")
    (result,) = tune.Tuner(saves_twice, run_config=run).fit()
    assert isinstance(result.error, StorageError)
    assert f"trials/{result.metrics['trial_id']}/checkpoint_000001" in str(result.error)
    wipe_disk()
    (result,) = waypost.open_experiment(f"s3://{bucket.name}/run").results()
    assert [checkpoint.to_dict()["step"] for checkpoint, _ in result.best_checkpoints] == [1]


def test_a_server_that_refuses_empty_objects_saves_lists_restores_and_deletes(
    bucket, proxy, wipe_disk
):
    refused = []

    def refuse_empty(request):
        is_copy = "x-amz-copy-source" in request.headers
        if request.command == "PUT" and not is_copy and request.headers["Content-Length"] == "0":
            refused.append(request.path)
            return "403"
        return None

    proxy.fault = refuse_empty
    path = search(f"s3://{bucket.name}", keep=2).experiment_path
    assert len(checkpoints_in(bucket)) == 4
    wipe_disk()
    waypost.open_experiment(path).extend(iterations=7)
    results = tune.Tuner.restore(path, train).fit()
    assert [result.metrics["iterations_since_restore"] for result in results] == [1, 1]
    waypost.open_experiment(path).gc(config=tune.CheckpointConfig(1))
    assert (len(checkpoints_in(bucket)), refused) == (2, [])
    assert all(each.size for each in bucket.objects.all())


def test_a_killed_controller_with_a_wiped_disk_loses_no_uploaded_checkpoint(
    bucket, server, wipe_disk, tmp_path
):
    space = {"steps": 40, "seconds": 0.05, "held_step": 39, "fault_done": str(tmp_path / "killed")}
    arguments = f"s3://{bucket.name}", space
    program = f"from test_buckets import search; search{arguments}"

    def newest():
        manifests = (
            each.key for each in bucket.objects.all() if each.key.endswith("manifest.json")
        )
        return max(
            (int(key.split("/")[-2][-6:]) for key in manifests if "_00000/" in key), default=0
        )

    for goal in (3, 12, 24):
        # On a busy machine the driver before can have passed this goal, or reached its last step.
        goal = min(max(goal, newest() + 1), 38)
        with FaultyProxy(server) as own:
            own.daemon_threads = False  # Closing then waits for the killed driver's last requests.
            variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{own.port}"}
            driver = subprocess.Popen([sys.executable, "-c", program], env=os.environ | variables)
            try:
                wait_for(lambda goal=goal: (tmp_path / "cache").exists() and newest() >= goal)
            finally:
                driver.kill()
                driver.wait()
        wipe_disk()
    manifests = [
        each for each in bucket.objects.all() if "_00000/" in each.key and "manifest" in each.key
    ]
    durable = max(json.load(each.get()["Body"])["about"]["iteration"] for each in manifests)
    download(bucket, tmp_path / "copy")
    assert list(tmp_path.glob("copy/run/journal/*_*.jsonl"))  # The pieces that a kill leaves.
    (tmp_path / "killed").touch()
    from_copy = search(tmp_path / "copy", space)
    resumed = search(*arguments)
    assert sums(from_copy) == sums(resumed)
    assert resumed.trials[0].last_result["iterations_since_restore"] == 40 - durable
    assert sums(resumed) == sums(search(tmp_path, {"steps": 40}))
    assert len(checkpoints_in(bucket)) == 2


@pytest.mark.slow(seconds=35)
@pytest.mark.timeout(300)
def test_a_search_waits_out_an_outage_of_thirty_seconds(bucket, proxy, tmp_path, capsys):
    space = {"steps": 20, "seconds": 0.05, "fault_done": str(tmp_path / "down")}
    with in_background(search, f"s3://{bucket.name}", space, keep=None) as running:
        wait_for(lambda: checkpoints_in(bucket))
        until = time.monotonic() + 30
        proxy.fault = lambda request: "503" if time.monotonic() < until else None
        (tmp_path / "down").touch()
    analysis = running.result()
    assert "answers again" in capsys.readouterr().err
    assert sums(analysis) == sums(search(tmp_path, {"steps": 20}))
    assert waypost.open_experiment(analysis.experiment_path).verify() == []


def test_a_trial_trains_on_through_an_outage_and_its_upload_arrives_later(bucket, proxy, tmp_path):
    def saves_in_the_outage(config):
        tune.report({})
        (tmp_path / "began").touch()
        wait_for((tmp_path / "down").exists)
        tune.report({}, checkpoint=Checkpoint.from_dict({"w": np.ones(9)}))
        wait_for((tmp_path / "refused").exists)
        for _ in range(50):
            time.sleep(0.01)
            tune.report({})
        (tmp_path / "trained").touch()

    def refuse(request):
        (tmp_path / "refused").touch()
        return "503"

    with in_background(
        tune.run, saves_in_the_outage, storage_path=f"s3://{bucket.name}"
    ) as running:
        wait_for((tmp_path / "began").exists)
        proxy.fault = refuse
        try:
            (tmp_path / "down").touch()
            wait_for((tmp_path / "trained").exists)
            assert checkpoints_in(bucket) == []
        finally:
            proxy.reset()
    assert running.result().trials[0].last_result["training_iteration"] == 52
    assert sum(each.key.endswith("manifest.json") for each in bucket.objects.all()) == 1


def test_resets_throttling_and_lost_replies_change_nothing(bucket, proxy, wipe_disk, tmp_path):
    draw, lost = random.Random(0), []

    def fault(request):
        if request.headers["If-None-Match"] and not lost:
            lost.append(request.path)
            return "lose reply"
        return draw.choice(["503", "reset", "lose reply", "delay", *[None] * 16])

    proxy.fault = fault
    analysis = search(f"s3://{bucket.name}")
    assert [each.key for each in bucket.objects.all() if ".owner" in each.key] == [
        "run/journal/000001.owner"
    ]
    assert lost[0].endswith(".owner")
    assert sums(analysis) == sums(search(tmp_path))
    wipe_disk()
    assert waypost.open_experiment(analysis.experiment_path).verify() == []
    assert len(checkpoints_in(bucket)) == 2


def test_a_small_cache_drops_checkpoints_and_fetches_them_again(bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("WAYPOST_CACHE_BYTES", "1000000")
    analysis = search(f"s3://{bucket.name}", keep=9, num_samples=3, max_concurrent_trials=1)
    assert len(list(tmp_path.glob("cache/**/checkpoint_*"))) <= 2
    assert len(checkpoints_in(bucket)) == 18
    experiment = waypost.open_experiment(analysis.experiment_path)
    clone = experiment.clone(analysis.trials[0].trial_id, iterations=7)
    results = tune.Tuner.restore(analysis.experiment_path, train).fit()
    assert results[3].metrics["trial_id"] == clone
    assert results[3].metrics["sum"] > results[0].metrics["sum"]
    experiment.gc(config=tune.CheckpointConfig(num_to_keep=1))
    assert len(checkpoints_in(bucket)) == 4


def test_the_cache_keeps_to_its_cap_while_ten_times_as_much_is_saved(bucket, monkeypatch, tmp_path):
    def cached():
        """Staged ones too. Unlike glob, walk passes over a directory that goes meanwhile."""
        names = (name for _, _, names in os.walk(tmp_path / "cache") for name in names)
        return sum(name.endswith(".safetensors") for name in names)

    def saves(config):
        for step in range(40):
            checkpoint = Checkpoint.from_dict({"w": np.full(12_000, step)})
            tune.report({"cached": cached()}, checkpoint=checkpoint)

    capacity, on_their_way = 4, 4
    monkeypatch.setenv("WAYPOST_CACHE_BYTES", str(capacity * 100_000))
    (result,) = tune.Tuner(saves, run_config=tune.RunConfig("run", f"s3://{bucket.name}")).fit()
    assert (
        cached() == capacity <= result.metrics_dataframe["cached"].max() <= capacity + on_their_way
    )
    loaded = [set(checkpoint.to_dict()["w"]) for checkpoint, _ in result.best_checkpoints]
    assert loaded == [{step} for step in range(40)]


def test_a_damaged_cache_is_mended_from_the_bucket(bucket, tmp_path, capsys):
    analysis = search(f"s3://{bucket.name}", num_samples=1)
    for path in tmp_path.glob("cache/**/*.safetensors"):
        path.write_bytes(b"rot")
    waypost.open_experiment(analysis.experiment_path).extend(iterations=7)
    (result,) = tune.Tuner.restore(analysis.experiment_path, train).fit()
    assert result.metrics["iterations_since_restore"] == 1
    assert "damaged" not in capsys.readouterr().err


def test_a_live_search_takes_commands_and_no_second_owner(bucket):
    with in_background(search, f"s3://{bucket.name}", {"steps": None, "seconds": 0.1}) as running:
        wait_for(lambda: checkpoints_in(bucket))
        try:
            with pytest.raises(waypost.BusyError):
                search(f"s3://{bucket.name}", {"steps": None, "seconds": 0.1})
        finally:
            waypost.open_experiment(f"s3://{bucket.name}/run").stop()
        assert [trial.status for trial in running.result().trials] == ["TERMINATED"] * 2
    with pytest.raises(UsageError, match="Pass resume=True"):
        search(f"s3://{bucket.name}", resume=False)


def test_a_name_that_is_used_again_sees_nothing_of_the_old_cache(bucket):
    search(f"s3://{bucket.name}", {"steps": 4})
    bucket.objects.delete()
    again = search(f"s3://{bucket.name}", {"steps": 4, "other": 1})
    assert [os.path.basename(trial.checkpoint.path) for trial in again.trials] == [
        "checkpoint_000003"
    ] * 2


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("absent", {}, "NoSuchBucket.*Create the bucket"),
        (None, {"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, "Check the credentials"),
        (None, {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "after trying for"),
    ],
)
def test_bad_storage_fails_before_any_training(name, setting, cause, bucket, monkeypatch, tmp_path):
    for variable, value in setting.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(StorageError, match=cause) as caught:
        tune.run(
            lambda config: (tmp_path / "trained").touch(),
            storage_path=f"s3://{name or bucket.name}",
        )
    assert not (tmp_path / "trained").exists()
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(caught.value)


def test_credentials_reach_no_stored_file(bucket):
    search(f"s3://{bucket.name}")
    stored = b"".join(each.get()["Body"].read() for each in bucket.objects.all())
    assert b'"opened"' in stored
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in stored
    with pytest.raises(UsageError, match="takes no credentials") as caught:
        search(f"s3://key:hunter2@{bucket.name}")
    assert "hunter2" not in str(caught.value)


def test_a_checkpoint_goes_to_a_uri_and_back(bucket, wipe_disk, tmp_path):
    uri = f"s3://{bucket.name}/exports/one"
    assert Checkpoint.from_dict({"value": np.arange(3)}).to_uri(uri) == uri
    with pytest.raises(UsageError, match="holds a checkpoint already"):
        Checkpoint.from_dict({"value": 1}).to_uri(uri)
    Checkpoint.from_uri(uri).set_metadata({"note": 1})
    (many := tmp_path / "many").mkdir()
    for index in range(1100):  # More than a page of a listing.
        (many / str(index)).touch()
    Checkpoint(many).to_uri(f"s3://{bucket.name}/exports/many")
    wipe_disk()
    assert Checkpoint.from_uri(uri).to_dict()["value"].tolist() == [0, 1, 2]
    assert Checkpoint.from_uri(uri).get_metadata() == {"note": 1}
    assert len(os.listdir(Checkpoint.from_uri(f"s3://{bucket.name}/exports/many").path)) == 1100
    with pytest.raises(UsageError, match="exports/none does not exist"):
        Checkpoint.from_uri(f"s3://{bucket.name}/exports/none")
    with pytest.raises(UsageError, match="whole bucket"):
        Checkpoint(many).to_uri(f"s3://{bucket.name}")


def test_what_a_manager_called_durable_outlives_a_kill_and_its_disk(bucket, wipe_disk):
    program = f"""
import itertools, waypost
config = waypost.CheckpointConfig(num_to_keep=2)
manager = waypost.CheckpointManager("s3://{bucket.name}/run", config)
latest = manager.latest()
for step in itertools.count(latest.to_dict()["step"] + 1 if latest else 0):
    manager.save(waypost.Checkpoint.from_dict({{"step": step, "data": bytes([step]) * 10**5}}))
    manager.wait()
    print(step, flush=True)
"""
    draw = random.Random(0)
    for _ in range(6):
        process = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE)
        said = [process.stdout.readline()]
        time.sleep(draw.random() / 5)
        process.kill()
        durable = int([*said, *process.stdout][-1])
        process.wait()
        wipe_disk()
        assert (
            waypost.CheckpointManager(f"s3://{bucket.name}/run").latest().to_dict()["step"]
            >= durable
        )
    old = waypost.CheckpointManager(f"s3://{bucket.name}/run").latest().path
    bucket.objects.delete()
    with waypost.CheckpointManager(f"s3://{bucket.name}/run") as manager:
        assert manager.latest() is None
        assert manager.save(Checkpoint.from_dict({"step": -1})).path.endswith("checkpoint_000000")
    assert not os.path.exists(old)


def test_files_follow_the_bucket_from_one_machine_to_another(bucket, monkeypatch, tmp_path, capsys):
    def notes(config):
        tune.track(state={})
        for step in tune.steps(1):
            before = Path("best").read_text() if step else None
            Path("best").write_text(f"step {step}")
            Path("a\tb").touch()
            tune.report({"before": before})

    path = f"s3://{bucket.name}/run"
    tune.run(notes, name="run", storage_path=f"s3://{bucket.name}")
    assert "is only in the cache" in capsys.readouterr().err
    bucket.put_object(Key="run/notes", Body=b"a long note")
    bucket.put_object(Key="run/private", Body=b"x")
    for step, machine in enumerate(["cache", "other", "cache"], 1):
        monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / machine))
        waypost.open_experiment(path).extend(iterations=step + 1)
        (result,) = tune.Tuner.restore(path, notes).fit()
        assert result.metrics["before"] == f"step {step - 1}"
        if step == 1:
            bucket.put_object(Key="run/notes", Body=b"short")
            bucket.Object("run/private").delete()
    assert bucket.Object("run/notes").get()["Body"].read() == b"short"
    assert "run/private" not in [each.key for each in bucket.objects.all()]
    with pytest.raises(UsageError, match="has other uses"):
        Checkpoint.from_uri(f"{path}/trials/{result.metrics['trial_id']}")


def test_a_checkpoint_that_was_never_uploaded_is_not_taken_for_its_successor(
    bucket, proxy, monkeypatch, tmp_path
):
    path = f"s3://{bucket.name}/run"
    program = f"""
import waypost
manager = waypost.CheckpointManager({path!r})
for by in ("first", "killed"):
    manager.save(waypost.Checkpoint.from_dict({{"by": by}}))
manager.wait()
"""
    proxy.fault = lambda request: "503" if "checkpoint_000001" in request.path else None
    process = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True)
    assert any("is failing" in line for line in process.stderr)
    process.kill()
    process.wait()
    proxy.fault = lambda request: None
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "other"))
        with waypost.CheckpointManager(path) as manager:
            manager.save(Checkpoint.from_dict({"by": "successor"}))
    kept = waypost.CheckpointManager(path).best_checkpoints()
    assert [checkpoint.to_dict()["by"] for checkpoint, _ in kept] == ["first", "successor"]


def test_the_next_owner_clears_what_a_killed_upload_left(bucket):
    uri = f"s3://{bucket.name}/run"
    with waypost.CheckpointManager(uri) as manager:
        manager.save(Checkpoint.from_dict({"step": 0}))
    bucket.put_object(Key="run/checkpoint_000001/state-00000.safetensors", Body=b"half")
    bucket.put_object(Key="run/checkpoint_000002/notes.txt", Body=b"the user's")
    with waypost.CheckpointManager(uri) as manager:
        manager.save(Checkpoint.from_dict({"step": 1}))
    names = {each.key.split("/")[1] for each in bucket.objects.filter(Prefix="run/checkpoint_")}
    assert names == {"checkpoint_000000", "checkpoint_000002", "checkpoint_000003"}


def test_reading_a_checkpoint_whose_upload_is_unfinished_leaves_the_cached_one(bucket):
    with waypost.CheckpointManager(f"s3://{bucket.name}/run") as manager:
        manager.save(Checkpoint.from_dict({"weights": np.ones(3)}))
    bucket.Object("run/checkpoint_000000/waypost-manifest.json").delete()
    assert Checkpoint(f"s3://{bucket.name}/run/checkpoint_000000").to_dict()["weights"].sum() == 3
