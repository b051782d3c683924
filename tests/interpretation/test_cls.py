"""The binned likelihood and CLs, against direct fits, exact sums and pyhf."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from benchmarks.studies import limits
from fastpem.interpretation.limits.cls import limits as limits_of
from fastpem.interpretation.limits.counts import FREE, CountModel, Counts

MANY = 1e8


def one_bin(count, background, width=0.0):
    model = CountModel(np.array([background / MANY]), np.array([1 / MANY]), np.array([[width]]))
    return model, Counts(np.array([[count], [MANY], [MANY]]), np.zeros(1))


def counting_limit(count, background, confidence):
    def excess(signal):
        logs = stats.poisson.logcdf(count, [signal + background, background])
        return logs[0] - logs[1] - np.log(1 - confidence)

    return optimize.brentq(excess, 0, count + 40 + 5 * np.sqrt(count))


@pytest.mark.parametrize("confidence", [0.68, 0.9, 0.95, 0.999])
@pytest.mark.parametrize(
    ("count", "background"),
    [(0, 0.01), (0, 3), (3, 3), (1, 8), (12, 3), (0, 19), (15, 18), (9000, 9000), (9900, 9000)],
)
def test_a_count_has_the_exact_limit(count, background, confidence):
    found = limits_of(*one_bin(count, background), confidence).observed
    assert found == pytest.approx(counting_limit(count, background, confidence), rel=0.03)


@pytest.mark.parametrize("background", [0.01, 3, 18, 1e6])
def test_the_band_of_a_count_is_that_of_its_quantiles(background):
    counts = stats.poisson.ppf(stats.norm.cdf(np.arange(-2, 3)), background)
    expected = [counting_limit(count, background, 0.95) for count in counts]
    assert_allclose(limits_of(*one_bin(background, background), 0.95).band, expected, rtol=0.02)


@pytest.mark.parametrize("count", [0, 1, 30])
@pytest.mark.parametrize("simulated", [(1e-4, 1e-4), (1e-4, 4), (3, 1e-4), (2.5, 40)])
@pytest.mark.parametrize("weights", [(10, 0.1), (0.05, 3)])
def test_a_bins_cost_is_the_profile_of_three_poisson_counts(count, simulated, weights):
    counts = np.array([count, *simulated], dtype=float)

    def deviance(point):
        means = np.exp(point[:2])
        means = np.array([means @ (weights * np.exp([0.3 * point[2], 0])), *means])
        terms = means - counts + counts * np.log(counts.clip(min=1e-9) / means)
        return terms.sum() + point[2] ** 2 / 2

    model = CountModel(*np.array(weights)[:, None], np.array([[0.3]]))
    (found,) = model.fit(Counts(counts[:, None], np.zeros(1)), np.ones(1)).costs
    assert found == pytest.approx(optimize.minimize(deviance, np.zeros(3), tol=1e-9).fun, abs=1e-3)


@given(
    st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 3000), st.integers(0, 500)),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([0.0, 0.2, FREE]),
)
def test_limits_are_finite_and_rise_with_the_confidence(bins, width):
    counts = np.transpose(bins) + np.array([[0], [1e-4], [1e-4]])
    counts[1:, 0] += 20
    weights = np.outer([100 / counts[1].sum(), 1 / counts[2].sum()], np.ones(len(bins)))
    problem = CountModel(*weights, np.full((1, len(bins)), width)), Counts(counts, np.zeros(1))
    low, high = (limits_of(*problem, confidence).observed for confidence in (0.8, 0.95))
    assert 0 < low < high < np.inf


@pytest.mark.parametrize(
    "name", ["3", "15", "200", "1000", pytest.param("10000", marks=pytest.mark.slow)]
)
def test_binned_problems_agree_with_exact_cls_or_pyhf(name):
    assert_allclose(limits.ratios(name, 100), 1, atol=0.05)
