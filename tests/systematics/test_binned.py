"""Sums over many events, which go through the histograms of planes, against plain ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastpem.kernels.templates import Views, view_histograms
from fastpem.systematics.basis.binned import N_CELLS, binned

PAIRS = np.array([[0, 1], [0, 2], [1, 2]])


@pytest.mark.parametrize("n_events", [1000, 120_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_sums_are_those_of_the_events(rng, n_events, is_weighted):
    cells = rng.binomial(N_CELLS - 1, [[0.3], [0.5], [0.6]], (3, n_events)).astype(np.uint8)
    weights = rng.normal(1, 1, n_events) if is_weighted else np.ones(n_events)
    scores, tables = rng.normal(size=(3, N_CELLS)), rng.normal(size=(3, 2, N_CELLS))
    events = binned(cells, weights[: n_events * is_weighted], scores, PAIRS)
    assert_allclose(events.lines, [np.bincount(row, weights, N_CELLS) for row in cells], atol=1e-8)
    products = [tables[i][:, cells[i]] * weights @ tables[j][:, cells[j]].T for i, j in PAIRS]
    assert_allclose(events.products(tables), products, atol=1e-2)

    chosen, edges = PAIRS[[2, 0]], np.r_[-np.inf, -3:4, np.inf]
    views = Views(events.rows_of(chosen), np.array([np.eye(2)] * 2, np.float32), 8, 8)
    values = np.take_along_axis(scores, cells, axis=1)
    expected = [np.histogram2d(*values[pair], edges, weights=weights)[0] for pair in chosen]
    assert_allclose(view_histograms(views, events.in_planes), expected, atol=1e-8)
