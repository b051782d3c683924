import os
import signal

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
plt.switch_backend("agg")


def pytest_xdist_setupnodes():
    """The workers fill the cores. kernels/test_processes.py compares numbers of threads."""
    os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield
    after = [*map(signal.signal, numbers, before, strict=True)]
    assert after == [signal.default_int_handler] * 2


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")
