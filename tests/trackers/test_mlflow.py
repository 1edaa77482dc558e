import base64
import contextlib
import os
import re
import signal
import threading
from pathlib import Path
from unittest import mock

import psutil
import pytest

from support.helpers import free_port
from tracked_trials import PauseAtThree, climb, curve, train
from tracker_servers import files_with, mlflow_curve, mlflow_runs
from waypost import tune
from waypost._trackers import callback as base
from waypost._trackers import outbox
from waypost._trackers.runs import Update
from waypost._worker.tracker_paths import absolute_uri
from waypost.air.integrations.mlflow import MLflowLoggerCallback, setup_mlflow
from waypost.tune.integration.mlflow import mlflow_mixin
from waypost.tune.schedulers import PopulationBasedTraining

TWO = {"x": tune.grid_search([1, 2])}


def curves(client, name):
    return [mlflow_curve(client, run) for run in mlflow_runs(client, name)]


def test_a_trial_is_one_run_across_pauses_and_retries(fit, proxy, client, name, caplog, capfd):
    space = {"x": tune.grid_search([1, -1]), "flaky": True, "net": {"act": len, "sizes": [1, 2]}}
    callback = MLflowLoggerCallback(proxy.uri, tags={"team": 7}, save_artifact=True)
    options = {"failure_config": tune.FailureConfig(1), "scheduler": PauseAtThree()}
    fit(train, space, callbacks=[callback], **options)
    good, bad = mlflow_runs(client, name)
    assert curves(client, name) == [curve(1), curve(-1)[:5]]
    assert (good.info.status, bad.info.status) == ("FINISHED", "FAILED")
    assert good.data.params == {"x": "1", "flaky": "True", "net/act": "len", "net/sizes": "[1, 2]"}
    assert (good.data.tags["team"], good.data.tags["trial_name"]) == ("7", good.info.run_name)
    assert "failed" in [each.path for each in client.list_artifacts(good.info.run_id)]
    assert not re.search("MLflow (fails|lacks|does)", caplog.text + capfd.readouterr().err)
    assert not [each for each in psutil.Process().children() if "sender" in str(each.cmdline())]

    proxy.requests.clear()
    fit(train, space, callbacks=[callback], **options)
    assert proxy.requests == []


def test_a_killed_driver_goes_on_in_the_same_runs(script, proxy, client, name):
    source = f"""
        import json
        from urllib.request import Request, urlopen
        from tracked_trials import KillOnce, train
        from waypost import tune
        from waypost.air.integrations.mlflow import MLflowLoggerCallback

        def has_step_four():
            api = "{proxy.uri}/api/2.0/mlflow/"
            try:
                found = urlopen(api + "experiments/get-by-name?experiment_name={name}")
            except OSError:
                return False
            query = {{"experiment_ids": [json.load(found)["experiment"]["experiment_id"]],
                     "filter": "metrics.score >= 8"}}
            headers = {{"Content-Type": "application/json"}}
            request = Request(api + "runs/search", json.dumps(query).encode(), headers)
            return json.load(urlopen(request)).get("runs")

        callbacks = [MLflowLoggerCallback("{proxy.uri}"), KillOnce(has_step_four)]
        tune.run(train, config={{"x": tune.grid_search([1, 2, 3])}}, name="{name}",
                 storage_path=".", resume="AUTO", max_concurrent_trials=1, callbacks=callbacks)
    """
    killed = script(source)
    assert killed.returncode == -signal.SIGKILL, killed.stdout
    assert mlflow_runs(client, name)[1].info.status == "RUNNING"
    resumed = script(source)
    assert resumed.returncode == 0, resumed.stdout
    assert curves(client, name) == [curve(1), curve(2), curve(3)]
    assert {run.info.status for run in mlflow_runs(client, name)} == {"FINISHED"}


def test_a_refusal_is_reported_and_a_restore_sends_it_all(
    fit, proxy, client, name, caplog, tmp_path
):
    proxy.fault = lambda path: "refuse"
    uri = proxy.uri.replace("//", "//me:hunter2@")
    results = fit(train, TWO, callbacks=[MLflowLoggerCallback(uri, experiment_name=f"{name}!")])
    assert not results.errors
    assert "MLflow lacks results of 2 of the trials" in caplog.text
    assert len(proxy.requests) < 10  # A refusal is not waited out.
    assert proxy.requests[0][1] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert "hunter2" not in caplog.text and files_with("hunter2", tmp_path) == []

    proxy.fault = lambda path: None
    tune.Tuner.restore(str(tmp_path / name), train).fit()
    assert curves(client, f"{name}!") == [curve(1), curve(2)]


