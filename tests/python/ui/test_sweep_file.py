import codecs
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.cli_helpers import as_json, complaint, printed
from waypost._ui.cli.sweep_file import command_of
from waypost._ui.cli.yaml_nodes import parse

ROOT = Path(__file__).parents[3]
SMALLEST = """\
name: quad
storage_path: runs
trainable: quad_code.py:train
metric: loss
mode: min
num_samples: 2
seed: 1
space:
  lr: {loguniform: [1e-4, 1e-1]}
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Saves a sweep file beside its code, away from the working directory."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "quad_code.py").write_text(
        "def train(config):\n    return {'loss': config['lr']}\n"
    )

    def save(contents):
        path = tmp_path / "sweep.yaml"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    yield save
    sys.modules.pop("quad_code", None)


@pytest.fixture
def checked(sweep):
    return lambda contents: json.loads(printed("run", sweep(contents), "--check"))


@pytest.mark.slow
def test_the_example_runs_and_a_second_run_continues_it(tmp_path):
    shutil.copytree(
        ROOT / "examples/sweep", tmp_path / "sweep", ignore=shutil.ignore_patterns("runs")
    )
    command = [sys.executable, "-m", "waypost", "run", "sweep/sweep.yaml"]
    assert "12 trials: 12 finished" in subprocess.check_output(command, cwd=tmp_path, text=True)
    before = as_json("status", tmp_path / "sweep/runs/line")
    assert before["best"]["metrics"]["loss"] < 0.01
    subprocess.check_output([*command, "--num-samples", "13"], cwd=tmp_path)
    after = as_json("status", tmp_path / "sweep/runs/line")["trials"]
    assert (len(after), after[:12]) == (13, before["trials"])


AS_DATA = {**yaml.safe_load(SMALLEST), "space": {"lr": {"loguniform": [1e-4, 1e-1]}}}


@pytest.mark.parametrize(
    "contents",
    [
        codecs.BOM_UTF8 + SMALLEST.replace("\n", "\r\n").encode(),
        SMALLEST.encode("utf-16"),
        codecs.BOM_UTF16_BE + SMALLEST.replace("\n", "\r\n").encode("utf-16-be"),
        f"---\n{SMALLEST}scheduler:\n---\n",
        SMALLEST.replace(
            "{loguniform: [1e-4, 1e-1]}", "\n    loguniform: {lower: 1E-4, upper: .1}"
        ),
        json.dumps({**AS_DATA, "num_samples": "2"}, indent="\t"),
        codecs.BOM_UTF8 + json.dumps(AS_DATA, separators=",:").encode(),
    ],
    ids=["notepad", "utf-16", "utf-16-be", "markers", "named", "json-tabs", "json-compact"],
)
def test_a_file_means_the_same_however_it_was_saved(contents, checked, tmp_path):
    settings = checked(contents)
    assert settings == checked(SMALLEST)
    assert settings["space"]["lr"]["$sample"] == {"kind": "loguniform", "lower": 1e-4, "upper": 0.1}
    assert settings["path"] == str(tmp_path / "runs/quad")


def test_values_are_what_they_look_like(checked):
    values = r"""[no, 12:30, 007, 2024-01-02, "1e-4", 1e-4, 1_000, True, ~, "\ud83d\ude00"]"""
    space = checked(f"{SMALLEST}  fixed: {values}\n  raw: {{constant: {{choice: [1]}}}}")["space"]
    assert space["fixed"] == [
        "no",
        "12:30",
        "007",
        "2024-01-02",
        "1e-4",
        1e-4,
        1000,
        True,
        None,
        "😀",
    ]
    assert space["raw"] == {"choice": [1]}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("", None),
        ("\n    cuda:0:", {"cuda:0": None}),
        ("{cuda:0: }", {"cuda:0": None}),
        ('{"cuda:0"}', {"cuda:0": None}),
        ('{cuda:0: ""}', {"cuda:0": ""}),
        ('"a\u00a0b"  # a\u00a0comment', "a\u00a0b"),
    ],
)
def test_an_empty_value_or_a_quoted_no_break_space_is_no_mistake(written, value, checked):
    assert checked(f"{SMALLEST}  x: {written}\n")["space"]["x"] == value


def test_aliases_and_merges_are_written_out(checked):
    space = checked(f"{SMALLEST}  a: &a {{x: 1, y: {{choice: [2]}}}}\n  b: {{<<: *a, x: 3}}")[
        "space"
    ]
    assert space["b"] == {"x": 3, "y": {"$choice": [2]}}


def test_every_section_reaches_its_settings(checked):
    settings = checked(
        SMALLEST.replace("name: quad", "name: 1.10")
        + """\
