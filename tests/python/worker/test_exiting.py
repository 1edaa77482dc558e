import gzip
import os
from pathlib import Path

import pytest

from support.helpers import output_of, wait_for

pytestmark = pytest.mark.slow

SEARCH = """
    import sys, library
    library.log.flush()
    reuse = "reuse" in sys.argv
    options = tune.TuneConfig(num_samples=3, max_concurrent_trials=1, reuse_actors=reuse)
    config = tune.RunConfig("run", ".", verbose=0)
    errors = tune.Tuner(library.train, tune_config=options, run_config=config).fit().errors
    assert not errors, errors
"""


def test_handlers_of_imports_run_in_each_trial_and_spare_what_is_shared(script, tmp_path):
    (tmp_path / "library.py").write_text("""
import atexit, multiprocessing.util, os, shutil, tempfile, time, weakref
here = os.path.dirname(__file__)
log = open(here + "/log", "a")
log.write("import\\n")
managed = tempfile.TemporaryDirectory(prefix="scratch", dir=here)
first, second = (tempfile.mkdtemp(prefix="scratch", dir=here) for _ in range(2))
own = []
def note(text):
    if own:
        log.write(text + "\\n")
def clean_up():
    shutil.rmtree(second)
    note("atexit")
def slowly():
    time.sleep(0.1)
    open("child", "w").close()
atexit.register(shutil.rmtree, first)
atexit.register(clean_up)
weakref.finalize(note, note, "finalize")
def train(config):
    assert all(map(os.path.isdir, (managed.name, first, second)))
    multiprocessing.Process(target=slowly).start()
    own.append(tempfile.TemporaryDirectory(prefix="scratch", dir=here))
    own.append(weakref.finalize(train, note, "trial's finalize"))
    note("trial")
""")
    assert output_of(script(SEARCH)()) == ""
    each = ["trial", "trial's finalize", "finalize", "atexit"]
    assert (tmp_path / "log").read_text().splitlines() == ["import"] * 2 + each * 3
    assert len(list(tmp_path.glob("run/trials/*/child"))) == 3
    wait_for(lambda: not list(tmp_path.glob("scratch*")), seconds=10)


def test_a_reused_worker_flushes_the_files_of_imports(script, tmp_path):
    (tmp_path / "library.py").write_text(
        "log = open('log', 'a')\ndef train(config): log.write('x')\n"
    )
    assert output_of(script(SEARCH)("reuse")) == ""
    assert (tmp_path / "log").read_text() == "xxx"


def test_compressed_files_are_closed_and_shared_memory_is_removed(fit):
    def train(config):
        import sys
        from multiprocessing import shared_memory

        sys.kept = gzip.open("rows.gz", "wt"), shared_memory.SharedMemory(create=True, size=8)  # noqa: SIM115
        sys.kept[0].write("rows")
        return {"memory": sys.kept[1].name}

    result = fit(train)[0]
    assert gzip.decompress(Path(result.path, "rows.gz").read_bytes()) == b"rows"
    assert not os.path.exists(f"/dev/shm/{result.metrics['memory']}")
