"""Each key of a sweep file changes the search that it describes, or draws a message."""

import json
import pickle

import pytest
import yaml

from support.cli_helpers import printed
from surface import settings
from waypost._ui.cli.sweep_file import read_sweep

USUAL = {
    "command": ["echo", "loss={x}"],
    "storage_path": "runs",
    "metric": "loss",
    "mode": "min",
    "num_samples": 2,
    "space": {"x": {"uniform": [0, 1]}},
}
# What a section needs besides the key under test.
NEEDED = {
    "scheduler pbt": {"hyperparam_mutations": {"x": [0.1, 0.2]}},
    "scheduler pb2": {"hyperparam_bounds": {"x": [0, 1]}},
    "retention": {
        "num_to_keep": 3,
        "checkpoint_score_attribute": "loss",
        "checkpoint_score_order": "min",
    },
}
# A value other than the default for each key, in whichever section it appears.
VALUES = yaml.safe_load("""
    {constraints: {loss: [0, 1]},
     chdir: false, command: [echo, "loss=1", "{x}"], log_to_file: true, max_concurrent_trials: 3,
     metric: gain, mode: max, name: other, num_samples: 3, resources: {gpu: 1}, reuse_actors: true,
     seed: 3, space: {x: 1}, stop: {loss: 3}, storage_path: other, time_budget_s: 3,
     trainable: "builtins:repr", trial_timeout_s: 3, verbose: 0, workers: 3, executor: ray,
     scheduler: asha, searcher: sobol, failures: {max_failures: 3}, machine: {num_cpus: 3},
     retention: {num_to_keep: 3}, sync: {sync_period: 3},
     address: auto, shared_storage: false, wait_for_nodes_s: 3, account: a, cpus_per_node: 3,
     gpus_per_node: 3, memory_per_node: 3G, nodes: 3, options: [--qos=high], partition: p,
     requeue: true, time: "3:00", fail_fast: true, max_failures: 3, num_cpus: 3, num_gpus: 3,
     checkpoint_at_end: true, checkpoint_frequency: 3, checkpoint_score_attribute: gain,
     checkpoint_score_order: max, experiment_num_to_keep: 3, max_bytes: 3GB, max_memory_bytes: 3GB,
     keep_last: 3, keep_every: 3, keep_every_s: 60,
     num_to_keep: 2, brackets: 2, grace_period: 3, max_t: 30, promote: true, reduction_factor: 2,
     stop_last_trials: false, time_attr: epoch, base: asha, fairness: -3, hard_stop: false,
     min_samples_required: 5, min_time_slice: 3, hyperparam_bounds: {x: [0, 3]}, log_config: false,
     perturbation_interval: 3, quantile_fraction: 0.5, require_attrs: false, synch: true,
     burn_in_period: 3, hyperparam_mutations: {x: [3]}, perturbation_factors: [3, 0.5],
     resample_probability: 0.5, keep_in_range: true, constant_grid_search: true, max_concurrent: 3,
     points_to_evaluate: [{x: 0.5}], random_state: 3, n_startup_trials: 3, sync_artifacts: true,
     sync_artifacts_on_checkpoint: false, sync_on_checkpoint: false, sync_period: 3,
     sync_timeout: 3, iteration_budget: 3, cost: dollars, warm_start: earlier.csv,
     metrics_pattern: '(?P<loss>.+)', metrics_file: '{trial_dir}/log.csv',
     retry_out_of_gpu_memory: true}
""")
DRAWN = {"constant": 3, "choice": [1, 3], "grid_search": [1, 3]}
ALWAYS_ON = {"sync: sync_artifacts"}  # A trial's files are sent whether or not it asks for that.
OF_TRACKERS = {key for key in settings.sweep_keys() if key.startswith("trackers")}
TRACKER_VALUES = yaml.safe_load("""
    {experiment_name: e, log_params_on_trial_end: true, registry_uri: r, save_artifact: true,
     tracking_uri: t, upload_timeout: 3, api_key_file: earlier.csv, dir: d, entity: e,
     excludes: [x], group: g, job_type: j, log_config: true, mode: offline, project: p,
     upload_checkpoints: true}
""")
DEFAULT_KINDS = {"executor local": "ray", "scheduler fifo": "asha", "searcher random": "sobol"}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # This undoes what importing a trainable adds.

    (tmp_path / "earlier.csv").write_text("x,loss\n0.5,1\n")

    def save(contents):
        text = contents if isinstance(contents, str) else json.dumps(contents)
        (tmp_path / "sweep.yaml").write_text(text)
        return tmp_path / "sweep.yaml"

    return save


