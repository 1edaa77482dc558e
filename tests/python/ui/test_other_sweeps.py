"""W&B's sweep files run as they are, and other tools' files are shown in our spelling."""

import json
import math
import os
import re
import statistics
import sys
import textwrap

import pytest

from support.cli_helpers import complaint, printed
from waypost import tune
from waypost._ui.cli.sweep_file import read_sweep
from waypost._worker.command_wandb import arguments_for

HEAD = "program: fit.py\nmetric: {name: score, goal: maximize}\n"
RANDOM = f"{HEAD}method: random\n"
X = "parameters: {x: {values: [1, 2]}}\n"
ECHO = "import json, sys; print(json.dumps({'score': 1, 'got': sys.argv[1:]}))"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    (tmp_path / "fit.py").write_text(ECHO)

    def save(text):
        (tmp_path / "sweep.yaml").write_text(text)
        return str(tmp_path / "sweep.yaml")

    return save


def results_of(path, tmp_path):
    printed("run", path, "--storage-path", tmp_path, "--name", "run", "--quiet")
    return [trial.last_result for trial in tune.ExperimentAnalysis(tmp_path / "run").trials]


@pytest.mark.parametrize(
    ("written", "low", "median", "high"),
    [
        ("min: 1, max: 3", 1, 2, 3),
        ("min: 1.0, max: 3", 1, 2, 3),
        ("distribution: q_uniform, min: 9, max: 33, q: 4", 8, 20, 32),
        ("distribution: log_uniform, min: -2, max: 2", math.exp(-2), 1, math.exp(2)),
        ("distribution: log_uniform_values, min: 1e-4, max: 1", 1e-4, 1e-2, 1),
        ("distribution: inv_log_uniform, min: 1, max: 3", math.exp(-3), math.exp(-2), math.exp(-1)),
        ("distribution: inv_log_uniform_values, min: 1, max: 9", 1, 3, 9),
        ("distribution: q_log_uniform_values, min: 16, max: 256, q: 8", 16, 64, 256),
        ("distribution: q_log_uniform_values, min: 1, max: 64, q: 8", 0, 8, 64),
        ("distribution: q_log_uniform, min: 0, max: 2.2", 1, 3, 9),
        ("distribution: normal, mu: 5", None, 5, None),
        ("distribution: q_normal, mu: 6, sigma: 2, q: 3", None, 6, None),
        ("distribution: log_normal, mu: 1", None, math.e, None),
        ("distribution: q_log_normal, mu: 1, q: 3", 0, 3, None),
        ("values: [1, 2, 3], probabilities: [0.1, 0.1, 0.8]", 1, 3, 3),
    ],
)
def test_each_distribution_draws_what_wandb_documents(written, low, median, high, sweep):
    domain = read_sweep(sweep(f"{RANDOM}parameters: {{x: {{{written}}}}}")).space["x"]
    drawn = domain.sample(size=10_000, random_state=0)
    found = (min(drawn), statistics.median(drawn), max(drawn))
    for value, expected in zip(found, (low, median, high), strict=True):
        assert expected is None or value == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", ["--a=True", "--b=False", "--c=[1, 2]"]),
        ("args_no_hyphens", ["a=True", "b=False", "c=[1, 2]"]),
        ("args_no_boolean_flags", ["--a", "--c=[1, 2]"]),
        ("args_no_equals", ["--a", "True", "--b", "False", "--c", "[1, 2]"]),
        ("args_append_hydra", ["+a=True", "+b=False", "+c=[1, 2]"]),
        ("args_override_hydra", ["++a=True", "++b=False", "++c=[1, 2]"]),
        ("args_json", ['{"a": true, "b": false, "c": [1, 2]}']),
        ("envvar:PATH", [os.environ["PATH"]]),
    ],
)
def test_each_macro(macro, expected):
    assert arguments_for([f"${{{macro}}}"], {"a": True, "b": False, "c": [1, 2]}, "") == expected


def test_the_file_of_arguments(tmp_path):
    (path,) = arguments_for(["${args_json_file}"], {"a": None}, str(tmp_path))
    assert json.loads((tmp_path / path).read_text()) == {"a": None}


