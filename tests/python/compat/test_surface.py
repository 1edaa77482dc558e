import importlib
import inspect
import os
import re
import subprocess
from pathlib import Path

import pytest

from surface import HERE, ROOT, compare, cpp_api, lists, python_api, reference
from waypost import tune

UPDATE = "Run: python tests/python/update_surface.py"


@pytest.mark.parametrize("name", lists.NAMES)
def test_the_surface_is_as_listed(name, tmp_path):
    broken, new = compare.differences(lists.listed(name), lists.found(name, tmp_path))
    if broken:
        pytest.fail("\n".join(["This breaks code that was written for a release:", *broken]))
    if new:
        pytest.fail(
            "\n".join(["Public but not listed:", *new, f"Make it private, or list it. {UPDATE}"])
        )


def test_a_public_module_exports_all_that_it_defines_without_an_underscore():
    assert python_api.stray_names() == []


def test_importing_gives_the_names_and_arguments_that_were_read_from_the_source():
    for module, names in python_api.modules().items():
        if re.search(r"\.integration\.|\.(huggingface|keras|lightning)\b", module.path):
            continue  # They need their frameworks, with which tests/frameworks uses them.
        imported = importlib.import_module(module.path)
        for name in names:
            value = getattr(imported, name.path.rpartition(".")[2])
            if name.signature:
                arguments = re.findall(r"(?:^\(|, )\**([a-z]\w*)", name.signature)
                assert list(inspect.signature(value).parameters) == arguments, name.path


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), UPDATE


def test_the_cpp_client_uses_every_declaration():
    used = set(re.findall(r"\w+", (HERE / "client.cpp").read_text()))
    declared = {each.name.lstrip("~") for each in cpp_api.declarations()}
    assert declared - used == {"operator="}


@pytest.mark.slow
def test_the_cpp_client_builds_and_runs(fit, tmp_path):
    if "WAYPOST_BUILD" not in os.environ:
        pytest.skip("It needs the C++ library. Run: make test")
    library, client = Path(os.environ["WAYPOST_BUILD"], "src/api"), tmp_path / "client"
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{ROOT}/include", "-o", client]
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lwaypost"]
    subprocess.run([*compiler, HERE / "client.cpp", *linking], check=True)
    config = {"on": True, "rate": 0.5, "net": {"depth": 3}, "store": str(tmp_path / "store")}
    (result,) = fit(tune.command([client]), config)
    assert result.error is None
    first, second = result.metrics_dataframe.to_dict("records")
    assert (first["latest"], first["best"], second["product"]) == (3, 1, 1.5)
    assert Path(result.checkpoint.path, "seed").read_text().isdecimal()


BEFORE = ["waypost.f(a, b=1, *, c=2)", "waypost.g is waypost.f", "waypost run", "waypost run -q"]


@pytest.mark.parametrize(
    ("index", "line", "broken", "new"),
    [
        (0, "waypost.h(a, b=1, *, c=2)", "No longer true: waypost.f()", "waypost.h()"),
        (0, "waypost.f(a, b=1)", "No longer true: waypost.f() takes c=", None),
        (0, "waypost.f(a, b=1)", "No longer true: waypost.g() takes c=", None),
        (0, "waypost.f(a, *, b=1, c=2)", "No longer true: waypost.f() has b in position 2", None),
        (0, "waypost.f(a, /, b=1, *, c=2)", "No longer true: waypost.f() takes a=", None),
        (0, "waypost.f(a, b=1, *, c=3)", "No longer true: waypost.f() defaults to c=2", "c=3"),
        (0, "waypost.f(a, b=1, *, c=2, d)", "New demand: waypost.f() requires d", "takes d="),
        (0, "waypost.f(a, b=1, *, c=2, d=3)", None, "waypost.f() takes d="),
        (0, "waypost.f(a=0, b=1, c=2)", None, "waypost.f() has c in position 3"),
        (1, "waypost.g(a, b=1, *, c=2)", None, None),
        (3, "waypost run requires -q", "New demand: waypost run requires -q", None),
    ],
)
def test_a_break_is_told_from_an_addition(index, line, broken, new):
    breaks, additions = compare.differences(BEFORE, [*BEFORE[:index], line, *BEFORE[index + 1 :]])
    assert broken in breaks if broken else not breaks
    assert any(new in each for each in additions) if new else not additions
