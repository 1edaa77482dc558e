"""The forms in which an unmodified program gets its config."""

import argparse
import sys
from pathlib import Path

import pytest

from waypost import tune
from waypost._worker.command_arguments import arguments_for

TRIAL = {"trial_dir": "/runs/t", "trial_id": "t1"}
CONFIG = {
    "lr": -1e-05,
    "use_amp": True,
    "shuffle": False,
    "decay": None,
    "sizes": [8, 4],
    "model": {"act": "leaky relu"},
}


def test_argparse_reads_the_config_back():
    parser = argparse.ArgumentParser()
    for name in ("--lr", "--decay"):
        parser.add_argument(name, type=float)
    for name in ("--use_amp", "--shuffle"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--model.act")
    got = vars(parser.parse_args(arguments_for(["{args}"], CONFIG, TRIAL)))
    got["model"] = {"act": got.pop("model.act")}
    assert got == CONFIG


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["{--use-amp}", "{--shuffle}", "{--sizes}"], ["--use-amp", "--sizes", "8", "4"]),
        (["{--[no-]use-amp}", "{--[no-]shuffle}", "{--[no-]decay}"], ["--use-amp", "--no-shuffle"]),
        (
            ["--use-amp={use_amp}", "--out={lr}", "{*sizes}", "{args}"],
            ["--use-amp=true", "--out=-1e-05", "8", "4", "--lr=-1e-05", "--model.act=leaky relu"],
        ),
        (["-s", "{*sizes}", "{model.act}"], ["-s", "8", "4", "leaky relu"]),
        (
            ["{--use-amp}", "{*sizes}", "{--model.act}", "{args}"],
            ["--use-amp", "8", "4", "--model.act=leaky relu", "--lr=-1e-05"],
        ),
        (
            ["{hydra_args}"],
            [
                "lr=-1e-05",
                "use_amp=true",
                "shuffle=false",
                "decay=null",
                "sizes=[8,4]",
                "model.act='leaky relu'",
            ],
        ),
        (
            ["trial_dir={trial_dir}/x", "--trial_id=a-{trial_id}"],
            ["trial_dir=/runs/t/x", "--trial_id=a-t1"],
        ),
    ],
)
def test_what_the_placeholders_become(arguments, expected):
    assert arguments_for(arguments, CONFIG, TRIAL) == expected


@pytest.mark.parametrize(
    "script",
    ["ls ${trial_dir}", "trial_id = 1; print(f'{trial_id}')", "a=${model.act}", "f({args})"],
)
def test_a_script_keeps_its_own_variables(script):
    assert arguments_for([script], CONFIG, TRIAL) == [script]


def test_a_parameter_comes_before_a_built_in_name():
    assert arguments_for(["{args}", "{trial_id}"], {"args": "a", "trial_id": 1}, TRIAL) == [
        "a",
        "1",
    ]


@pytest.mark.parametrize("arguments", [["{args}"], ["--shifts", "{*shifts}"]])
def test_argparse_takes_a_list_of_small_negative_numbers(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("--shifts", type=float, nargs="+")
    config = {"shifts": [-1.25e-05, -1e20, 2.0]}
    assert vars(parser.parse_args(arguments_for(arguments, config, TRIAL))) == config


def test_a_config_group_of_hydra_keeps_its_slash():
    config = {"train/loss": "dice", "train": {"lr": 1}}
    assert arguments_for(["{hydra_args}"], config, TRIAL) == ["train/loss=dice", "train.lr=1"]


def test_text_stays_text_for_hydra():
    config = {"a": "10", "b": "null", "c": "x,y", "d": "it's", "e": "", "f": "/data/v1.0", "g": 1.0}
    expected = ["a='10'", "b='null'", "c='x,y'", r"d='it\'s'", "e=''", "f=/data/v1.0", "g=1.0"]
    assert arguments_for(["{hydra_args}"], config, TRIAL) == expected


def test_whole_steps_give_whole_numbers_and_floats_stay_floats(fit):
    program = "import json, sys; print(json.dumps({'got': sys.argv[1:]}))"
    space = {
        "size": tune.quniform(32, 32, 16),
        "share": tune.quniform(1, 1, 0.25),
        "chosen": tune.choice([1.0]),
    }
    words = [sys.executable, "-Sc", program, "{trial_dir}", "{trial_id}", "{args}"]
    (result,) = fit(tune.command(words), space)
    directory, trial, *got = result.metrics["got"]
    assert sorted(got) == ["--chosen=1.0", "--share=1.0", "--size=32"]
    assert Path(directory).samefile(result.path) and trial == result.metrics["trial_id"]
