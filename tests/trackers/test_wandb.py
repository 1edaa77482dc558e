import os
import re
import signal
import sys

import pytest

from support.helpers import free_port
from tracked_trials import PauseAtThree, climb, curve, train
from tracker_servers import files_with, offline_runs
from waypost import tune
from waypost._trackers import wandb_backend
from waypost._trackers.runs import Row, Update
from waypost.air.integrations.wandb import WandbLoggerCallback, setup_wandb
from waypost.tune.integration.wandb import wandb_mixin

KEY = "0123456789abcdef" * 2 + "01234567"


def test_a_trial_is_one_run_across_pauses_and_retries(fit, tmp_path, name, caplog, capfd):
    space = {"x": tune.grid_search([1, -1]), "flaky": True, "net": {"act": len, "hidden": 3}}
    callback = WandbLoggerCallback(
        project="p",
        api_key=KEY,
        excludes=["net/hidden", "time_total_s"],
        log_config=True,
        upload_checkpoints=True,
        tags=["t"],
    )
    options = {"failure_config": tune.FailureConfig(1), "scheduler": PauseAtThree()}
    results = fit(train, space, callbacks=[callback], **options)
    good, bad = offline_runs(tmp_path / name / "wandb")
    assert [good.curve(), bad.curve()] == [curve(1), curve(-1)[:5]]
    assert (good.exit_code, bad.exit_code) == (0, 1)
    assert (good.info.project, good.info.run_group, good.info.tags) == ("p", name, ["t"])
    assert (good.config["net"], good.config["x"]) == ({"act": "len"}, 1)
    assert good.rows[0]["config/x"] == 1
    assert not {"time_total_s", "config/net/hidden", "done"} & good.rows[0].keys()
    uploaded = {entry.path for entry in good.artifacts[-1].manifest.contents}
    assert uploaded == set(os.listdir(results[0].checkpoint.path))
    assert files_with(KEY, tmp_path) == [] and "WANDB_API_KEY" not in os.environ
    assert not re.search("W&B (fails|lacks)", caplog.text + capfd.readouterr().err)


def test_a_killed_driver_leaves_one_whole_run_for_each_trial(script, tmp_path):
    source = """
        import glob
        from tracked_trials import KillOnce, train
        from waypost import tune
        from waypost.air.integrations.wandb import WandbLoggerCallback

        class Doubled(WandbLoggerCallback):
            def log_trial_result(self, iteration, trial, result):
                super().log_trial_result(iteration, trial, result | {"twice": 2 * result["score"]})

        kill = KillOnce(lambda: len(glob.glob("logs/wandb/offline-run-*/*.wandb")) == 2)
        tune.run(train, config={"x": tune.grid_search([1, 2, 3])}, name="s", storage_path=".",
                 resume="AUTO", max_concurrent_trials=1, callbacks=[Doubled(dir="logs"), kill])
    """
    killed = script(source)
    assert killed.returncode == -signal.SIGKILL, killed.stdout
    resumed = script(source)
    assert resumed.returncode == 0, resumed.stdout
    runs = offline_runs(tmp_path / "logs")
    assert [run.curve("twice") for run in runs] == [curve(2), curve(4), curve(6)]
    assert [run.exit_code for run in runs] == [0, 0, 0]


def test_an_interrupted_search_marks_its_runs_and_later_continues_them(script, tmp_path):
    source = """
        import os, signal, time
        from waypost import tune
        from waypost.air.integrations.wandb import WandbLoggerCallback

        def slow(config):
            tune.track(state={})
            for step in tune.steps(6):
                tune.report({"score": step + 1})
                time.sleep(0.2 if step > 1 else 0)

        class Interrupt(tune.Callback):
            def on_trial_result(self, iteration, trials, trial, result, **info):
                if result["score"] == 2:
                    while not os.path.exists("s/wandb"):
                        time.sleep(0.1)
                    os.kill(os.getpid(), signal.SIGTERM)

        callbacks = [WandbLoggerCallback(), Interrupt()]
        tune.run(slow, name="s", storage_path=".", resume="AUTO", callbacks=callbacks)
    """
    assert script(source).returncode == 128 + signal.SIGTERM
    assert [run.exit_code for run in offline_runs(tmp_path)] == [255]
    assert script(source).returncode == 0
    assert [(run.curve(), run.exit_code) for run in offline_runs(tmp_path)] == [(curve(1), 0)]


