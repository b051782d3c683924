"""Small seeded versions of the studies in benchmarks/. The bounds allow for their size."""

import os

import numpy as np
import pytest

import fastpem
from benchmarks.studies import intervals, nplm, real_tables, variations, weights
from benchmarks.studies.backgrounds import BACKGROUNDS
from benchmarks.studies.common import p_value

needs_data = pytest.mark.skipif("FASTPEM_DATA" not in os.environ, reason="FASTPEM_DATA is not set")


def test_the_studies_count_the_p_value_of_search():
    samples, options = BACKGROUNDS["steep-weights"](np.random.default_rng(0))
    assert p_value(samples, options, 0) == fastpem.search(*samples, **options, rng=0).p_value


def test_variations():
    trusted, declared = np.transpose(
        [variations.experiment("energy-scale", 0.5, 0, s) for s in range(10)]
    )
    assert np.sum(trusted <= 0.05) >= 8
    assert np.sum(declared <= 0.05) <= 2


@pytest.mark.slow
def test_negative_weights_keep_their_power():
    weighted, plain = np.transpose([weights.experiment("negative", seed) for seed in range(8)])
    assert np.sum(weighted <= 0.05) >= max(np.sum(plain <= 0.05) - 3, 2)


@pytest.mark.slow
def test_a_signal_of_the_nplm_benchmark():
    assert np.median([nplm.experiment("bulk", seed)[0] for seed in range(3)]) > 3


def test_coverage():
    _, low, high, limits, *_ = np.transpose([intervals.searched("tail", 1, s) for s in range(16)])
    assert 7 <= np.sum((low <= 60) & (high >= 60)) <= 15
    assert np.sum(limits >= 60) >= 13


@needs_data
@pytest.mark.parametrize("name", real_tables.CASES)
def test_real_tables(name):
    assert max(real_tables.experiment(name, 0)[1:]) <= 0.02
