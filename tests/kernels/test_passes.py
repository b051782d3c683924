import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from fastpem.em.constraints import Floor
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Stopping, run_em
from fastpem.kernels.compiler import elementary, lanes
from fastpem.kernels.em import passes
from fastpem.kernels.em.matrices import floored
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import form_named, full_matrices
from tests import reference

FORMS = ["full", "diag", "tied"]


def batch_of_one(proportions, means, covariances, form):
    packed = form_named(form).pack(covariances[None], proportions[None])
    return Parameters(proportions[None], means[None], packed)


def one_step(events, start):
    no_floor = Floor(np.zeros(len(events.columns)))
    return run_em(OneSample(events), no_floor, start, Stopping(max_iter=1, tol=0)).parameters


@numba.njit
def exp_and_log(x):
    exps, logs = np.empty_like(x), np.empty_like(x)
    for at in range(0, len(x), lanes.WIDE):
        lanes.store(exps, (at,), elementary.exp(lanes.load_wide(x, (at,)), -300.0))
        lanes.store(logs, (at,), elementary.log(lanes.load_wide(x, (at,))))
    return exps, logs


def test_exp_and_log_match_numpy(rng):
    x = rng.uniform(-1, 1, 4096) * rng.choice([1e-8, 1, 30], 4096)
    assert_allclose(exp_and_log(x)[0], np.exp(x), rtol=5e-15)
    x = np.exp(20 * x)
    assert_allclose(exp_and_log(x)[1], np.log(x), rtol=2e-15)
    assert not exp_and_log(np.repeat([-np.inf, -1e300, -800, -301.0], lanes.WIDE))[0].any()


@given(
    seed=st.integers(0, 2**32),
    n_events=st.sampled_from([31, 64, 257, 1000, 9001]),
    p=st.integers(1, 11),
    n_components=st.integers(1, 6),
    form=st.sampled_from(FORMS),
    weighted=st.booleans(),
    frozen=st.booleans(),
)
def test_pass_matches_reference(seed, n_events, p, n_components, form, weighted, frozen):
    rng = np.random.default_rng(seed)
    proportions, means, covariances = reference.random_mixture(rng, n_components, p, form, 0.3)
    values = reference.draw(rng, n_events, proportions, means, covariances)
    proportions *= 0.4 if frozen else 1.0
    weights = rng.uniform(0.1, 2, n_events) if weighted else None
    background = -1.4 * p + rng.normal(size=n_events) if frozen else None
    events = Events.plain(values, *(np.empty(0) if a is None else a for a in (weights, background)))
    start = batch_of_one(proportions, means, covariances, form)

    statistics = passes.sufficient_statistics(events, start)
    step = one_step(events, start)

    expected = reference.em_step(values, proportions, means, covariances, form, weights, background)
    found = (step.proportions, step.means, full_matrices(step), statistics.log_likelihood)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours[0], theirs, rtol=1e-10, atol=1e-11)
    assert passes.log_likelihood(events, start) == statistics.log_likelihood


@pytest.mark.parametrize("form", FORMS)
def test_a_narrow_distant_component_keeps_its_digits(rng, form):
    proportions, means = np.full(2, 0.5), np.array([[3.0, -3.0], [0.0, 0.0]])
    covariances = np.array([1e-12 * np.eye(2)] * 2)
    values = reference.draw(rng, 500, proportions, means, covariances)
    start = batch_of_one(proportions, means, covariances, form)
    expected = reference.log_density(values, proportions, means, covariances)
    assert_allclose(passes.log_density(Events.plain(values), start), expected, atol=1e-7)
    step = one_step(Events.plain(values), start)
    expected = reference.em_step(values, proportions, means, covariances, form)[2]
    assert_allclose(full_matrices(step)[0], expected, atol=1e-19)


