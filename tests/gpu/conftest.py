import pytest
from machine import gpu_count

import waypost


@pytest.fixture(scope="session", autouse=True)
def has_a_gpu():
    if not gpu_count():
        pytest.exit("These tests need a GPU, and torch finds none.", returncode=1)


@pytest.fixture(autouse=True)
def one_gpu():
    waypost.init(num_cpus=4, num_gpus=1)
    yield
    waypost.shutdown()