def without_and_with(key):
    """Two files that differ only in a key, as tests/python/surface/sweep.txt writes it."""
    section, _, argument = key.partition(": ")
    name, _, kind = section.partition(" ")
    members = NEEDED.get(section, {}) | ({"kind": kind} if kind else {})
    usual = USUAL
    if name in ("trainable", "workers", "chdir", "reuse_actors"):
        usual = {**USUAL, "command": None, "trainable": "builtins:id"}
    if name == "sync":
        usual = {**USUAL, "executor": "slurm"}
    if argument in ("metric", "mode"):
        usual = {**USUAL, argument: None}
        members |= {argument: USUAL[argument]}
    if argument:
        return usual | {name: members}, usual | {name: members | {argument: VALUES[argument]}}
    if name == "space" and kind:
        drawn = DRAWN.get(kind, [2, 8, 2] if kind.startswith("q") else [2, 8])
        return usual, usual | {"space": {"x": {kind: drawn}}}
    if kind:
        return usual | {name: DEFAULT_KINDS.get(section)}, usual | {name: members}
    return usual, usual | {name: VALUES[name]}


@pytest.mark.parametrize("key", sorted(set(settings.sweep_keys()) - ALWAYS_ON - OF_TRACKERS))
def test_a_key_reaches_the_settings_or_draws_a_warning(key, sweep, caplog):
    without, changed = without_and_with(key)
    before = printed("run", sweep(without), "--check")
    caplog.clear()
    after = printed("run", sweep(changed), "--check")
    assert after != before or key.rpartition(" ")[2] in caplog.text


@pytest.mark.parametrize("key", sorted(OF_TRACKERS))
def test_a_tracker_s_key_reaches_its_callback(key, sweep, tmp_path):
    def callbacks(trackers):
        made = read_sweep(str(sweep(USUAL | {"trackers": trackers}))).run_config.callbacks
        return [(type(each), pickle.dumps(vars(each))) for each in made or ()]

    for library in ("mlflow", "wandb"):
        (tmp_path / f"{library}.py").touch()  # Until a search runs, it need only be found.
    section, _, argument = key.partition(": ")
    usual = {"kind": section.partition(" ")[2] or "wandb"}
    if argument:
        values = TRACKER_VALUES | {"tags": ["a"] if "wandb" in section else {"a": "b"}}
        assert callbacks([usual]) == callbacks([usual])
        assert callbacks([usual | {argument: values[argument]}]) != callbacks([usual])
    else:
        assert len(callbacks([usual])) == len(callbacks(None)) + 1


@pytest.mark.parametrize(
    "addition",
    [{"chdir": True}, {"reuse_actors": True}, {"machine": {"num_cpus": 1}, "executor": "slurm"}],
)
def test_a_key_that_another_leaves_idle_is_named(addition, sweep, caplog):
    printed("run", sweep(USUAL | addition), "--check")
    assert "line 1" in caplog.text and f"ignored:{next(iter(addition))}" in caplog.text
    caplog.clear()
    printed("run", sweep(USUAL | dict(list(addition.items())[1:]) | {"chdir": False}), "--check")
    assert caplog.messages == []


def test_a_rule_to_stop_below_a_value_is_passed_on(sweep):
    path = sweep("command: [fit]\nstop: {loss: {below: 2e-1}, epoch: '3'}")
    rules = read_sweep(str(path)).run_config.stop
    assert rules == {"loss": {"below": 0.2}, "epoch": 3}


HEAD = 'command: [echo, "{opt}"]\nspace:\n  opt:\n    size: {choice: [1, 2]}\n'


@pytest.mark.parametrize(
    ("written", "ours"),
    [
        ("{min: 1e-4, max: 0.1, distribution: log_uniform_values}", "{loguniform: [0.0001, 0.1]}"),
        ("{distribution: categorical, values: [a, b]}", '{choice: ["a", "b"]}'),
        ("{_type: uniform, _value: [0, 1]}", "{uniform: [0, 1]}"),
        ("loguniform(1e-4, 1)", "{loguniform: [0.0001, 1]}"),
        ("[0.1, 0.2]", "{choice: [0.1, 0.2]}"),
    ],
)
def test_another_tool_s_range_gets_its_line_and_our_spelling(written, ours, sweep, caplog):
    def checked(value):
        caplog.clear()
        space = json.loads(printed("run", sweep(f"{HEAD}    lr: {value}"), "--check"))["space"]
        return json.dumps(space["opt"]["lr"]), caplog.messages

    constant, (message,) = checked(written)
    assert "sweep.yaml, line 5: 'opt/lr'" in message and f"`{ours}`" in message
    drawn, messages = checked(ours)
    assert drawn.startswith('{"$') and messages == []
    assert checked(f"{{constant: {constant}}}") == (constant, [])


def test_python_s_none_is_named(sweep, caplog):
    for written, count in [("None", 1), ("null", 0), ('"None"', 0)]:
        caplog.clear()
        printed("run", sweep(f"{HEAD}    depth: {{choice: [{written}, 3]}}"), "--check")
        assert caplog.text.count("'opt/depth' has the text None") == count
