import atexit
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import waypost
from support.helpers import is_alive, output_of, wait_for
from waypost import tune

STARTS_CHILDREN = """
    import os, pathlib, signal, subprocess, sys, threading, time

    class StartsAThread:
        def __reduce__(self):
            return eval, ("__import__('threading').Timer(999, int).start()",)

    here = pathlib.Path.cwd()
    poison = StartsAThread() if sys.argv[1] == "spawn" else None

    def train(config):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pids = [
            os.getpid(),
            os.getppid(),
            os.fork() or time.sleep(999),
            subprocess.Popen(["sleep", "999"]).pid,
            subprocess.Popen(["sleep", "999"], start_new_session=True).pid,
            int(subprocess.check_output("setsid sleep 999 >/dev/null & echo $!", shell=True)),
        ]
        pathlib.Path("pids").write_text(" ".join(map(str, pids)))
        os.rename("pids", here / f"{os.getpid()}.pids")
        while not poison:
            time.sleep(1)

    import waypost
    waypost.init(num_cpus=2)
    tune.Tuner(
        train, tune_config=tune.TuneConfig(num_samples=2), run_config=tune.RunConfig("run", ".")
    ).fit()
"""


def peak_overlap(results, key=lambda result: None):
    spans = [(key(r), r.metrics["began"], r.metrics["ended"]) for r in results]
    return max(sum(k == j and b <= at < e for j, b, e in spans) for k, at, _ in spans)


def waits_for_peers(count):
    """A trainable whose first `count` trials wait for each other, however slowly they start."""

    def train(config):
        began = time.time()
        Path("began").touch()
        wait_for(lambda: len(list(Path("..").glob("*/began"))) >= count)
        time.sleep(0.2)  # In which one trial too many would start.
        return {"began": began, "ended": time.time(), "gpus": os.environ["CUDA_VISIBLE_DEVICES"]}

    return train


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_driver(script, tmp_path, start_method, kill, number):
    # Trials that cannot save must not be given the time that saving gets.
    environment = {**os.environ, "WAYPOST_EXIT_DEADLINE_S": "1000"}
    driver = script(STARTS_CHILDREN)(start_method, start_new_session=True, env=environment)
    wait_for(lambda: len(list(tmp_path.glob("*.pids"))) == 2)
    pids = [int(pid) for path in tmp_path.glob("*.pids") for pid in path.read_text().split()]
    assert all(map(is_alive, pids))
    kill(driver.pid, number)
    wait_for(lambda: not any(map(is_alive, pids)), seconds=20)


def test_a_trials_children_are_gone_before_its_slot_is_reused(fit, tmp_path):
    def train(config):
        earlier = [
            path.name for path in tmp_path.glob("[0-9]*") if Path("/proc", path.name).exists()
        ]
        child = subprocess.Popen(["sleep", "999"], start_new_session=True)
        (tmp_path / str(child.pid)).touch()
        return {"survivors": earlier}

    of_other_tests = set(psutil.Process().children())
    results = fit(train, num_samples=4, max_concurrent_trials=1)
    assert [result.metrics["survivors"] for result in results] == [[]] * 4
    assert set(psutil.Process().children()) - of_other_tests == set()


@pytest.mark.slow
def test_a_template_with_threads_spawns_instead_and_says_why(script, tmp_path):
    (tmp_path / "threaded.py").write_text(
        "import os, threading\n"
        "timer = threading.Timer(999, int); timer.daemon = True; timer.start()\n"
        "gpus_at_import = os.environ.get('CUDA_VISIBLE_DEVICES')\n"
        "def train(config): return {'alive': timer.is_alive(), 'gpus': gpus_at_import}\n"
    )
    output = output_of(
        script("""
        import threaded, waypost
        waypost.init(num_gpus=1)
        trainable = tune.with_resources(threaded.train, {"gpu": 1})
        result = tune.Tuner(trainable, run_config=tune.RunConfig("run", ".")).fit()[0]
        print(result.metrics["alive"], repr(result.metrics["gpus"]))
        """)()
    )
    assert "because loading the trainable started threads" in output
    assert output.endswith("True '0'\n")


