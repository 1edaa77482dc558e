"""A failing test must end what it started, or the later ones wait behind it."""

import time

import psutil
import pytest

from support.background import in_background
from support.helpers import output_of, wait_for


def test_a_failure_halts_the_search_in_the_background(fit, tmp_path):
    def train(config):
        (tmp_path / "began").touch()
        time.sleep(1000)

    earlier = set(psutil.Process().children())
    with pytest.raises(ZeroDivisionError), in_background(fit, train) as running:
        wait_for((tmp_path / "began").exists)
        raise ZeroDivisionError
    assert running.done()
    wait_for(lambda: set(psutil.Process().children()) <= earlier)


@pytest.mark.slow
def test_a_failure_kills_the_processes_that_the_test_started(script, tmp_path, pytestconfig):
    (tmp_path / "test_inner.py").write_text(
        "import subprocess\n"
        "def test_fails():\n"
        "    global child\n"
        "    child = subprocess.Popen(['sleep', '30'])\n"
        "    assert False\n"
        "def test_later():\n"
        "    assert child.wait() == -9\n"
    )
    start = script(f"""
        import pytest, sys
        sys.exit(pytest.main(["-c", {str(pytestconfig.inipath)!r}, "test_inner.py"]))
    """)
    assert "1 failed, 1 passed" in output_of(start(), 1)
