import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastpem.kernels.compiler import elementary, lanes
from fastpem.kernels.draws import draw_events
from fastpem.kernels.layout import Events
from fastpem.kernels.lookup import count_up_to
from fastpem.kernels.magnitudes import largest_squares

numbers = st.lists(st.floats(-1e60, 1e60) | st.sampled_from([0.0, -0.0, 1.0]), max_size=40)


@given(edges=numbers, values=numbers)
def test_lookup_matches_numpy(edges, values):
    edges, values = np.sort(np.array(edges, float)), np.array(values + edges, float).repeat(9)
    assert_array_equal(count_up_to(edges, values), np.searchsorted(edges, values, side="right"))


@pytest.mark.parametrize("n_events", [1, 17, 129, 70_001])
def test_magnitudes_see_every_event(rng, n_events):
    events = Events(rng.normal(size=(n_events, 4)), np.array([3, 0]), np.ones(2), np.full(2, 0.5))
    assert_allclose(largest_squares(events), (events.standardised(slice(None)) ** 2).max(axis=0))
    for row, flaw in ((0, np.nan), (n_events // 2, np.inf), (-1, np.nan)):
        values = events.values.copy()
        values[row, 0] = flaw
        assert np.isnan(largest_squares(events._replace(values=values))).tolist() == [False, True]


@numba.njit
def sines_and_cosines(turns):
    result = np.empty((2, len(turns)))
    for at in range(0, len(turns), lanes.LANES):
        sine, cosine = elementary.sine_and_cosine(lanes.load(turns, (at,)))
        lanes.store(result, (0, at), sine)
        lanes.store(result, (1, at), cosine)
    return result


def test_sine_and_cosine_match_numpy():
    turns = np.linspace(-0.5, 0.5, 4096)
    expected = np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)
    assert_allclose(sines_and_cosines(turns), expected, rtol=0, atol=5e-15)


@pytest.mark.parametrize(("n_matrices", "n_rows"), [(3, 5), (3, 1), (1, 5)])
def test_draws_match_numpy(rng, n_matrices, n_rows):
    n, proportions, means = 10_000, np.array([0.2, 0.5, 0.3]), rng.normal(size=(3, 5))
    roots = np.triu(rng.normal(size=(n_matrices, n_rows, 5)))
    found = draw_events(proportions, means, roots, n, np.random.default_rng(0))

    twin = np.random.default_rng(0)
    components = np.searchsorted(proportions.cumsum(), twin.random(n), side="right")
    u, v = twin.random((n * 5 // 16, 2, 8)).swapaxes(0, 1)
    radii, angles = np.sqrt(-2 * np.log(1 - u)), 2 * np.pi * (v - 0.5)
    normal = np.hstack([radii * np.sin(angles), radii * np.cos(angles)]).reshape(n, 5)
    matrices = (roots * np.eye(5) if n_rows == 1 else roots)[components % n_matrices]
    assert_allclose(found, means[components] + np.einsum("ni,nij->nj", normal, matrices), atol=1e-9)


def test_a_kernel_refuses_arrays_of_another_type_or_rank():
    count_up_to(np.ones(1), np.ones(1))
    for edges in (np.ones(1, dtype=int), np.ones((1, 1))):
        with pytest.raises(TypeError):
            count_up_to(edges, np.ones(1))
