"""The order of a pool, and the choice of a toy's data."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from fastpem.kernels.relabelling import chosen, flagged_rows
from fastpem.permutation.neighbours import pooling_order


@pytest.mark.parametrize("p", [1, 3, 20])
def test_a_large_pool_keeps_neighbours_together_and_hides_the_labels(rng, p):
    values = rng.normal(size=(70_000, p)).round(1)
    order = pooling_order(values, rng)
    assert_array_equal(np.sort(order), np.arange(len(values)))
    assert np.abs(np.diff(values[order, 0])).mean() < 0.7 * np.abs(np.diff(values[:, 0])).mean()
    is_data = order >= 35_000
    assert np.mean(is_data[1:] == is_data[:-1]) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("count", "n_choices"), [(1, 6), (3, 20), (4, 15)])
def test_every_choice_is_equally_likely(rng, count, n_choices):
    seen = Counter(tuple(np.flatnonzero(chosen(count, 6, rng))) for _ in range(6000))
    assert [len(choice) for choice in seen] == [count] * n_choices
    assert stats.chisquare([*seen.values()]).pvalue > 1e-3


@pytest.mark.parametrize("size", [1, 64, 1000])
@pytest.mark.parametrize("chance", [0, 0.1, 1])
def test_flagged_rows(rng, size, chance):
    flags = rng.random(size) < chance
    assert_array_equal(flagged_rows(flags), np.flatnonzero(flags))
