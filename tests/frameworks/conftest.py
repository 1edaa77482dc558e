import os

import pytest

import waypost


@pytest.fixture
def two_cpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    waypost.init(num_cpus=2)
    yield
    waypost.shutdown()


@pytest.fixture(scope="session", autouse=True)
def jax_compiles_once(tmp_path_factory):
    """Gives all trials of the run one cache, since each would compile the same programs again."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(shared / "jax"))
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # JAX locks the cache against other processes only if it has a size limit.
        patch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", str(1 << 30))
        yield
