import pytest

from support.helpers import output_of

pytestmark = pytest.mark.slow

FIT = """
    def fit(trainable, **space):
        config = tune.RunConfig(storage_path=".", verbose=0)
        result = tune.Tuner(trainable, param_space=space, run_config=config).fit()[0]
        assert not result.error, result.error
        return result
"""


def test_pickles_of_the_scripts_definitions_go_both_ways(script):
    source = """
    import dataclasses, enum, functools, pathlib, pickle, threading

    class Colour(enum.Enum):
        RED = 1

    class Outer:
        @dataclasses.dataclass(slots=True)
        class Inner:
            size: int

        @functools.cached_property
        def area(self):
            return fibonacci(10)

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    class Unmentioned(Outer):
        pass

    lock = threading.Lock()
    def cannot_be_sent():
        return lock

    stored = pickle.dumps(Unmentioned())

    def train(config):
        loaded = pickle.loads(stored)
        assert isinstance(loaded, Outer) and loaded.area == 55
        made = [Colour.RED, Outer.Inner(3), fibonacci, type(loaded), train]
        pathlib.Path("made").write_bytes(pickle.dumps(made))

    made = pickle.loads(pathlib.Path(fit(train).path, "made").read_bytes())
    assert made == [Colour.RED, Outer.Inner(3), fibonacci, Unmentioned, train]
    """
    assert output_of(script(FIT + source)()) == ""


def test_children_of_each_start_method_get_the_definitions_without_the_script(script, tmp_path):
    (tmp_path / "units.py").write_text("SCALE = 1")
    source = """
    import functools, multiprocessing, os, units
    print("started", flush=True)
    units.SCALE = 10

    class Box:
        def __init__(self, size):
            self.size = size

    @functools.lru_cache(maxsize=4)
    def grow(box):
        return Box(box.size * units.SCALE), os.getcwd()

    def train(config):
        assert multiprocessing.get_start_method() == "spawn"
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                box, directory = pool.apply(grow, [Box(2)])
            assert (type(box), box.size, directory) == (Box, 20, os.getcwd())

    multiprocessing.set_start_method("spawn")
    fit(train)
    """
    assert output_of(script(FIT + source)()) == "started\n"


def test_a_launcher_may_not_run_the_search_again_but_the_user_may_run_the_script(script, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/launcher.py").write_text(
        "import os, subprocess, sys\n"
        "def launch(*extra):\n"
        "    command = [sys.executable, *sys.argv, *extra]\n"
        "    subprocess.run(command, env={**os.environ, 'LOCAL_RANK': '1'}, check=True)\n"
    )
    source = """
    import subprocess, sys
    if sys.argv[1:] == ["side job"]:
        sys.exit()
    sys.path.append("site-packages")

    def train(config):
        import launcher
        launcher.launch("side job")
        try:
            launcher.launch()
        except Exception as error:
            again = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
            return {"refusals": [str(error), again.stderr]}

    first, second = fit(train).metrics["refusals"]
    assert "launcher tried to run" in first and "with_workers" in first
    assert "A trial ran" in second and "with_workers" in second
    """
    assert output_of(script(FIT + source)()) == ""


@pytest.mark.slow
def test_a_function_that_dispatches_by_type_reaches_trials(script):
    start = script("""
        import functools

        @functools.singledispatch
        def size(value):
            return 1

        @size.register
        def _(value: list):
            return sum(map(size, value))

        config = tune.RunConfig("run", ".", verbose=0)
        results = tune.Tuner(lambda _: {"size": size([1, [2, 3]])}, run_config=config).fit()
        print(results[0].metrics["size"])
    """)
    assert output_of(start()).split() == ["3"]
