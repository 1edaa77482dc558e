import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from waypost import _core

ROOT = Path(__file__).parents[3]


def run(script, directory):
    done = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow(seconds=14)
@pytest.mark.parametrize("name", ["digits.py", "digits_torch.py", "digits_elastic.py"])
@pytest.mark.timeout(400)
def test_an_example_finds_a_good_model_and_reloads_it(name, tmp_path):
    output = run(ROOT / "examples" / name, tmp_path)
    reported = float(re.search(r"^  accuracy=(\S+)", output, re.MULTILINE)[1])
    assert float(output.split()[-1]) == pytest.approx(reported, abs=1e-4)
    assert reported > 0.95


def test_the_stub_names_what_the_engine_has():
    def declared(body):
        names = {getattr(node, "name", None) or node.target.id for node in body if is_named(node)}
        names |= {node.targets[0].id for node in body if isinstance(node, ast.Assign)}
        return {name for name in names if not name.startswith("_")}

    def is_named(node):
        return isinstance(node, ast.FunctionDef | ast.ClassDef | ast.AnnAssign)

    def public(owner):
        return {name for name in vars(owner) if not name.startswith("_")}

    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    assert declared(stub.body) == public(_core)
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == public(getattr(_core, node.name))


def test_a_worker_imports_none_of_the_driver_and_every_public_name_is_found():
    program = """
import sys, waypost._worker.main
print([name for name in sys.modules if name.endswith((".tuner", ".schedulers", ".manager"))])
from waypost import *
from waypost.tune import *
print(waypost.tune.schedulers.PB2.__name__, "Tuner" in dir(tune), Experiment.__name__)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "[]\nPB2 True Experiment\n"