@pytest.mark.slow(seconds=7)
def test_openmp_that_has_computed_is_not_forked(script, tmp_path):
    (tmp_path / "computed.py").write_text(
        "import torch\ntorch.set_num_threads(2)\n"
        "def work(): return torch.ones(10**6).exp().sum().item()\n"
        "work()\ndef train(config): return work()\n"
    )
    source = (
        "import computed\ntune.Tuner(computed.train, run_config=tune.RunConfig('r', '.')).fit()"
    )
    output = output_of(script(source)())
    assert "rather than a fork" in output
    assert "1 finished" in output


@pytest.mark.slow
@pytest.mark.parametrize("reuse", [False, True])
def test_each_trial_has_its_own_directory_context_config_and_random_streams(fit, reuse):
    def train(config):
        context = tune.get_context()
        config["list"].append(1)
        config["array"] += 1
        return {
            "cwd": os.getcwd(),
            "context": [context.get_trial_dir(), context.get_trial_id(), context.get_trial_name()],
            "resources": context.get_trial_resources().required_resources,
            "private": [len(config["list"]), config["array"][0]],
            "draws": (random.random(), np.random.rand()),
        }

    space = {"list": [], "array": np.zeros(1)}
    results = fit(train, space, num_samples=6, reuse_actors=reuse)
    for result in results:
        trial = result.metrics["trial_id"]
        assert result.metrics["context"] == [result.path, trial, f"train_{trial}"]
        assert result.metrics["cwd"] == result.path
        assert result.metrics["resources"] == {"CPU": 1}
        assert result.metrics["private"] == [1, 1]
    assert len({draw for result in results for draw in result.metrics["draws"]}) == 12
    assert len({result.metrics["pid"] for result in results}) in ([1, 2] if reuse else [6])
    assert (space["list"], space["array"][0]) == ([], 0)


@pytest.mark.slow
def test_a_library_imported_late_is_seeded_too(fit):
    def train(config):
        assert "numpy" not in sys.modules
        return {"draw": __import__("numpy").random.rand()}

    first, again = (
        [result.metrics["draw"] for result in fit(train, num_samples=2, seed=1)] for _ in range(2)
    )
    assert first == again
    assert first[0] != first[1]


@pytest.mark.slow
def test_thread_counts_follow_the_cpus_granted(fit, capsys, monkeypatch):
    def train(config):
        import threadpoolctl

        np.ones((200, 200)) @ np.ones((200, 200))
        return {"threads": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]}

    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    results = fit(
        tune.with_resources(train, lambda config: config), {"cpu": tune.grid_search([0.5, 2])}
    )
    available = len(os.sched_getaffinity(0))
    assert [set(result.metrics["threads"]) for result in results] == [{1}, {min(2, available)}]
    assert "rather than a fork" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resources", "at_once"),
    [
        ({"cpu": 0.5}, 4),
        ({"CPU": 2}, 1),
        ({"licence": 1}, 3),
        ({"cpu": 0.1, "custom_resources": {"licence": 1.5}}, 2),
        ({"memory": 400}, 2),
    ],
)
def test_resources_limit_how_many_trials_run_at_once(fit, resources, at_once):
    waypost.init(num_cpus=2, resources={"licence": 3, "memory": 1000})
    results = fit(tune.with_resources(waits_for_peers(at_once), resources), num_samples=at_once + 1)
    assert peak_overlap(results) == at_once


@pytest.mark.parametrize("reuse", [False, True])
def test_fractions_of_fake_gpus_share_a_device(fit, reuse):
    waypost.init(num_cpus=1, num_gpus=2)
    trainable = tune.with_resources(waits_for_peers(4), {"gpu": 0.5})
    results = fit(trainable, num_samples=6, reuse_actors=reuse)
    assert [result.metrics["gpus"] for result in results[:4]] == ["0", "0", "1", "1"]
    assert peak_overlap(results, lambda result: result.metrics["gpus"]) == 2


def test_trials_see_only_their_part_of_the_visible_gpus(fit, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7,2")
    trainable = tune.with_resources(waits_for_peers(3), lambda config: {"cpu": 0.1, **config})
    results = fit(trainable, {"gpu": tune.grid_search([2, 1, 0])})
    assert [result.metrics["gpus"] for result in results] == ["5,7", "2", ""]


@pytest.mark.slow
@pytest.mark.parametrize("allocated", [1, 2])
def test_a_slurm_allocation_limits_the_slots(fit, monkeypatch, allocated):
    waypost.shutdown()
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(allocated))
    assert peak_overlap(fit(waits_for_peers(1), num_samples=3)) <= allocated


