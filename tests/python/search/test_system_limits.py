"""The limits of ulimit. Each test follows the advice that it is given."""

import os

import pytest

from support.helpers import output_of

pytestmark = pytest.mark.slow

MANY_SLOTS = """
    import pathlib, resource, sys, time, waypost

    soft, hard, at_once = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    here = pathlib.Path.cwd()

    def train(config):
        (here / f"{tune.get_context().get_trial_id()}.started").touch()
        while len(list(here.glob("*.started"))) < at_once:
            time.sleep(0.05)
        return {"limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0]}

    waypost.init(num_cpus=24)
    results = tune.Tuner(
        train,
        tune_config=tune.TuneConfig(num_samples=24, max_concurrent_trials=at_once),
        run_config=tune.RunConfig("run", ".", resume=True, verbose=0),
    ).fit()
    limits = {result.metrics["limit"] for result in results}
    print(results.num_terminated, limits, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


def test_slots_may_exceed_the_soft_limit_on_files_which_trials_and_the_script_keep(script):
    assert output_of(script(MANY_SLOTS)(64, 512, 24)) == "24 {64} 64\n"


def test_the_hard_limit_on_files_is_named_and_fewer_trials_at_once_fit(script):
    start = script(MANY_SLOTS)
    output = output_of(start(64, 64, 24), 1)
    assert "64 files open (ulimit -n)" in output
    assert "lower max_concurrent_trials" in output
    assert output_of(start(64, 64, 2)).endswith("24 {64} 64\n")


LOW_MEMORY = """
    import psutil, resource, sys

    def limit(where, more):
        if sys.argv[1] == where:
            most = psutil.Process().memory_info().vms + more
            resource.setrlimit(resource.RLIMIT_AS, (most, resource.RLIM_INFINITY))

    class Limit(tune.Callback):
        def setup(self, *arguments, **info):
            limit("driver", 1 << 20)

    def train(config):
        limit("trial", 20 << 20)
        bytes(400 << 20)

    run = tune.RunConfig(sys.argv[1], ".", verbose=0, callbacks=[Limit()])
    print("errors:", tune.Tuner(train, run_config=run).fit().num_errors)
"""


def test_a_limit_on_memory_is_named_in_a_trial_and_in_the_driver(script):
    start = script(LOW_MEMORY)
    output = output_of(start("trial"))
    assert "MemoryError" in output
    assert "of address space (ulimit -v). Raise the limit" in output
    assert "(ulimit -v). Raise the limit" in output_of(start("driver"), 1)
    assert output_of(start("unlimited")) == "errors: 0\n"


def test_a_driver_that_cannot_map_a_snapshot_has_the_trial_write_it(script):
    source = """
        import numpy as np, psutil, resource, waypost

        class Limit(tune.Callback):
            def on_trial_result(self, **info):
                most = psutil.Process().memory_info().vms + (48 << 20)
                resource.setrlimit(resource.RLIMIT_AS, (most, resource.RLIM_INFINITY))

        def train(config):
            tune.report({"x": 0})
            weights = np.zeros(64 << 20, np.uint8)
            tune.report({"x": 1}, checkpoint=waypost.Checkpoint.from_dict({"w": weights}))

        run = tune.RunConfig("run", ".", verbose=0, callbacks=[Limit()])
        (result,) = tune.Tuner(train, run_config=run).fit()
        print(result.error, result.checkpoint is not None)
    """
    assert output_of(script(source)()) == "None True\n"


@pytest.mark.skipif(os.getuid() != 0, reason="It runs as a user who has no other processes.")
def test_a_limit_on_processes_is_named_wherever_it_strikes(script, tmp_path):
    source = """
        import ctypes, os, resource, sys

        # The spare user keeps root's right to read and write any file.
        libc = ctypes.CDLL(None)
        libc.prctl(8, 1)  # PR_SET_KEEPCAPS
        os.setuid(50_000 + os.getpid() % 10_000)
        libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(2, 2, 2))
        libc.prctl(47, 2, 1, 0, 0)  # PR_CAP_AMBIENT_RAISE of CAP_DAC_OVERRIDE
        for most in range(1, 30):
            resource.setrlimit(resource.RLIMIT_NPROC, (most, 30))
            try:
                run = tune.RunConfig(str(most), ".", verbose=0)
                error = tune.Tuner(lambda config: {"x": 1}, run_config=run).fit()[0].error
            except tune.TuneError as raised:
                error = raised
            if error is None:
                sys.exit(most == 1)
            assert f"{most} processes and threads for the user (ulimit -u)" in str(error), error
        sys.exit("No limit was high enough.")
    """
    output_of(script(source)())


@pytest.mark.usefixtures("pickled_by_value")
def test_an_error_that_no_limit_caused_draws_no_advice(fit):
    def train(config):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    assert "limit" not in str(fit(train)[0].error).rpartition("BlockingIOError")[2]
