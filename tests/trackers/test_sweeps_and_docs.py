import subprocess
import sys

import pytest

from support.manual import run_page
from tracked_trials import curve
from tracker_servers import mlflow_curve, mlflow_runs, offline_runs

SWEEP = """\
trainable: tracked_trials:climb
storage_path: results
space: {x: 2}
trackers:
"""


def run(tmp_path, trackers):
    (tmp_path / "files").mkdir(exist_ok=True)
    (tmp_path / "files/key").write_text("k" * 40)
    (tmp_path / "files/sweep.yaml").write_text(SWEEP + trackers)
    command = [sys.executable, "-m", "waypost", "run", "files/sweep.yaml"]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_sweep_file_logs_to_both(tmp_path, proxy, client, name):
    trackers = f"""\
  - {{kind: mlflow, tracking_uri: "{proxy.uri}", experiment_name: {name}, tags: {{team: a}}}}
  - kind: wandb
    project: p
    entity: e
    job_type: j
    mode: offline
    dir: logs
    api_key_file: key
    excludes: [x]
"""
    done = run(tmp_path, trackers)
    assert done.returncode == 0, done.stderr
    (first,), (second,) = mlflow_runs(client, name), offline_runs(tmp_path / "files/logs")
    assert mlflow_curve(client, first) == second.curve() == curve(2)
    assert (first.data.tags["team"], second.info.entity, second.info.job_type) == ("a", "e", "j")
    assert "x" not in second.config


@pytest.mark.parametrize(
    ("trackers", "words"),
    [
        ("  mlfow", "line 4: There is no tracker 'mlfow'. Did you mean"),
        ("  {kind: wandb, api_key: k}", "has no key 'api_key'"),
    ],
)
def test_a_mistake_in_a_sweep_file_is_located(tmp_path, trackers, words):
    assert words in " ".join(run(tmp_path, trackers).stderr.split())


def test_the_pages_examples_run(tmp_path):
    import mlflow

    run_page("docs/trackers.md", tmp_path)
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert [len(mlflow_runs(client, name)) for name in ("tracked", "by-hand")] == [2, 2]
    assert len(offline_runs(tmp_path)) == 4
