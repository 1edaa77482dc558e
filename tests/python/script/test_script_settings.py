import subprocess
import sys

import pytest

import waypost
from support.helpers import output_of
from waypost import tune
from waypost._script import rank_variables

pytestmark = pytest.mark.slow

SETTINGS = """
import argparse, dataclasses, logging, os, threading
@dataclasses.dataclass(frozen=True)
class Sizes:
    width: int = 1
class Flags:
    debug = False
RATE, GONE, CLIENT, LAYERS, sizes = 1, 1, None, [1], Sizes()
MODE = "toy"
OPTIONS = {"data": {"name": "toy"}, "pid": os.getpid()}
PLAIN, args = {"a": 1}, argparse.Namespace(depth=1)
LOCK, log = threading.Lock(), logging.getLogger("settings")
def choose(mode):
    global MODE
    MODE = mode
def hook():
    return "module"
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a module, and imports it."""
    names = []

    def make(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return __import__(name)

    yield make
    for name in names:
        del sys.modules[name]


def test_changes_to_own_modules_reach_trials_and_the_rest_is_computed_there(fit, module, capsys):
    settings = module("own_settings", SETTINGS)
    reader = module("own_reader", "from own_settings import LAYERS, RATE")
    settings.RATE, settings.Flags.debug, settings.args.depth = 2, True, 3
    settings.OPTIONS["data"]["name"] = "full"
    settings.LAYERS.append(2)
    settings.hook = lambda: "script"
    object.__setattr__(settings.sizes, "width", 4)
    settings.log.debug("Using a logger or a lock sets nothing.")
    del settings.GONE

    def train(config):
        import os

        assert (settings.RATE, reader.RATE, reader.LAYERS) == (2, 1, [1, 2])
        assert {"data": {"name": "full"}, "pid": os.getppid()} == settings.OPTIONS
        assert (settings.Flags.debug, settings.args.depth, settings.sizes.width) == (True, 3, 4)
        assert settings.hook() == "script"
        assert not hasattr(settings, "GONE")

    assert not fit(train).errors
    assert "before fit()" not in capsys.readouterr().err


def test_a_module_sees_what_was_set_before_it_was_imported(fit, module):
    module("first_settings", "RATE = 1").RATE = 2
    module("late_reader", "from first_settings import RATE")
    assert fit(lambda config: {"rate": __import__("late_reader").RATE})[0].metrics["rate"] == 2


def test_a_checkout_of_a_lazy_library_is_neither_woken_nor_taken_for_changed(fit, module, capsys):
    library = module(
        "lazy_library",
        """
import sys, threading, types
woken = []
class Registry(dict):
    def __iter__(self):
        woken.append(True)
        return iter(())
class Lazy(types.ModuleType):
    def __getattr__(self, name):
        if name != "lock":
            raise AttributeError(name)
        self.lock = threading.Lock()
        return self.lock
sys.modules[__name__].__class__ = Lazy
""",
    )
    module("registries", "import lazy_library; MODELS = lazy_library.Registry()")
    assert not library.lock.locked()
    (result,) = fit(lambda config: {"held": __import__("lazy_library").lock.locked()})
    assert (result.metrics["held"], library.woken) == (False, [])
    assert "module-setting" not in capsys.readouterr().err


def test_what_cannot_be_sent_is_named_if_trials_import_its_module(fit, module, capsys):
    used, unused = module("used_settings", SETTINGS), module("unused_settings", SETTINGS)
    used.CLIENT = unused.CLIENT = used.threading.Lock()
    used.RATE = 5
    results = fit(lambda config: {"rate": used.RATE}, num_samples=2)
    assert [result.metrics["rate"] for result in results] == [5, 5]
    errors = capsys.readouterr().err
    assert errors.count("set used_settings.CLIENT before fit()") == 1
    assert "unused_settings" not in errors


def test_changes_made_before_waypost_is_imported_reach_trials(tmp_path):
    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "main.py").write_text("""
import os, settings
from settings import PLAIN, args
settings.choose("full")
args.depth = 7
settings.log.debug("quiet")
from waypost import tune
def train(config):
    PLAIN["a"] = 2
    assert (settings.MODE, settings.args.depth, settings.PLAIN) == ("full", 7, {"a": 2})
    assert settings.OPTIONS["pid"] == os.getppid()
assert not tune.Tuner(train, run_config=tune.RunConfig("r", ".", verbose=0)).fit().errors
""")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    assert output_of(subprocess.Popen([sys.executable, "main.py"], cwd=tmp_path, **streams)) == ""


