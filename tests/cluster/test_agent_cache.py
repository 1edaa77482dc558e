"""What an agent removes of the caches that others have left on its node."""

import os
from pathlib import Path

import pytest

from waypost._cluster.agent import _own_cache


@pytest.mark.parametrize(
    ("files", "is_kept"),
    [
        pytest.param(["lock", "cache/weights"], False, id="killed"),
        pytest.param(["cache/weights"], False, id="killed while removing its cache"),
        pytest.param(["new-lock", "cache/weights"], True, id="running where locks fail"),
        pytest.param([], True, id="starting"),
    ],
)
def test_only_the_cache_of_a_dead_agent_is_removed(files, is_kept, tmp_path, monkeypatch):
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path))
    with _own_cache() as running:
        os.mkdir(running)
        (other := Path(running).parents[1] / "other").mkdir()
        for name in files:
            (other / name).parent.mkdir(exist_ok=True)
            (other / name).touch()
        with _own_cache():
            assert os.path.isdir(running)
            assert other.exists() == is_kept