scheduler: {kind: elastic, base: {kind: asha, max_t: 1e2, stop_last_trials: no, promote: yes}}
searcher: {kind: tpe, n_startup_trials: 3, points_to_evaluate: [{lr: 1e-2}]}
resources: {cpu: 2, memory: 1GiB}
workers: [1, 4]
machine: {num_cpus: 8}
retention: {num_to_keep: 2, max_bytes: 1.5 GB}
executor: {kind: slurm, time: 12:00:00, partition: 7, gpus_per_node: 4, requeue: off}
stop: {training_iteration: 5}
failures: {max_failures: 2, fail_fast: no}
sync: {sync_period: 30}
log_to_file: [out.txt, err.txt]
time_budget_s: 60
"""
    )
    scheduler = settings["scheduler"]
    assert (scheduler["max_t"], scheduler["stop_last_trials"], scheduler["promote"]) == (
        100,
        False,
        True,
    )
    assert "elastic" in scheduler and settings["searcher"]["n_startup_trials"] == 3
    assert settings["path"].endswith("/1.10")
    assert settings["resources"] == {"CPU": 2, "memory": 2**30}
    assert (settings["workers"]["max"], settings["machine"]["num_cpus"]) == (4, 8)
    assert settings["checkpoints"]["max_bytes"] == 1_500_000_000
    assert all(part in settings["executor"] for part in ("'12:00:00'", "'7'", "requeue=False"))
    assert (settings["stop"], settings["max_failures"]) == ({"training_iteration": 5}, 2)
    assert (settings["sync_period_s"], settings["time_budget_s"]) == (30, 60)
    assert settings["log_files"] == ["out.txt", "err.txt"]


def test_pbt_takes_samplers_and_lists_as_mutations(checked):
    mutations = "{lr: {uniform: [0, 1]}, size: [1, 2]}"
    settings = checked(f"{SMALLEST}scheduler: {{kind: pbt, hyperparam_mutations: {mutations}}}")
    assert settings["space"]["size"] == {"$choice": [1, 2]}


BOMB = "  a0: &a0 [x, x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
CHAIN = "  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("addition", "line", "words"),
    [
        ("schedular: asha", 10, "Did you mean 'scheduler'?"),
        ("search_alg: tpe", 10, "Did you mean 'searcher'?"),
        ("scheduler: ahsa", 10, "no scheduler 'ahsa'"),
        ("scheduler: {max_t: 3}", 10, "needs a `kind`"),
        ("scheduler:\n  kind: asha\n  grace_perod: 1", 12, "Did you mean 'grace_period'?"),
        ("scheduler:\n  kind: asha\n  promote: maybe", 12, "true or false"),
        ("scheduler:\n  kind: asha\n  max_t: 0,5", 12, "must be a number"),
        ("retention:\n  max_bytes: 1\n  num_to_keep: -1", 12, "whole number"),
        ("retention: {max_bytes: lots}", 10, "500MB"),
        ("max_concurrent_trials: 1.5", 10, "whole number"),
        ("workers: [4, 1]", 10, "(least, most)"),
        ("stop: 5", 10, "`key: value`"),
        ("command: [a]", 3, "Give one of"),
        ("seed: 2", 10, "on line 7 too"),
        ("  x: {logunifrom: [1, 2]}", 10, "Did you mean 'loguniform'?"),
        ("  x: {values: [1, 2]}", 10, "Did you mean 'choice'?"),
        ("  x: {loguniform: [0,1, 5]}", 10, "takes [lower, upper]"),
        ("  x: {uniform: [1]}", 10, "takes [lower, upper]"),
        ("  x: {loguniform: [0, 1]}", 10, "loguniform"),
        ("  x: {uniform: [0, 1], q: 2}", 10, "stand alone"),
        ("  x: {choice: []}", 10, "at least one"),
        ("  x: !!python/name:os.getcwd", 10, "tag"),
        ("  x: &x [*x]", 10, "&x"),
        ("\tx: 1", 10, "not tabs"),
        ("  x: {choice:\u00a0 a}", 10, "no-break space"),
        ("  x: 1\u00a0", 10, "no-break space"),
        ("  x: \u00a00.5", 10, "no-break space"),
        ("  \u00a0\u00a0x: 1", 10, "no-break space"),
        ("  x: {choice:a}", 10, "space after the colon"),
        ("  x: {constant: {a:1, b: 2}}", 10, "space after the colon"),
        ("  x:\u00a01\n  y: 2", 11, "could not find expected ':'"),
        ("  x: [1", 10, "Not YAML"),
        ("  x: \x1b", 10, "control character"),
        ("---\nname: b", 11, "second document"),
        pytest.param("  x: " + "[" * 5000, 10, "32 levels", id="deep"),
        pytest.param(CHAIN, 40, "32 levels", id="deep aliases"),
        pytest.param(BOMB, 9, "1 MiB", id="alias bomb"),
    ],
)
def test_a_mistake_gets_its_line_and_a_next_step(addition, line, words, sweep, tmp_path):
    message = complaint("run", sweep(SMALLEST + addition))
    assert f"sweep.yaml, line {line}: " in message and words in message
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ("", "is empty"),
        ("command: [a]\nspace: {lr:0.1}", "space after the colon"),
        ("- a", "`key: value`"),
        (b"name: caf\xe9", "not UTF-8"),
        pytest.param("#" * 2**20 + "\n", "limit of 1 MiB", id="large"),
        ("command: ./fit --lr 1", "must be a list"),
        ("trainable: quad_code.py", "like train.py:train"),
        ("trainable: absent.py:train", "relative to the sweep file"),
        ("trainable: quad_code:trian", "Did you mean 'train'?"),
        ("trainable: no_such_module:train", "No module named 'no_such_module'"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(contents, words, sweep):
    assert words in complaint("run", sweep(contents))


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("json", "", "Rename the file"),
        ("raising_code", "1 / 0", 'raising_code.py", line 1'),
        ("exiting_code", "raise SystemExit", "__main__"),
    ],
)
def test_code_that_cannot_be_imported_says_why(name, code, words, sweep, tmp_path):
    (tmp_path / f"{name}.py").write_text(code)
    assert words in complaint("run", sweep(f"trainable: {name}.py:train"))


def test_a_run_fails_if_a_trial_has_and_refuses_a_changed_space(sweep):
    assert "2 trials failed" in complaint("run", sweep(SMALLEST.replace("lr:", "rate:")), code=1)
    assert "space" in complaint("run", sweep(SMALLEST))


def test_a_commands_arguments_stay_as_typed():
    node = parse("""[./fit, 1e-4, 1.10, yes, True, ~, {lr}, "{a b}", "$HOME; *"]""", "file")
    assert command_of(node) == [
        "./fit",
        "1e-4",
        "1.10",
        "yes",
        "True",
        "~",
        "{lr}",
        "{a b}",
        "$HOME; *",
    ]


def test_a_command_is_found_beside_the_file(sweep, tmp_path):
    (tmp_path / "fit").write_text('#!/bin/sh\necho "loss=$2"\n')
    (tmp_path / "fit").chmod(0o755)
    command = 'command: [./fit, --lr, "{lr}"]'
    printed("run", sweep(SMALLEST.replace("trainable: quad_code.py:train", command)))
    best = as_json("best", tmp_path / "runs/quad")
    assert best["metrics"]["loss"] == best["config"]["lr"]
