import os
import socket
import subprocess
import sys
import textwrap
import uuid

import cloudpickle
import pytest

import tracked_trials
import waypost
from tracker_servers import Proxy, mlflow_server
from waypost import tune

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    DO_NOT_TRACK="true",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
    WANDB_BASE_URL="http://127.0.0.1:9",
)
cloudpickle.register_pickle_by_value(tracked_trials)


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.exit("The trackers' clients may call outside addresses. Run: make test-trackers")


@pytest.fixture(autouse=True)
def workplace(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__), prepend=os.pathsep)
    waypost.init(num_cpus=2)
    yield
    waypost.shutdown()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as port:
        yield port


@pytest.fixture
def proxy(server):
    with Proxy(server) as running:
        yield running


@pytest.fixture
def client(server):
    """It bypasses the proxy."""
    import mlflow

    return mlflow.MlflowClient(f"http://127.0.0.1:{server}")


@pytest.fixture
def name():
    return f"search-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def fit(tmp_path, name):
    """Runs or resumes a search. Keywords go to TuneConfig or RunConfig, whichever has them."""

    def run(trainable, space=None, **options):
        for_tune = {k: v for k, v in options.items() if k in tune.TuneConfig.__dataclass_fields__}
        for_run = {k: v for k, v in options.items() if k not in for_tune}
        defaults = {"name": name, "storage_path": tmp_path, "resume": True, "verbose": 0}
        return tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(**for_tune),
            run_config=tune.RunConfig(**defaults | for_run),
        ).fit()

    return run


@pytest.fixture
def script(tmp_path):
    def run(source):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run([sys.executable, "script.py"], **streams)

    return run
