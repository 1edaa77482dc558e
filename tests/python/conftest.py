import itertools
import subprocess
import sys
import textwrap

import cloudpickle
import pytest

import waypost
from waypost import tune

# A test run that a shell put in the background inherits an ignored SIGINT or SIGHUP.
PRELUDE = """\
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from waypost import tune
"""


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    waypost.init(num_cpus=2)
    yield
    waypost.shutdown()


@pytest.fixture
def cuda():
    """A stand-in for CUDA, with two devices of 1 GB."""
    from support import fake_cuda

    with fake_cuda.installed() as runtime:
        yield runtime
    assert not runtime.faults


@pytest.fixture
def pickled_by_value(request):
    """Has the test module's functions sent to trials as a script's are.

    Otherwise each template imports the module and pytest, which doubles the cost of a search.
    """
    cloudpickle.register_pickle_by_value(request.module)
    yield
    cloudpickle.unregister_pickle_by_value(request.module)


@pytest.fixture
def fit(tmp_path):
    """Runs a search. Keywords go to TuneConfig or RunConfig, whichever has them."""

    def run(trainable, space=None, **options):
        for_tune = {k: v for k, v in options.items() if k in tune.TuneConfig.__dataclass_fields__}
        for_run = {k: v for k, v in options.items() if k not in for_tune}
        return tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(**for_tune),
            run_config=tune.RunConfig(**{"name": "run", "storage_path": tmp_path, **for_run}),
        ).fit()

    return run


@pytest.fixture
def first_time(tmp_path):
    """True only at the first call with a given key, in whichever process."""

    def check(key="marker"):
        try:
            (tmp_path / f"{key}.seen").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    return check


@pytest.fixture
def script(tmp_path):
    """Saves a script, and gives a function that starts it in the test's directory."""
    numbers = itertools.count()
    started = []

    def save(source):
        path = tmp_path / f"script_{next(numbers)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source))

        def start(*arguments, **options):
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            command = [sys.executable, path, *map(str, arguments)]
            started.append(subprocess.Popen(command, cwd=tmp_path, **{**streams, **options}))
            return started[-1]

        return start

    yield save
    for process in started:
        process.kill()
        process.wait()