def test_the_end_waits_for_a_server_that_comes_back(fit, proxy, client, name, monkeypatch):
    monkeypatch.setattr(outbox, "_LAST_BACKOFF_SECONDS", 0.01)
    proxy.fault = lambda path: "down" if len(proxy.requests) < 20 else None
    fit(train, TWO, callbacks=[MLflowLoggerCallback(proxy.uri)])
    assert curves(client, name) == [curve(1), curve(2)]


def test_the_end_does_not_wait_for_a_server_that_has_long_been_down(proxy):
    proxy.fault = lambda path: "down"
    target = MLflowLoggerCallback(proxy.uri)._target("search")
    box = outbox.Outbox(target.open_backend, target.variables, patience=0)
    box.open_run(Update("key", "name", "", {}, None, "finished", []))
    box.start({})
    assert (box.flush(200), box.is_sending()) == (1, False)
    box.close()


class WaitFor(tune.Callback):
    """Keeps a search going, by way of `waits`, until a condition holds in the driver."""

    def __init__(self, condition):
        self.condition = condition

    def on_step_end(self, iteration, trials, **info):
        if self.condition():
            open("go", "w").close()


def waits_for(path):
    def waits(config):
        import time

        tune.report({"score": 1})
        while not os.path.exists(path):
            time.sleep(0.05)
        tune.report({"score": 2})

    return waits


@pytest.mark.parametrize(
    ("fault", "words"), [("hang", "MLflow has not answered"), ("down", "Logging to MLflow fails")]
)
def test_trouble_is_told_once_while_the_search_goes_on(
    fit, proxy, capfd, caplog, monkeypatch, tmp_path, fault, words
):
    monkeypatch.setattr(base, "_SLOW_SECONDS", 0.5 if fault == "hang" else 1000)
    proxy.fault, seen = lambda path: fault, []

    def has_warned():
        seen.append(capfd.readouterr().err)
        return proxy.requests and words in "".join(seen)

    callback = MLflowLoggerCallback(proxy.uri, tracking_token="t0ps3cret", upload_timeout=0.5)
    results = fit(waits_for(str(tmp_path / "go")), callbacks=[callback, WaitFor(has_warned)])
    assert results[0].metrics["score"] == 2
    assert ("".join(seen) + capfd.readouterr().err).count(words) == 1
    assert "MLflow lacks results of 1 of the trials" in caplog.text
    assert proxy.requests[0][1] == "Bearer t0ps3cret"
    assert files_with("t0ps3cret", tmp_path) == [] and "MLFLOW_TRACKING_TOKEN" not in os.environ


def test_lost_replies_and_a_killed_sender_repeat_nothing(fit, proxy, client, name, tmp_path):
    to_lose, ended = ["runs/create", "runs/log-batch", "runs/log-batch"], threading.Event()

    def fault(path):
        if to_lose and path.endswith(to_lose[0]):
            to_lose.pop(0)
            return "lose the reply"
        if not to_lose and not ended.is_set():
            next(p for p in psutil.Process().children() if "sender" in str(p.cmdline())).kill()
            ended.set()
        return None

    proxy.fault = fault
    callbacks = [MLflowLoggerCallback(proxy.uri), WaitFor(ended.is_set)]
    fit(waits_for(str(tmp_path / "go")), {"x": 1}, callbacks=callbacks)
    assert curves(client, name) == [[(1, 1), (2, 2)]]