@pytest.mark.slow
def test_a_grid_runs_up_to_its_cap(sweep, tmp_path, caplog):
    text = f"""{HEAD}method: grid\nrun_cap: 3\nname: a/b\nparameters:
      on: {{value: yes}}
      net: {{parameters: {{depth: {{min: 1, max: 2}}}}}}
      size: {{distribution: q_uniform, min: 0, max: 32, q: 16}}"""
    got = [sorted(result["got"]) for result in results_of(sweep(text), tmp_path)]
    points = [(1, 0), (1, 16), (2, 0)]
    assert got == [[f"--net={{'depth': {d}}}", "--on=True", f"--size={s}"] for d, s in points]
    assert caplog.messages == []


@pytest.mark.parametrize(("given", "samples"), [(1, 1), (5, 1), (-1, 1), (2, 2)])
def test_the_option_replaces_a_grid_s_cap_and_never_repeats_it(given, samples, sweep):
    path = sweep(f"{HEAD}method: grid\nrun_cap: 1\nparameters: {{x: {{values: [1, 2, 3]}}}}")
    settings = json.loads(printed("run", path, "--check", "--num-samples", given))
    assert settings["num_samples"] == samples
    assert ("grid_search" in str(read_sweep(path, given).space)) == (given in (5, -1))


@pytest.mark.slow
def test_bayes_runs_and_continues_with_a_larger_cap(sweep, tmp_path, caplog):
    text = f"""{HEAD}method: bayes\nresources: {{cpu: 1}}\nparameters:
      size: {{distribution: q_log_uniform_values, min: 16, max: 256, q: 8}}
      layers: {{values: [[8, 8], [4]]}}
      noise: {{distribution: log_normal}}\nrun_cap: """
    assert len(results_of(sweep(f"{text}1"), tmp_path)) == 1
    assert len(caplog.messages) == 1 and "noise is drawn at random" in caplog.text
    results = results_of(sweep(f"{text}2"), tmp_path)
    assert [bool(re.search(r"--size=\d+'", str(each["got"]))) for each in results] == [True] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "falls_at", "stops_at"),
    [("min_iter: 2", 3, 6), ("max_iter: 9, s: 1", 1, 3), ("max_iter: 9, s: 2", 4, 12)],
)
def test_early_termination_is_at_wandb_s_brackets(keys, falls_at, stops_at, sweep, tmp_path):
    script = f"for i in $(seq 12); do echo score=$((i < {falls_at} ? 0 : -${{0#x=}})); done"
    text = (
        f"{HEAD}method: grid\n{X}early_terminate: {{type: hyperband, {keys}}}\n"
        f"max_concurrent_trials: 1\ncommand: [sh, -c, '{script}', '${{args_no_hyphens}}']"
    )
    ends = [result["training_iteration"] for result in results_of(sweep(text), tmp_path)]
    assert ends == [12, stops_at]


@pytest.mark.slow
def test_a_sweep_without_a_cap_ends_if_its_program_only_fails(sweep, tmp_path):
    path = sweep(f"{RANDOM}{X}command: ['false']")
    assert "5 trials have failed" in complaint("run", path, "--storage-path", tmp_path, code=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{RANDOM}{X}controller: {{type: local}}", "line 5: Waypost cannot honour `controller`"),
        (f"{RANDOM}{X}runcap: 3", "Did you mean 'run_cap'?"),
        (f"{RANDOM}{X}run_cap: 0", "from 1 up"),
        (f"{HEAD}{X}method: bayesian", "no method 'bayesian'"),
        (f"{X}program: fit.py\nmethod: bayes", "needs a metric"),
        (f"{X}program: gone.py\nmethod: grid", "no gone.py"),
        (f"{X}method: grid", "needs a `program`"),
        (f"{X}method: grid\nmetric: {{name: a, target: 1}}", "cannot honour `target`"),
        (f"{RANDOM}{X}early_terminate: {{type: envelope}}", "'envelope'"),
        (f"{RANDOM}{X}early_terminate: {{type: hyperband, max_iter: 9}}", "`max_iter` and `s`"),
        (f"{RANDOM}{X}command: [fit, '${{arg}}']", "no macro ${arg}"),
        (f"{RANDOM}{X}command: [fit, '${{envvar:NOT_SET}}']", "NOT_SET is not set"),
        (f"{RANDOM}parameters: {{x: {{distribution: beta}}}}", "no distribution 'beta'"),
        (f"{RANDOM}parameters: {{x: {{min: 1, max: 9, q: 2}}}}", "Remove `q`"),
        (f"{RANDOM}{X}command: ['${{env}}', '${{args}}']", "must begin with the program"),
        (f"{RANDOM}parameters: {{x: {{values: [1], probabilities: [2]}}}}", "add up to 1"),
        (f"{HEAD}method: grid\nparameters: {{x: {{min: 0.0, max: 1.0}}}}", "A grid cannot list"),
    ],
)
def test_what_cannot_be_honoured_is_named(text, words, sweep):
    assert words in complaint("run", sweep(text), "--check")


