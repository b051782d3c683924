import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastpem.kernels.compiler.lanes import LANES
from fastpem.kernels.templates import (
    Departures,
    Labelled,
    Views,
    log_bayes_factors,
    view_histograms,
)
from fastpem.systematics.basis.templates import Profile

N_ROWS, N_COLUMNS = 12, 32


@pytest.fixture
def views(rng):
    axes = rng.uniform(-3, 3, (3, 2, 2)).astype(np.float32)
    return Views(np.array([[0, 1], [2, 0], [1, 1]]), axes, N_ROWS, N_COLUMNS)


def naive_histograms(views, scores, weights=None):
    """The outer bins have no end."""
    edges = [np.r_[-np.inf, np.arange(1, n) - n / 2, np.inf] for n in (N_ROWS, N_COLUMNS)]
    places = (axes @ scores[pair] for pair, axes in zip(views.variables, views.axes, strict=True))
    return np.array([np.histogram2d(*own, edges, weights=weights)[0] for own in places])


@pytest.mark.parametrize("n_events", [1, 512, 1300])
def test_histograms(views, n_events, rng):
    scores, weights = rng.normal(0, 2, (3, n_events)).astype(np.float32), rng.normal(size=n_events)
    found = view_histograms(views, Labelled.of(scores, weights[None]))
    assert_allclose(found, naive_histograms(views, scores, weights), atol=1e-12)


@pytest.mark.parametrize("n_signs", [1, 2])
def test_bayes_factors(views, n_signs, rng):
    rows = Profile.spaced("peak", 0.8, 1.5).factors(N_ROWS, 1)
    columns = Profile.spaced("wiggle", 0.3, 1).factors(N_COLUMNS, LANES)
    shape = (3, rows.tables.shape[1], n_signs, columns.tables.shape[1])
    departures = Departures(rng.normal(0, 0.3, shape), rng.normal(size=shape), 0.1)
    data = [rng.normal(size=(3, n)).astype(np.float32) for n in (700, 0, 30)]
    joined = Labelled.join([Labelled.of(scores, np.empty((1, 0))) for scores in data])
    found = log_bayes_factors(views, joined, rows, columns, departures)
    for scores, (one, many) in zip(data, found.swapaxes(1, 2), strict=True):
        sums = rows.tables.T @ naive_histograms(views, scores) @ columns.tables
        ratios = np.exp(departures.slopes * sums[:, :, None] - departures.offsets).mean(axis=2)
        assert_allclose(one, np.log(ratios.mean(axis=(1, 2))), rtol=1e-9)
        assert_allclose(many, np.log(0.9 + 0.1 * ratios).sum(axis=(1, 2)), rtol=1e-9)