@pytest.mark.slow
def test_a_hundred_fresh_trials_cost_one_import(fit, tmp_path, monkeypatch):
    (tmp_path / "counts_imports.py").write_text(
        "with open(__file__ + '.imports', 'a') as log: log.write('x')\n"
        "def train(config): return {'loss': config['x'] ** 2}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    results = fit(__import__("counts_imports").train, {"x": tune.uniform(-1, 1)}, num_samples=100)
    assert len({result.metrics["pid"] for result in results}) == results.num_terminated == 100
    assert (tmp_path / "counts_imports.py.imports").read_text() == "xx"  # Here and in the template.


@pytest.mark.slow
def test_a_relative_file_is_found_without_chdir_and_explained_with_it(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("1,2")

    def train(config):
        return {"text": Path("data.csv").read_text()}

    assert fit(train, chdir=False)[0].metrics["text"] == "1,2"
    result = fit(train)[0]
    assert f"working directory is {result.path}" in str(result.error)
    assert "RunConfig(chdir=False)" in str(result.error)


@pytest.mark.parametrize("reuse", [False, True])
def test_output_goes_to_the_trials_own_logs_and_to_the_console(fit, capsys, reuse):
    def train(config):
        print("out", config["n"], end="")
        subprocess.run(f"echo err {config['n']} >&2", shell=True, check=True)

    results = fit(train, {"n": tune.grid_search(range(4))}, reuse_actors=reuse)
    console = capsys.readouterr().out
    for n, result in enumerate(results):
        assert Path(result.path, "stdout").read_text() == f"out {n}"
        assert Path(result.path, "stderr").read_text() == f"err {n}\n"
        assert f"(train_{result.metrics['trial_id']}) out {n}\n" in console


def test_log_to_file_names_the_logs_and_exit_handlers_run(fit):
    result = fit(lambda config: atexit.register(print, "bye") and None, log_to_file="all.log")[0]
    assert Path(result.path, "all.log").read_text() == "bye\n"


def test_a_plain_search_leaves_out_the_modules_that_are_slow_to_import(tmp_path):
    source = """if True:
        import sys

        slow = {"hashlib", "multiprocessing", "pathlib", "shutil", "subprocess"} - set(sys.modules)
        from waypost import tune

        def loaded(config):
            return {"loaded": " ".join(slow & set(sys.modules))}

        run_config = tune.RunConfig(storage_path=sys.argv[1], verbose=0)
        result = tune.Tuner(loaded, run_config=run_config).fit()[0]
        print([result.metrics["loaded"], loaded({})["loaded"]])
    """
    output = subprocess.check_output([sys.executable, "-c", source, tmp_path], text=True)
    assert output == "['', '']\n"


@pytest.mark.slow
def test_import_loads_no_framework_and_a_search_opens_no_port(script):
    source = "import sys; print({'numpy', 'torch', 'pandas', 'rich'} & set(sys.modules))"
    assert output_of(script(source)()) == "set()\n"

    # The driver is a new process, since other tests leave sockets open in this one.
    start = script("""
        import os, psutil

        def train(config):
            driver = psutil.Process(config["driver"])
            processes = [driver, *driver.children(True)]
            return {"ports": sum(len(each.net_connections()) for each in processes)}

        analysis = tune.run(train, config={"driver": os.getpid()}, storage_path=".", verbose=0)
        print(analysis.trials[0].last_result["ports"])
    """)
    assert output_of(start()) == "0\n"


def test_what_a_trial_left_in_buffers_and_threads_is_written(fit):
    def train(config):
        sys.kept = open("kept", "w")  # noqa: SIM115
        sys.kept.write("buffered")
        threading.Timer(0.1, Path("late").touch).start()

    path = Path(fit(train)[0].path)
    assert ((path / "kept").read_text(), (path / "late").exists()) == ("buffered", True)


def test_trials_do_not_share_their_place_in_a_file_opened_on_import(fit, tmp_path, monkeypatch):
    (tmp_path / "opens_early.py").write_text(
        "file = open(__file__)\ndef train(config): return {'start': file.read()[:4]}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("opens_early")
    module.file.close()
    assert [r.metrics["start"] for r in fit(module.train, num_samples=3)] == ["file"] * 3
