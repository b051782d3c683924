from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from fastpem import fit_mixture
from fastpem.blas import serial_blas


def blas_threads():
    return [each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()]


def test_the_users_threads_come_back_after_overlapping_fits_and_errors(rng):
    events = rng.normal(size=(500, 3))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with serial_blas():
            assert not before or min(blas_threads()) == 1
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda seed: fit_mixture(events, 3, rng=seed), range(9)))
        with pytest.raises(KeyError), serial_blas():
            raise KeyError
        assert blas_threads() == before