def test_only_so_many_runs_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb_backend, "_MAX_OPEN_RUNS", 1)
    backend = wandb_backend.WandbBackend({"dir": str(tmp_path)}, False)
    rows = [Row(step, 2e9, {"score": step}) for step in (1, 2)]
    backend.write(Update("a", "a", "", {"x": 1}, None, "running", rows[:1]))
    backend.write(Update("b", "b", "", {"x": 1}, None, "running", rows[:1]))
    assert (backend.is_open("a"), backend.is_open("b")) == (False, True)
    backend.write(Update("b", "b", "", {"x": 2}, None, "finished", rows[1:]))
    backend.write(Update("a", "a", "", {"x": 1}, None, "finished", rows))
    sys.modules["wandb"].teardown()
    os.environ.pop("WANDB_SERVICE", None)
    found = [(run.curve(), run.config["x"]) for run in offline_runs(tmp_path)]
    assert found == [([(1, 1), (2, 2)], 1), ([(1, 1), (2, 2)], 2)]


def test_a_dead_server_is_reported_and_a_resume_can_go_offline(fit, tmp_path, name, caplog):
    (tmp_path / "key").write_text(f"{KEY}\n")
    settings = {"base_url": f"http://127.0.0.1:{free_port()}"}
    online = WandbLoggerCallback(
        api_key_file="key", group="g", mode="online", settings=settings, upload_timeout=6
    )
    assert not fit(climb, {"x": 1}, callbacks=[online]).errors
    assert "W&B lacks results of 1 of the trials" in caplog.text
    assert files_with(KEY, tmp_path / name) == []
    fit(climb, {"x": 1}, callbacks=[WandbLoggerCallback(save_checkpoints=False)])
    assert [run.curve() for run in offline_runs(tmp_path)] == [curve(1)]


def test_setup_wandb_keeps_a_trials_id_and_ends_the_run(fit, tmp_path):
    (tmp_path / "key").write_text(KEY)

    def own(config):
        run = setup_wandb(config, api_key_file="key", rank_zero_only=True, dir="logs", project="p")
        tune.track(state={})
        for step in tune.steps(6):
            run.log({"score": config["x"] * (step + 1)}, step=step + 1)
            tune.report({"score": 0})

    options = {"reuse_actors": True, "max_concurrent_trials": 1, "scheduler": PauseAtThree()}
    assert not fit(own, {"x": tune.grid_search([1, 2])}, **options).errors
    by_id = {}
    for part in offline_runs(tmp_path / "logs"):
        assert (part.exit_code, part.info.project) == (0, "p")
        by_id.setdefault(part.info.run_id, []).extend(part.curve())
    assert [sorted(rows) for rows in by_id.values()] == [curve(1), curve(2)]


def test_a_trial_logs_offline_while_the_server_is_down(fit, tmp_path, capfd):
    settings = {"base_url": f"http://127.0.0.1:{free_port()}", "init_timeout": 2}

    def own(config):
        setup_wandb(config, api_key=KEY, mode="online", settings=settings).log({"score": 3})

    (result,) = fit(own)
    assert result.error is None and "W&B cannot be reached" in capfd.readouterr().err
    assert [run.curve() for run in offline_runs(tmp_path)] == [[(0, 3)]]
    assert files_with(KEY, tmp_path) == []


def test_the_older_decorator_reads_the_config(fit, tmp_path):
    def plain(config):
        import wandb

        wandb.log({"score": 5})

    own = wandb_mixin(plain)
    with pytest.raises(ValueError, match="set WANDB_API_KEY"):
        fit(own, {"wandb": {"api_key": KEY}})
    fit(own, {"x": 1, "wandb": {"project": "old"}})
    (run,) = offline_runs(tmp_path)
    assert (run.info.project, run.curve(), "wandb" in run.config) == ("old", [(0, 5)], False)


def test_a_key_file_may_come_from_windows(tmp_path):
    (tmp_path / "key").write_bytes(f"\ufeff{KEY}\r\n".encode())
    assert WandbLoggerCallback(api_key_file="key")._target("s").variables == {"WANDB_API_KEY": KEY}


def test_bad_arguments_are_refused_or_reported(caplog, monkeypatch):
    for arguments, words in [
        ({"api_key": KEY, "api_key_file": "key"}, "not both"),
        ({"api_key_file": "missing"}, "api_key_file cannot be read"),
        ({"api_key_file": os.devnull}, "api_key_file has no key"),
        ({"excludes": "loss"}, "a list of names"),
        ({"mode": "ofline"}, "mode must be one of"),
        ({"upload_timeout": 0}, "positive number"),
    ]:
        with pytest.raises(ValueError, match=words):
            WandbLoggerCallback(**arguments)
    assert caplog.text == ""
    WandbLoggerCallback(id="same")
    assert "ignores id" in caplog.text
    monkeypatch.setattr("wandb.__version__", "0.27.0")
    with pytest.raises(ValueError, match="upgrade wandb"):
        setup_wandb()
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ValueError, match="pip install wandb"):
        WandbLoggerCallback()
