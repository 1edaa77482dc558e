"""A resume names what has changed since the last run, and is quiet if nothing has."""

import argparse
import collections
import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import threading
import types

import numpy as np
import pandas as pd
import pytest

import waypost
from releases.v0_1 import contents
from support.cli_helpers import waypost_says
from support.helpers import history, of, output_of
from waypost import tune
from waypost._driver.inputs.describe import describe_inputs

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def changes_in(output):
    found = re.search(r"last ran: (.*?)\. Earlier results", output)
    return sorted(found[1].split("; ")) if found else []


def follow(advice, **words):
    """Runs the command that a message gives."""
    command = shlex.split(re.search("`waypost (.*?)`", advice)[1])
    waypost_says(*(words.get(word.rstrip("."), word) for word in command))


@pytest.fixture
def resumed(fit, capsys):
    """Runs the search, or resumes it, and gives its warnings."""

    def run(trainable, space=None, **options):
        capsys.readouterr()
        fit(trainable, space, **{"resume": True, "verbose": 0, **options})
        return capsys.readouterr().err

    return run


def takes_anything(config, **_):
    return {"loss": 1}


@dataclasses.dataclass(slots=True)
class Options:
    decay: float
    layers: list = dataclasses.field(default_factory=list, repr=False)


class Opaque:
    def __init__(self, depth):
        self.inner = types.SimpleNamespace(depth=depth)