@pytest.mark.slow(seconds=10)
def test_torchs_settings_reach_trials_and_shared_files_are_removed(script):
    source = """
    import glob, os, torch

    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.multiprocessing.set_sharing_strategy("file_system")

    def settings():
        return [
            str(torch.ones(1).dtype), torch.get_float32_matmul_precision(),
            torch.is_grad_enabled(), torch.backends.cudnn.benchmark,
            torch.multiprocessing.get_sharing_strategy(),
        ]

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return torch.tensor(os.getpid())

    kept = []

    def train(config):
        kept.append(iter(torch.utils.data.DataLoader(Rows(), num_workers=1)))
        kept.append(next(kept[0]))
        assert glob.glob(f"/dev/shm/torch_{kept[1].item()}_*")
        return {"settings": settings(), "loader": kept[1].item()}

    torch.set_default_device("cuda")
    result = tune.Tuner(train, run_config=tune.RunConfig("r", ".", verbose=0)).fit()[0]
    torch.set_default_device(None)
    assert result.metrics["settings"] == settings()
    assert not glob.glob(f"/dev/shm/torch_{result.metrics['loader']}_*")
    """
    output = output_of(script(source)())
    assert output.count("trials do not get") == 1
    assert "torch.set_default_device at 'cuda'" in output


def test_imports_see_their_ranks_variables_and_the_scripts_own_are_named(script, tmp_path):
    (tmp_path / "place.py").write_text(
        "import os, random\nrandom.seed(0)\n"
        "RANK, PORT = int(os.getenv('RANK', -1)), os.getenv('MASTER_PORT')\n"
    )
    source = """
    import os, pathlib, random, place, waypost
    from place import RANK
    SIZE = int(os.environ.get("WORLD_SIZE", 1))
    UNUSED = os.environ.get("LOCAL_RANK")

    def train(config):
        assert place.RANK == RANK == int(os.environ["RANK"]) and SIZE
        assert place.PORT == os.environ["MASTER_PORT"]
        assert random.random() != random.Random(0).random()

    waypost.init(num_cpus=2)
    config = tune.RunConfig("r", ".", verbose=0)
    assert not tune.Tuner(tune.with_workers(train, 2), run_config=config).fit().errors
    """
    (warning,) = output_of(script(source)()).splitlines()
    assert "sets SIZE from the environment's WORLD_SIZE" in warning


@pytest.mark.parametrize("share", [0.5, 1, 2])
def test_local_rank_names_a_visible_device_and_other_imports_run_once(fit, module, share):
    counted = module(
        "counted",
        "import os\nwith open(__file__ + '.log', 'a') as log: log.write('x')\n"
        "def train(config):\n"
        "    devices = os.environ['CUDA_VISIBLE_DEVICES'].split(',')\n"
        "    assert devices[int(os.environ['LOCAL_RANK'])]\n",
    )
    waypost.init(num_gpus=6)
    assert not fit(tune.with_resources(tune.with_workers(counted.train, 3), {"gpu": share})).errors
    with open(counted.__file__ + ".log") as log:
        assert log.read() == "xx"


@pytest.mark.slow(seconds=6)
def test_the_settings_of_numpy_sklearn_and_jax_reach_trials(script):
    start = script("""
        import jax, numpy, sklearn

        numpy.seterr(divide="raise")
        sklearn.set_config(assume_finite=True)
        jax.config.update("jax_enable_x64", True)

        def train(config):
            seen = numpy.geterr()["divide"], sklearn.get_config()["assume_finite"]
            return {"seen": repr((*seen, jax.numpy.ones(1).dtype.name))}

        config = tune.RunConfig("run", ".", verbose=0)
        print(tune.Tuner(train, run_config=config).fit()[0].metrics["seen"])
    """)
    assert "('raise', True, 'float64')" in output_of(start())


def test_copying_the_environment_is_no_read_of_a_ranks_variables(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "1")
    with rank_variables.watching_imports(True) as readers:
        exec("import os; os.environ.copy(); list(os.environ.items())", {"__name__": "copies"})
        exec("import os; os.getenv('RANK')", {"__name__": "gets"})
        exec("import os; os.environ['MASTER_PORT']", {"__name__": "indexes"})
    assert readers == {"gets", "indexes"}