def test_a_fit_does_not_depend_on_its_batch(rng):
    values = rng.normal(size=(40_000, 3))
    fits = [batch_of_one(*reference.random_mixture(rng, 2, 3), "full") for _ in range(4)]
    ranges = np.array([[0, 40_000], [7, 19_000], [5, 5], [39_990, 40_000]])
    together = passes.sufficient_statistics(Events.plain(values), Parameters.join(fits), ranges)
    for index, (first, end) in enumerate(ranges):
        alone = passes.sufficient_statistics(Events.plain(values[first:end]), fits[index])
        for ours, theirs in zip(together, alone, strict=True):
            assert_array_equal(ours[index], theirs[0])


def test_a_covariance_without_a_factor_gives_nan():
    broken = Parameters(np.ones((1, 1)), np.zeros((1, 1, 2)), np.ones((1, 1, 2, 2)) - np.eye(2))
    assert np.isnan(passes.log_likelihood(Events.plain(np.zeros((5, 2))), broken))


def test_floor_clips_eigenvalues_in_its_own_units(rng):
    axes, units = np.linalg.qr(rng.normal(size=(4, 4)))[0], np.array([1, 10, 0.1, 3.0])

    def matrix(eigenvalues):
        return (axes * eigenvalues) @ axes.T * np.outer(units, units)

    given_ones = np.array([[matrix([-1, 0.5, 2, 7]), matrix([1.5, 2, 3, 4])]])
    result = floored(given_ones, units[None] ** 2)
    assert_allclose(result[0, 0], matrix([1, 1, 2, 7]), atol=1e-12)
    assert_array_equal(result[0, 1], given_ones[0, 1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("p", [5, 8, 13])
@pytest.mark.parametrize("in_order", [False, True])
def test_components_that_stand_apart_lose_no_event(rng, form, p, in_order):
    """Those gather their own events. In order, a tile has all of one's or none."""
    mixture = reference.random_mixture(rng, 9, p, form, separation=8)
    values, weights = reference.draw(rng, 3001, *mixture), rng.choice([-0.2, 0, 1, 3], 3001)
    values = values[values[:, 0].argsort()] if in_order else values
    step = one_step(Events.plain(values, weights), batch_of_one(*mixture, form))
    expected = reference.em_step(values, *mixture, form, weights)
    for ours, theirs in zip((*step[:2], full_matrices(step)), expected, strict=False):
        assert_allclose(ours[0], theirs, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("n_events", "p"), [(1, 1), (385, 3), (30_001, 6)])
def test_scores_match_reference(rng, form, frozen, n_events, p):
    proportions, means, covariances = reference.random_mixture(rng, 4, p, form)
    values = reference.draw(rng, n_events, proportions, means, covariances)
    events = Events.plain(values, rng.uniform(0.1, 2, n_events))
    proportions *= 0.4 if frozen else 1.0
    terms = reference.log_terms(values, proportions, means, covariances)
    if frozen:
        events = events._replace(log_background=-1.4 * p + rng.normal(size=n_events))
        terms = np.column_stack([terms, np.log(0.6) + events.log_background])
    fit = batch_of_one(proportions, means, covariances, form)

    assert_allclose(passes.log_density(events, fit), logsumexp(terms, axis=1), rtol=1e-11)
    expected = events.weights[:, None] * softmax(terms, axis=1)[:, :4]
    assert_allclose(passes.responsibilities(events, fit), expected, rtol=1e-9, atol=1e-100)
    assert_array_equal(passes.likeliest_component(events, fit), terms.argmax(axis=1))


def test_strided_and_read_only_arrays_need_no_other_build(rng):
    values = rng.normal(size=(1000, 4))
    fit = batch_of_one(*reference.random_mixture(rng, 2, 2), "full")
    expected = passes.log_density(Events.plain(values[:, ::2].copy()), fit)
    assert all(array.flags.writeable for array in fit)
    fit.means.setflags(write=False)
    assert_array_equal(passes.log_density(Events.plain(values[:, ::2]), fit), expected)
