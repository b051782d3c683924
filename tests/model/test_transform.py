import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastpem.events.samples import effective_weights
from fastpem.model.transform import NormalScores

NONE = np.empty(0)
SHAPES = {
    "edge": lambda rng, n: rng.exponential(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "gap": lambda rng, n: rng.random(n) + 50 * (rng.random(n) < 0.3),
    "peak": lambda rng, n: np.where(rng.random(n) < 0.05, rng.normal(0.4, 1e-3, n), rng.random(n)),
    "sentinel": lambda rng, n: np.where(rng.random(n) < 0.6, -999, rng.gamma(2, size=n)),
    "counts": lambda rng, n: rng.poisson(1.5, n).astype(float),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "constant": lambda rng, n: np.full(n, 3.0),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_new_events_come_out_normal(rng, shape):
    scores = NormalScores.learn(SHAPES[shape](rng, 100_000), NONE)
    assert stats.kstest(scores.forward(SHAPES[shape](rng, 10_000), rng), "norm").pvalue > 1e-3


@pytest.mark.parametrize("negative", [0.0, 0.2])
def test_weights_shape_the_scores(rng, negative):
    values = rng.random(200_000)
    weights = values * np.where(rng.random(len(values)) < negative, -1, 1)
    scores = NormalScores.learn(values, effective_weights(weights))
    assert stats.kstest(scores.forward(np.sqrt(rng.random(5000)), rng), "norm").pvalue > 1e-3


@given(
    st.lists(st.tuples(st.integers(-50, 50), st.integers(-1, 9)), min_size=2, max_size=200),
    st.sampled_from([1e-9, 1.0, 1e9]),
)
def test_any_sample_gives_an_increasing_invertible_map(pairs, unit):
    values, weights = np.array([*pairs, *[(3, 9)] * len(pairs)], dtype=float).T
    scores = NormalScores.learn(unit * values, effective_weights(weights))
    probes = unit * np.arange(-80, 80, 0.5)
    forward = scores.forward(probes)
    assert (np.diff(forward) > 0).all()
    assert np.isfinite(scores.log_slope(probes)).all()
    assert_allclose(scores.inverse(forward), probes, atol=1e-6 * unit)


def test_slope_is_the_derivative(rng):
    scores = NormalScores.learn(rng.gamma(2, size=5000), NONE)
    probes = rng.uniform(-5, 40, 300)
    numerical = (scores.forward(probes + 1e-7) - scores.forward(probes - 1e-7)) / 2e-7
    assert_allclose(np.exp(scores.log_slope(probes)), numerical, rtol=1e-4)


def test_ties_score_alike_unless_they_are_spread(rng):
    counts = SHAPES["counts"](rng, 5000)
    scores = NormalScores.learn(counts, NONE)
    assert len(np.unique(scores.forward(counts))) == len(np.unique(counts))
    assert_array_equal(scores.inverse(scores.forward(counts, rng)).round(9), counts)