def with_middle(value, size):
    array = np.zeros(size)
    array[size // 2 + 1] = value
    return array


@pytest.mark.slow
def test_changed_values_are_each_named(resumed):
    def search(value):
        padding = {f"option_{index}": "default" for index in range(20)}
        space = {
            "args": argparse.Namespace(**padding, decay=value, kept=1),
            "net": {"options": tune.choice([Options(0.1, [value]), Options(0.2)])},
            "opaque": Opaque(value),
            "drawn": tune.sample_from(lambda _: value),
        }
        parameters = {
            "scale": value,
            "array": with_middle(value, 1_000_000),
            "frame": pd.DataFrame({"x": [1, 2], "label": ["a", str(value)]}),
            "rows": [(index, "a" * value if index == 777 else "") for index in range(5000)],
            "secret": f"password {value}",
            "same": np.ones(3),
            f"only_{value}": None,
        }
        return resumed(tune.with_parameters(takes_anything, **parameters), space)

    assert search(1) == search(1) == ""
    assert changes_in(search(2)) == [
        "param_space['args'].decay (was 1, is now 2)",
        "param_space['drawn']'s variable value (was 1, is now 2)",
        "param_space['net']['options'][0].layers",
        "param_space['opaque'].inner.depth (was 1, is now 2)",
        "with_parameters['array']",
        "with_parameters['frame']['label']",
        "with_parameters['only_1'] (removed)",
        "with_parameters['only_2'] (added)",
        "with_parameters['rows']",
        "with_parameters['scale'] (was 1, is now 2)",
        "with_parameters['secret']",
    ]
    assert search(2) == ""


class Steps(tune.Trainable):
    def setup(self, config, scale):
        pass

    def step(self):
        return {"done": True}


@pytest.mark.slow
def test_the_warning_covers_classes_and_restore_and_can_be_heeded_or_silenced(
    resumed, tmp_path, capsys, monkeypatch
):
    resumed(tune.with_parameters(Steps, scale=1))
    tune.Tuner.restore(tmp_path / "run", tune.with_parameters(Steps, scale=2)).fit()
    warning = capsys.readouterr().err
    assert changes_in(warning) == ["with_parameters['scale'] (was 1, is now 2)"]
    assert "give this search another name" in warning
    assert resumed(tune.with_parameters(Steps, scale=3), name="other") == ""
    monkeypatch.setenv("WAYPOST_SILENCE", "changed")
    assert resumed(tune.with_parameters(Steps, scale=4)) == ""


PROJECT = {
    "main.py": """
        import argparse, dataclasses, datetime, enum, functools, logging, os, pathlib, random
        import tempfile, time, uuid
        import numpy as np
        import helpers
        from helpers import Net
        from waypost import tune

        SCALE = 10
        UNUSED = 10
        NAMES = {"a", "b", "c", ("d", 1)}
        STAMP = datetime.datetime.now().isoformat()
        OUTPUT = f"out/{STAMP}"
        SCRATCH = tempfile.mkdtemp(prefix="scratch")
        DATA = pathlib.Path(__file__).parent / "data"
        HERE = [os.path.abspath("cache")]
        LOG, RNG, SEEDED = logging.getLogger(__name__), np.random.default_rng(), random.Random(0)
        parser = argparse.ArgumentParser()
        parser.add_argument("--run-id", default=uuid.uuid4().hex)
        parser.add_argument("--epochs", default=11)
        ARGS = parser.parse_args()

        class Kind(enum.Enum):
            ONE = object.__name__

        @dataclasses.dataclass
        class Settings:
            #DOC
            width: int = 3

        @functools.cache
        def cached():
            #DOC
            return 12

        def make(offset):
            def train(config, rate=13, began=None, folder=None):
                #DOC
                class Local:
                    #DOC
                    marker = object()
                from lazy.parts import late
                used = NAMES, OUTPUT, DATA, HERE, LOG, RNG, SEEDED, ARGS, Kind, Settings, cached
                also = SCRATCH, "a" in {"a", "b", "c"}
                return {"loss": SCALE + offset + helpers.score() + Net().size() + late()}
            return train

        trainable = tune.with_parameters(make(14), began=time.time(), folder=tempfile.mkdtemp())
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(num_samples=UNUSED // 10),
            run_config=tune.RunConfig(name="run", storage_path=os.environ["RUNS"], resume=True),
        ).fit()
        """,
    "helpers.py": """
        import os, threading
        LIMIT, LOCK, PID = 15, threading.Lock(), 0
        PID = os.getpid()

        def score():
            #DOC
            return LIMIT if LOCK and PID else 0

        def unused():
            return 10

        class Net:
            def size(self):
                return 16
        """,
    "lazy/parts.py": """
        from . import deeper

        def late():
            #DOC
            return deeper.BASE

        def unused():
            return 10
        """,
    "lazy/deeper.py": "BASE = 17\nUNUSED = 10",
}


@pytest.mark.slow(seconds=3)
def test_a_script_run_elsewhere_with_new_comments_is_quiet_and_each_edit_is_named(tmp_path):
    def run(folder, edit):
        for name, text in PROJECT.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(edit(textwrap.dedent(text)))
        (scratch := tmp_path / f"{folder} scratch").mkdir()
        variables = {"RUNS": tmp_path, "PYTHONHASHSEED": str(len(folder)), "TMPDIR": scratch}
        process = subprocess.Popen(
            [sys.executable, tmp_path / folder / "main.py"],
            cwd=scratch,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return output_of(process)

    def harmless(text):
        text = text.replace("#DOC", '"""What it is for."""').replace("UNUSED = 10", "UNUSED = 20")
        return "# A comment.\n" + text.replace("return 10", "return 0").replace("\n", "\n\n")

    assert "1 finished" in run("a", str)
    output = run("moved", harmless)
    assert "2 finished" in output
    assert changes_in(output) == []
    assert "SILENCE" not in output
    output = run("edited", lambda text: re.sub(r"\b1([0-7])\b", r"2\1", text))
    assert changes_in(output) == [
        "ARGS.epochs (was 11, is now 21)",
        "SCALE (was 10, is now 20)",
        "cached",
        "helpers.LIMIT (was 15, is now 25)",
        "helpers.Net.size",
        "lazy.deeper.BASE",
        "the trainable's default rate (was 13, is now 23)",
        "the trainable's variable offset (was 14, is now 24)",
    ]


@pytest.mark.slow
def test_a_commands_scripts_are_compared_and_its_outputs_are_not(resumed, tmp_path):
    files = {
        "run.sh": 'echo more >> "$3"\nexec "$1" -S "$2"\n',
        "train.py": "from model import loss\nprint(f'loss={loss()}')\n",
        "model.py": "def loss():\n    return 1\n",
        "log.txt": "",
    }

    def search(edit):
        for name, text in files.items():
            (tmp_path / name).write_text(edit(text))
        words = ["sh", "run.sh", sys.executable, "train.py", "log.txt"]
        return resumed(tune.command(words, cwd=tmp_path))

    assert search(str) == search(lambda text: f"# A comment.\n\n{text}") == ""
    edited = search(lambda text: re.sub("more|loss=|return 1", r"\g<0>0", text))
    assert changes_in(edited) == ["model.loss", "the file run.sh", "the file train.py"]


def digest(value):
    parts = describe_inputs(tune.with_parameters(takes_anything, value=value), {})["parts"]
    return parts["with_parameters['value']"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.asfortranarray(with_middle(n, 600).reshape(20, 30)),
        lambda n: np.arange(40)[n::2][:10],
        lambda n: np.array([str(n), None]),
        lambda n: np.array([n], "datetime64[D]"),
        lambda n: np.float32(n),
        lambda n: np.ma.array([1, 2], mask=[n - 1, 0]),
        lambda n: pd.Series(pd.date_range("2020", periods=2, freq=f"{n}D", tz="UTC")),
        lambda n: np.random.default_rng(n),
        lambda n: pd.Series([0.5], index=[n]),
        lambda n: pd.DataFrame({"kind": pd.Categorical([str(n)])}),
        lambda n: pd.DataFrame({f"x{n}": [1]}),
        lambda n: {str(index): n * (index == 900) for index in range(2000)},
        lambda n: {frozenset([n]), "a"},
        lambda n: collections.deque([n]),
        lambda n: collections.namedtuple("Pair", "a b")(0, n),
        lambda n: re.compile("a" * n),
        lambda n: [Opaque(n)] * 3,
        lambda n: [np.sum, np.mean][n - 1],
        lambda n: f"/data/v{n}/train",
        lambda n: 10**5000 * n,
    ],
)
def test_a_digest_follows_the_content(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_torch_weights_are_compared_unless_they_were_drawn_without_a_seed():
    import torch

    def model(width=3):
        return torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.BatchNorm1d(width))

    def seeded(seed):
        torch.manual_seed(seed)
        return digest(model())

    with torch.random.fork_rng(devices=[]):
        assert seeded(1) == seeded(1) != seeded(2)
        torch.manual_seed(2**60)  # As in a process that gives no seed.
        assert digest(model()) == digest(model()) != digest(model(4))
        data = [torch.utils.data.TensorDataset(torch.ones(3, 2).T * n) for n in (1, 1, 2)]
        assert digest(data[0]) == digest(data[1]) != digest(data[2])


def test_huge_and_odd_values_cost_little_and_store_no_text(tmp_path):
    class Hostile:
        def __getattribute__(self, name):
            raise RuntimeError(name)

    chain = cycle = []
    cycle.append(cycle)
    for _ in range(5000):
        chain = [chain, chain]
    values = {
        "terabytes": np.broadcast_to(np.zeros(1), (10**6, 10**6)),
        "mapped": np.memmap(tmp_path / "sparse", mode="w+", shape=10**10),
        "many": [Opaque(index) for index in range(20_000)],
        "wide": {f"key {i}": dict.fromkeys(range(100), 1) for i in range(100)},
        "odd": [chain, Hostile(), threading.Lock(), (each for each in ()), "\udcff", {"\udcff": 1}],
        "token": "a secret",
    }
    stored = json.dumps(describe_inputs(tune.with_parameters(takes_anything, **values), {}))
    assert len(stored) < 20_000
    assert "secret" not in stored


@pytest.mark.slow
def test_a_search_from_0_1_is_quiet_unless_its_code_has_changed(tmp_path, capsys):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("Its checksum is of the code that Python 3.11 compiled.")
    data = os.path.join(os.path.dirname(contents.__file__), "data/killed/pbt")
    contents.killed_search(shutil.copytree(data, tmp_path / "pbt")).fit()
    assert changes_in(capsys.readouterr().err) == []
    edited = tune.with_parameters(lambda config: contents.train_untracked(config, None))
    tune.Tuner.restore(shutil.copytree(data, tmp_path / "other"), edited).fit()
    assert changes_in(capsys.readouterr().err) == ["the trainable"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["command", "restore"])
def test_a_rerun_says_how_to_retry_failed_trials(way, resumed, first_time, tmp_path, capsys):
    def train(config):
        assert not first_time()

    assert "retry" not in resumed(train, name="my run")
    advice = resumed(train, name="my run")
    assert "1 earlier trial failed" in advice
    assert changes_in(advice) == []
    if way == "command":
        follow(advice)
        assert resumed(train, name="my run") == ""
    else:
        tune.Tuner.restore(tmp_path / "my run", train, resume_errored=True).fit()
        assert capsys.readouterr().err == ""
    assert waypost.open_experiment(tmp_path / "my run").results().num_terminated == 1


def counts(config):
    tune.track()
    for step in tune.steps(9):
        tune.report({"step": step})


@pytest.mark.slow
def test_a_later_stop_says_how_to_continue_the_trials_that_have_ended(resumed, tmp_path):
    resumed(counts, stop={"training_iteration": 3})
    assert resumed(counts, stop={"training_iteration": 3.0, "step": 7}) == ""
    advice = resumed(counts, stop={"training_iteration": 5})
    experiment = waypost.open_experiment(tmp_path / "run")
    follow(advice, TRIAL=experiment.trials[0].trial_id, N=5)
    assert resumed(counts, stop={"training_iteration": 5}) == ""
    assert history(experiment.results()[0], "step") == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_a_num_samples_that_comes_too_late_says_so(resumed, tmp_path):
    resumed(takes_anything, num_samples=1)
    assert resumed(takes_anything, num_samples=2) == ""
    follow(advice := resumed(takes_anything, num_samples=1))
    assert "does not remove any of the 2 earlier trials" in advice
    follow(resumed(takes_anything, num_samples=3))
    assert resumed(takes_anything, num_samples=3) == ""
    experiment = waypost.open_experiment(tmp_path / "run")
    assert len(experiment.trials) == 3
    experiment.extend(num_samples=5)
    assert "extended to 5" in resumed(takes_anything, num_samples=4)


@pytest.mark.slow
def test_new_resources_do_not_silently_pass_over_a_retried_trial(resumed, first_time, tmp_path):
    def train(config):
        assert not first_time()

    resumed(train)
    waypost.open_experiment(tmp_path / "run").retry(resources={"cpu": 2})
    assert "do not apply to the 1 earlier" in resumed(tune.with_resources(train, {"cpu": 0.5}))


@pytest.mark.slow
def test_another_checkpoint_to_begin_from_is_not_silently_ignored(tmp_path, capsys):
    def run(value, name="run"):
        start = value and of(value=value).to_directory(tmp_path / os.urandom(4).hex())
        analysis = tune.run(
            lambda _: tune.get_checkpoint().to_dict(),
            restore=start,
            name=name,
            storage_path=tmp_path,
            resume=True,
        )
        return analysis.trials[0].last_result["value"], capsys.readouterr().err

    assert run(1) == run(1) == (1, "")
    assert "restore= is another checkpoint" in run(2)[1]
    assert run(2, name="other") == (2, "")
    assert "new ones begin without it" in run(None)[1]