@pytest.mark.parametrize("at_end", [False, True])
def test_a_clones_new_parameters_are_recorded(fit, proxy, client, name, at_end):
    mutations = {"x": tune.uniform(1, 20)}
    pbt = PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=True
    )
    callback = MLflowLoggerCallback(proxy.uri, log_params_on_trial_end=at_end)

    class LetItSend(tune.Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            while not at_end and not any("log-batch" in path for path, _ in proxy.requests):
                threading.Event().wait(0.05)

    space = {"x": tune.grid_search([1.0, 10.0])}
    options = {"scheduler": pbt, "metric": "score", "mode": "max"}
    last = fit(climb, space, callbacks=[callback, LetItSend()], **options)[0].config["x"]
    clone = mlflow_runs(client, name)[0]
    assert last != 1
    expected = (str(last), None) if at_end else ("1.0", str(last))
    assert (clone.data.params["x"], clone.data.tags.get("config.x")) == expected
    assert [step for step, _ in mlflow_curve(client, clone)] == [1, 2, 3, 4, 5, 6]


def test_odd_metrics_and_many_of_them_arrive(fit, proxy, client, name, caplog, capfd):
    def odd(config):
        for step in range(600):
            values = {"score": step, "acc@1": 1, "acc_1": 2, "text": "a", "flops": 10**19}
            values["nan"] = float("nan")
            # The counter starts over, as it does in a clone of a younger trial.
            tune.report(values | {"val": {"ok": True}, "timesteps_total": 10 * (step % 599)})

    fit(odd, {f"p{n}": n for n in range(120)}, callbacks=[MLflowLoggerCallback(proxy.uri)])
    (run,) = mlflow_runs(client, name)
    assert mlflow_curve(client, run) == [*((10 * n, n) for n in range(599)), (5981, 599)]
    assert [run.data.metrics.get(k) for k in ("acc_1_", "acc_1", "val/ok", "text")] == [
        1,
        2,
        1,
        None,
    ]
    assert (len(run.data.params), run.data.metrics["flops"]) == (120, 1e19)
    assert "does not allow the name 'acc@1'" in caplog.text + capfd.readouterr().err


def test_searches_with_one_seed_do_not_share_runs(fit, proxy, client, name):
    callback = MLflowLoggerCallback(proxy.uri, experiment_name=name, registry_uri=proxy.uri)
    for each in "ab":
        fit(train, {"x": 1}, seed=0, name=each, callbacks=[callback])
    assert curves(client, name) == [curve(1), curve(1)]


def test_setup_mlflow_continues_a_run_and_ends_it_in_a_reused_worker(fit, proxy, client, name):
    uri = proxy.uri

    def own(config):
        mlflow = setup_mlflow(
            config,
            tracking_uri=uri,
            registry_uri=uri,
            experiment_name=name,
            create_experiment_if_not_exists=True,
            tracking_token="token",
            run_name=f"x{config['x']}",
            tags={"a": "b"},
            rank_zero_only=True,
        )
        state = {}
        tune.track(state=state)
        for step in tune.steps(6):
            mlflow.log_metric("score", config["x"] * (step + 1), step=step + 1)
            tune.report({"score": 1 / (config["x"] + 5 - step)})

    options = {"reuse_actors": True, "max_concurrent_trials": 1, "scheduler": PauseAtThree()}
    fit(own, {"x": tune.grid_search([0, 7])}, **options)
    bad, good = mlflow_runs(client, name)
    assert curves(client, name) == [curve(0), curve(7)]
    assert (bad.info.status, good.info.status) == ("FAILED", "FINISHED")
    assert (good.info.run_name, good.data.params, good.data.tags["a"]) == ("x7", {"x": "7"}, "b")


def test_the_run_ends_even_if_the_trial_swallows_its_stop(fit, proxy, client, name):
    uri = proxy.uri

    def own(config):
        setup_mlflow(tracking_uri=uri, experiment_name=name, create_experiment_if_not_exists=True)
        while True:
            with contextlib.suppress(BaseException):
                tune.report({"score": 1})

    assert not fit(own, {"x": 1}, stop={"training_iteration": 2}).errors
    assert [each.info.status for each in mlflow_runs(client, name)] == ["FINISHED"]


def test_a_relative_store_is_shared_by_all_trials(fit, tmp_path, name):
    import mlflow

    def own(config):
        tracker = setup_mlflow(config, "sqlite:///db/runs.db", artifact_location="files")
        tracker.log_text("hello", "note.txt")

    assert not fit(own, TWO).errors
    runs = mlflow_runs(mlflow.MlflowClient(f"sqlite:///{tmp_path}/db/runs.db"), name)
    assert [run.data.params for run in runs] == [{"x": "1"}, {"x": "2"}]
    assert len(list(tmp_path.glob("files/*/artifacts/note.txt"))) == 2


@pytest.mark.parametrize("uri", ["sqlite:///runs.db", "store"])
def test_a_relative_store_is_shared_without_setup_mlflow(fit, tmp_path, monkeypatch, uri):
    import mlflow

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")

    def own(config):
        import mlflow

        if config["x"] == 1:
            mlflow.set_tracking_uri(uri)
            with mlflow.start_run():
                mlflow.log_text("hello", "note.txt")
        else:
            client = mlflow.MlflowClient(uri, uri)
            client.log_text(client.create_run("0").info.run_id, "hello", "note.txt")
            client.create_registered_model("model")

    results = fit(own, TWO)
    assert not results.errors
    shared = absolute_uri(uri, str(tmp_path))
    client = mlflow.MlflowClient(shared, shared)
    assert len(client.search_runs(["0"])) == 2 and client.get_registered_model("model")
    assert len(list(tmp_path.glob("*/0/*/artifacts/note.txt"))) == 2
    assert not [each for result in results for each in Path(result.path).iterdir() if each.is_dir()]


def test_a_trials_own_metrics_outlast_an_outage(fit, proxy, client, name, tmp_path, capfd):
    import mlflow

    switch, uri = tmp_path / "fault", proxy.uri.replace("//", "//me:hunter2@")
    switch.touch()
    proxy.fault = lambda path: switch.read_text() or None
    # The first trial's server comes back, and the second's does not.
    faults = {1: ["", "lose the reply", "down", "", "hang", ""], 2: [""] * 4 + ["down"] * 2}

    def own(config):
        from waypost._trackers import held_metrics

        switch.write_text("")
        tracker = setup_mlflow(config)
        held_metrics._PAUSE_FACTOR = 0
        os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
        for step, fault in enumerate(faults[config["x"]], 1):
            switch.write_text(fault)
            os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "1" if fault == "hang" else "60"
            if step % 2:
                tracker.log_metric("score", config["x"] * step, step)
            else:
                tracker.log_metrics({"score": config["x"] * step}, step=step)
        if config["x"] == 2:
            raise RuntimeError("It has failed.")

    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=uri):
        results = fit(own, TWO, max_concurrent_trials=1, reuse_actors=True, log_to_file=True)
    assert results[0].error is None and "It has failed" in str(results[1].error)
    assert curves(client, name) == [curve(1), curve(2)[:4]]
    local = mlflow.MlflowClient(f"sqlite:///{results[1].path}/mlflow.db")
    assert curves(local, name) == [curve(2)[4:]]
    printed = "".join(capfd.readouterr())
    assert printed.count("holds its metrics back") == printed.count("MLflow lacks some") == 1
    assert proxy.requests[0][1] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert files_with("View run", tmp_path) and files_with("hunter2", tmp_path) == []


