import csv
import json
import math
import time
from pathlib import Path

import pytest

from support.helpers import history, of, wait_for
from waypost import tune


def lines_of(directory):
    return [json.loads(line) for line in Path(directory, "result.json").read_text().splitlines()]


def rows_of(directory):
    with open(Path(directory, "progress.csv"), newline="") as file:
        return list(csv.DictReader(file))


def tensorboard_of(directory):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(directory).Reload()


def test_all_files_follow_a_rollback(fit, first_time):
    def train(config):
        resumed = tune.get_checkpoint() is not None
        for step in range(2 * resumed, 4 if resumed else 6):
            value = step + 100 * resumed
            tune.report({"value": value}, checkpoint=of(step=step) if step == 1 else None)
        if first_time():
            wait_for(lambda: Path("result.json").exists() and len(lines_of(".")) == 6)
            raise ValueError

    (result,) = fit(train, {"lr": 0.5}, failure_config=tune.FailureConfig(1))
    expected = [0, 1, 102, 103]
    assert history(result, "value") == expected
    assert [line["value"] for line in lines_of(result.path)] == expected
    assert [int(row["value"]) for row in rows_of(result.path)] == expected
    scalars = tensorboard_of(result.path).Scalars("ray/tune/value")
    assert [(each.step, each.value) for each in scalars] == list(enumerate(expected, 1))
    assert json.loads(Path(result.path, "params.json").read_text()) == {"lr": 0.5}


def test_a_late_column_and_awkward_values(fit):
    awkward = ['a,"b"\nc é', "=SUM(A1)", -1.5]

    def train(config):
        tune.report({"loss": math.nan})
        wait_for(Path("progress.csv").exists)
        for value in awkward:
            tune.report({"loss": 1, "late": {"key": value}})

    (result,) = fit(train)
    assert [row["late/key"] for row in rows_of(result.path)] == [
        "",
        awkward[0],
        "'=SUM(A1)",
        "-1.5",
    ]
    first, *others = lines_of(result.path)
    assert math.isnan(first["loss"])
    assert [line["late"]["key"] for line in others] == awkward


def test_tensorboard_reads_the_hyperparameters(fit):
    from tensorboard.plugins.hparams import metadata

    (result,) = fit(lambda config: {"loss": 2}, {"lr": 0.5, "net": {"act": "relu", "bias": True}})
    content = tensorboard_of(result.path).PluginTagToContent("hparams")
    start = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    values = {key: value.ListFields()[0][1] for key, value in start.hparams.items()}
    assert values == {"lr": 0.5, "net/act": "relu", "net/bias": True}


def test_a_resume_mends_files_that_a_power_cut_left_short(fit):
    def train(config):
        for step in range(3):
            tune.report({"step": step})

    (result,) = fit(train, resume=True)
    files = {path: path.read_bytes() for path in Path(result.path).iterdir()}
    assert len(files) == 4
    for path, contents in files.items():
        path.write_bytes(contents[: len(contents) // 2])
    fit(train, resume=True)
    assert {path: path.read_bytes() for path in Path(result.path).iterdir()} == files


@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_file_that_the_trial_writes_itself_is_left_alone(mode, fit, capsys):
    def train(config):
        tune.report({})
        wait_for(lambda: Path("progress.csv").exists() and Path("progress.csv").read_text())
        with open("progress.csv", mode) as file:
            file.write("mine\n")
            for _ in range(3):
                tune.report({})
                time.sleep(0.15)
        tune.report({})

    (result,) = fit(train)
    assert "mine\n" in Path(result.path, "progress.csv").read_text()
    assert len(lines_of(result.path)) == 5
    assert "has a progress.csv of its own" in capsys.readouterr().err


def test_the_files_can_be_turned_off(fit, monkeypatch):
    monkeypatch.setenv("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    assert list(Path(fit(lambda config: 1)[0].path).iterdir()) == []