@pytest.mark.parametrize(
    ("bounds", "count"), [("min: 1e-4, max: 0.1", 1), ("min: -9, max: 0.1", 0)]
)
def test_bounds_that_were_not_meant_as_exponents(bounds, count, sweep, caplog):
    read_sweep(sweep(f"{RANDOM}parameters: {{x: {{distribution: log_uniform, {bounds}}}}}"))
    assert caplog.text.count("use log_uniform_values") == count


OTHERS = {
    "Determined": """
        entrypoint: python3 fit.py
        searcher: {name: adaptive_asha, metric: acc, smaller_is_better: false, max_trials: 7,
                   time_metric: batches, max_time: 900}
        hyperparameters:
          lr: {type: log, minval: -4, maxval: -1, base: 10}
          size: {type: const, val: 3}
    """,
    "Katib": """
        apiVersion: kubeflow.org/v1beta1
        kind: Experiment
        spec:
          objective: {type: maximize, objectiveMetricName: acc}
          maxTrialCount: 7
          parameters:
            - name: lr
              parameterType: double
              feasibleSpace: {min: "0.0001", max: "0.1", distribution: logUniform}
          trialTemplate:
            trialParameters: [{name: rate, reference: lr}]
            trialSpec:
              spec:
                template: {spec: {containers: [{command: [fit, "${trialParameters.rate}"]}]}}
    """,
    "NNI": """
        trialCommand: python fit.py
        maxTrialNumber: 7
        tuner: {name: TPE, classArgs: {optimize_mode: maximize}}
        searchSpace: {lr: {_type: loguniform, _value: [0.0001, 0.1]}}
    """,
    "Hydra": """
        defaults: [{override hydra/sweeper: optuna}]
        hydra:
          sweeper:
            direction: maximize
            n_trials: 7
            params:
              lr: tag(log, interval(0.0001, 0.1))
              model.act: relu,gelu
    """,
    "Hydra 1.1": """
        hydra:
          sweeper:
            direction: maximize
            n_trials: 7
            search_space: {lr: {type: float, low: 0.0001, high: 0.1, log: true}}
    """,
}


@pytest.mark.parametrize("tool", OTHERS)
def test_another_tool_is_named_with_a_translation_that_is_valid(tool, sweep, caplog):
    message = complaint("run", sweep(textwrap.dedent(OTHERS[tool])))
    assert f"a file for {tool.split()[0]}" in message
    path = sweep(textwrap.dedent(re.search(r"\n\n(.*)\n\n", message, re.DOTALL)[1]))
    settings = json.loads(printed("run", path, "--check"))
    assert (settings["mode"], settings["num_samples"], caplog.messages) == ("max", 7, [])
    assert repr(read_sweep(path).space["lr"]) == "loguniform(0.0001, 0.1)"


def test_a_file_without_a_search_still_names_its_tool(sweep):
    message = complaint("run", sweep("defaults: [{db: mysql}]\nlr: 0.1"))
    assert "could not be translated" in message and "{hydra_args}" in message