def test_the_older_decorator_reads_the_config(fit, proxy, client, name):
    def plain(config):
        import mlflow

        mlflow.log_metric("score", 5)

    section = {"tracking_uri": proxy.uri, "experiment_id": client.create_experiment(name)}
    own = mlflow_mixin(plain)
    with pytest.raises(ValueError, match="set MLFLOW_TRACKING_TOKEN"):
        fit(own, {"mlflow": {**section, "token": "t0ps3cret"}})
    assert os.listdir() == []
    fit(own, {"x": 1, "mlflow": section})
    (run,) = mlflow_runs(client, name)
    assert (run.data.params, run.data.metrics) == ({"x": "1"}, {"score": 5})


def test_a_trial_logs_to_its_directory_while_the_server_is_down(fit, name, capfd):
    import mlflow

    uri = f"http://127.0.0.1:{free_port()}"

    def own(config):
        setup_mlflow(config, tracking_uri=uri, experiment_id="1").log_metric("score", 3)

    (result,) = fit(own)
    assert result.error is None and "MLflow is down" in capfd.readouterr().err
    (run,) = mlflow_runs(mlflow.MlflowClient(f"sqlite:///{result.path}/mlflow.db"), name)
    assert (run.data.metrics, run.info.status) == ({"score": 3}, "FINISHED")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("mlruns", "/a b/mlruns"),
        ("file:./mlruns", "file:///a%20b/mlruns"),
        ("file://mlruns", "file:///a%20b/mlruns"),
        ("file:///x/mlruns", "file:///x/mlruns"),
        ("sqlite:///../m.db", "sqlite:////m.db"),
        ("sqlite:////x/m.db", "sqlite:////x/m.db"),
        ("databricks", "databricks"),
        ("postgresql+psycopg2://host/db", "postgresql+psycopg2://host/db"),
    ],
)
def test_only_a_relative_uri_changes(given, expected):
    assert absolute_uri(given, "/a b") == expected


def test_only_the_first_rank_logs(fit, proxy, client, name):
    uri = proxy.uri

    def own(config):
        rank = tune.get_context().get_world_rank()
        mlflow = setup_mlflow(config, tracking_uri=uri)
        mlflow.log_metric("score", rank, step=0)
        with mlflow.start_span("a span") if rank else contextlib.nullcontext():
            assert bool(mlflow.active_run().info.run_id) == (rank == 0)
        tune.report({"score": 0})

    assert not fit(tune.with_workers(own, 2)).errors
    assert curves(client, name) == [[(0, 0)]]
