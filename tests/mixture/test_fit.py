import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture

import fastpem
from fastpem import Mixture, fit_mixture
from fastpem.mixture.starts import k_means_seeds
from tests import reference

FORMS = ["full", "diag", "tied"]


def parameters(fit):
    return fit.mixture.proportions, fit.mixture.means, fit.mixture.covariances


def assert_same(first, second, tolerance=1e-9):
    for ours, theirs in zip(first, second, strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.fixture
def events(rng):
    return reference.draw(rng, 3000, *reference.random_mixture(rng, 3, 4, separation=3))


@pytest.fixture
def start(rng):
    return Mixture(*reference.random_mixture(rng, 3, 4))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_steps", [1, 5])
def test_steps_match_the_reference_and_scikit_learn(rng, events, form, n_steps):
    expected = first = reference.random_mixture(rng, 3, 4, form)
    fit = fit_mixture(events, start=Mixture(*first), covariance=form, tol=0, max_iter=n_steps)
    assert fit.n_iter == n_steps
    for _ in range(n_steps):
        expected = reference.em_step(events, *expected, form)[:3]
    assert_same(parameters(fit), expected)

    def packed(matrices):
        return {"full": matrices, "diag": matrices.diagonal(0, 1, 2), "tied": matrices[0]}[form]

    peer = GaussianMixture(3, covariance_type=form, tol=0, max_iter=n_steps, reg_covar=0)
    peer.set_params(
        weights_init=first[0], means_init=first[1], precisions_init=packed(np.linalg.inv(first[2]))
    )
    with warnings.catch_warnings(action="ignore"):
        peer.fit(events)
    ours = (*parameters(fit)[:2], packed(fit.mixture.covariances), fit.bic)
    assert_same(ours, (peer.weights_, peer.means_, peer.covariances_, peer.bic(events)))


def test_a_start_is_followed_by_exactly_the_passes_asked_for(rng, start):
    events, expected = (
        rng.normal(size=(300, 4)),
        (start.proportions, start.means, start.covariances),
    )
    for _ in range(130):
        expected = reference.em_step(events, *expected, "full")[:3]
    fit = fit_mixture(events, start=start, tol=0, max_iter=130)
    assert (fit.n_iter, fit.converged) == (130, False)
    assert_same(parameters(fit), expected, 1e-7)


def test_a_start_is_matched_by_name(events, start):
    table = dict(zip("abcd", events.T, strict=True))
    named = Mixture(start.proportions, start.means, start.covariances, list("abcd"))
    fit = fit_mixture(table, variables=list("dcba"), start=named, tol=0, max_iter=2)
    expected = fit_mixture(events, start=start, tol=0, max_iter=2)
    assert_allclose(fit.mixture.means[:, ::-1], expected.mixture.means)


@pytest.mark.parametrize("form", FORMS)
def test_integer_weights_are_repeated_rows(rng, events, start, form):
    repeats = rng.integers(0, 4, len(events))
    options = {"start": start, "covariance": form, "tol": 0, "max_iter": 20}
    weighted = fit_mixture(events, weights=repeats, **options)
    assert_same(parameters(weighted), parameters(fit_mixture(events.repeat(repeats, 0), **options)))


def test_pairs_of_opposite_weights_change_nothing(rng, events, start):
    extra = 3 * rng.normal(size=(200, 4))
    weights = np.repeat([1, 1, -1], [len(events), 200, 200])
    options = {"start": start, "tol": 0, "max_iter": 20}
    fit = fit_mixture(np.vstack([events, extra, extra]), weights=weights, **options)
    assert_same(parameters(fit), parameters(fit_mixture(events, **options)))


def test_rows_of_zero_weight_change_nothing(rng):
    events = np.append(rng.normal(0, 1e-3, 1000) + np.arange(1000) % 2, np.full(1500, -999.0))
    fit = fit_mixture(events, 2, weights=events > -999, rng=0)
    assert fit.log_likelihood == pytest.approx(fit_mixture(events[:1000], 2, rng=0).log_likelihood)


def test_the_scale_of_weights_does_not_matter(rng, events):
    plain = fit_mixture(events, rng=0)
    for weight in (1.0, 1e-4):
        assert fit_mixture(events, weights=np.full(len(events), weight), rng=0).bic == plain.bic
    weights = rng.exponential(size=len(events))
    fit = fit_mixture(events, 3, weights=1e-4 * weights, rng=0)
    effective = weights * weights.sum() / (weights**2).sum()
    assert fit.log_likelihood == pytest.approx(effective @ fit.mixture.logpdf(events))


def test_float32_keeps_a_small_variance_on_a_large_mean(rng):
    fit = fit_mixture(rng.normal(91188, 2, 50_000).astype(np.float32), 1)
    assert fit.mixture.covariances.item() == pytest.approx(4, rel=0.03)


@pytest.mark.parametrize("factor", [1000, 1e-5])
def test_units_do_not_matter(events, factor):
    units = np.array([1, factor, 1, 1])
    plain, scaled = (fit_mixture(x, rng=0).mixture for x in (events, events * units))
    pairing = scaled.predict(plain.means * units)
    assert_array_equal(pairing[plain.predict(events)], scaled.predict(events * units))
    assert_allclose(scaled.covariances[pairing], plain.covariances * np.outer(units, units), 1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_very_narrow_clusters_keep_their_widths(rng, form):
    events = rng.normal(0, 1e-4, (2000, 1)) + (rng.random((2000, 1)) < 0.4)
    fit = fit_mixture(events, 2, covariance=form, rng=0)
    assert_allclose(np.sqrt(fit.mixture.covariances.ravel()), 1e-4, rtol=0.08)
    assert_allclose(fit.mixture.logpdf(events), reference.log_density(events, *parameters(fit)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_components", [2, None])
@pytest.mark.parametrize("shape", [(1000, 1), (20_000, 3)])
def test_one_wild_event_does_not_widen_the_rest(rng, form, n_components, shape):
    events = rng.normal(size=shape)
    events[17] = 1e8
    fit = fit_mixture(events, n_components, covariance=form, rng=0)
    assert fit.mixture.n_components == 2
    bulk = fit.mixture.covariances[fit.mixture.proportions.argmax()]
    assert_allclose(bulk, np.eye(shape[1]), atol=0.12)
    expected = reference.log_density(events, *parameters(fit))
    assert_allclose(fit.mixture.logpdf(events), expected, rtol=1e-6)


def test_a_small_bump_in_a_million_events_converges(rng):
    events = np.append(rng.normal(size=995_000), rng.normal(2, 0.1, 5000))
    poor = Mixture([0.9, 0.1], [[0], [1]], [[[1]], [[1]]])
    fit = fit_mixture(events, start=poor)
    assert fit.converged
    assert fit.mixture.proportions.min() == pytest.approx(0.005, abs=0.0008)


def test_starts_often_find_a_small_bump_in_a_million_events(rng):
    """The bump is faint in the subsamples of the starts, so about one seed in three misses it."""
    events = np.append(rng.normal(size=995_000), rng.normal(2, 0.1, 5000))
    fits = [fit_mixture(events, 2, rng=seed) for seed in range(8)]
    assert sum(abs(fit.mixture.proportions.min() - 0.005) < 0.0008 for fit in fits) >= 3


@pytest.mark.parametrize(("form", "count"), [("tied", 24), ("diag", 26), ("full", 44)])
def test_parameter_counts(events, form, count):
    assert fit_mixture(events, 3, covariance=form, rng=0).n_parameters == count


def test_sorted_events_reach_the_same_optimum(rng):
    events = reference.draw(rng, 200_000, *reference.random_mixture(rng, 5, 3, separation=3))
    shuffled, in_order = (
        fit_mixture(x, 5, rng=0) for x in (events, events[events[:, 0].argsort()])
    )
    assert in_order.log_likelihood == pytest.approx(shuffled.log_likelihood, abs=0.1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("penalty", [None, "auto"])
def test_degenerate_events_give_a_usable_fit(rng, form, penalty):
    x = rng.normal(size=300)
    cases = [(rng.integers(3, size=300), 5), (np.column_stack([x, x, x**2]), 2), (x[:2], None)]
    for events, n_components in cases:
        fit = fit_mixture(events, n_components, covariance=form, penalty=penalty, rng=0)
        assert np.isfinite(fit.mixture.logpdf(events)).all()
        assert fit.log_likelihood == pytest.approx(fit.mixture.logpdf(events).sum(), abs=0.05)


@pytest.mark.parametrize("size", [200, 5000])
def test_rounding_does_not_buy_components(rng, size):
    events = np.append(rng.normal(55, 6, size), rng.normal(80, 6, size)).round()
    fit = fit_mixture(events, rng=0)
    assert_allclose(np.sort(fit.mixture.means.ravel()), [55, 80], atol=1.5)


@pytest.mark.parametrize("form", FORMS)
def test_bic_finds_the_number_of_components(rng, form):
    truth = reference.random_mixture(rng, 6, 3, form, separation=4)
    events = reference.draw(rng, 6000, *truth)
    fit = fit_mixture(events, covariance=form, rng=0)
    assert fit.mixture.n_components == 6
    assert fit.log_likelihood > reference.log_density(events, *truth).sum()
    assert fit.log_likelihood == pytest.approx(fit.mixture.logpdf(events).sum(), rel=1e-12)
    assert fit.bic == min(c.bic for c in fit.candidates if not c.collapsed)
    chosen = fit_mixture(events, [9, 2, 6], covariance=form, rng=0)
    assert [c.n_components for c in chosen.candidates] == [2, 6, 9]


def test_starts_differ(rng, events):
    assert len(np.unique(np.sort(k_means_seeds(events, 6, 8, rng)[:, :, 0]), axis=0)) == 8


def test_momentum_reaches_the_optimum_in_fewer_passes(rng):
    events = np.append(rng.normal(size=30_000), rng.normal(1.2, 0.7, 10_000))
    start = Mixture([0.5, 0.5], [[-1], [1]], [[[1]], [[1]]])
    fast = fit_mixture(events, start=start)
    plain = fit_mixture(events, start=start, tol=0, max_iter=3 * fast.n_iter)
    assert fast.converged
    assert fast.log_likelihood > plain.log_likelihood - 0.01


def test_memory_does_not_grow_with_components(rng):
    events = rng.normal(size=(200_000, 4))
    start = Mixture(*reference.random_mixture(rng, 64, 4))
    tracemalloc.start()
    fit_mixture(events, start=start, tol=0, max_iter=2).mixture.logpdf(events)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * len(events) * 8 / 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "whole numbers from 1"),
        ({"n_components": 2.5}, "whole numbers from 1"),
        ({"n_components": 5000}, "3,000 events"),
        ({"covariance": "spherical"}, "`covariance` must be"),
        ({"tol": -1}, "`tol`"),
        ({"max_iter": 1.5}, "`max_iter`"),
        ({"start": "k-means"}, "fastpem.Mixture"),
        ({"start": fastpem.Mixture([1.0], [[0]], [[[1]]])}, "has the variables"),
        ({"start": Mixture([1.0], [[0] * 4], [np.eye(4)]), "n_components": 2}, "1 components"),
    ],
)
def test_bad_options_are_refused(events, options, message):
    with pytest.raises(ValueError, match=message):
        fit_mixture(events, **options)


@pytest.mark.parametrize(("form", "p"), [("full", 12), ("diag", 60), ("tied", 30)])
@pytest.mark.parametrize("seed", range(3))
def test_many_clusters_in_many_variables_are_all_found(form, p, seed):
    rng = np.random.default_rng(seed)
    truth = reference.random_mixture(rng, 10, p, form, separation=1.5)
    events = reference.draw(rng, 12_000, *truth)
    best = fit_mixture(events, start=Mixture(*truth), covariance=form).log_likelihood
    assert fit_mixture(events, 10, covariance=form, rng=seed).log_likelihood > best - 1


@pytest.mark.parametrize("n_components", [4, None])
def test_a_cluster_too_rare_for_the_small_subsample_is_found(rng, n_components):
    centres = np.array([[0, 0], [5, 0], [0, 5], [7, 7]])
    events = rng.normal(size=(200_000, 2)) + centres.repeat([70_000, 70_000, 59_900, 100], axis=0)
    fit = fit_mixture(events, n_components, rng=0)
    assert fit.mixture.n_components == 4
    assert fit.mixture.proportions.min() * len(events) == pytest.approx(100, abs=10)


def test_models_that_stop_early_are_ranked_as_converged_ones_are(rng):
    """The third component is barely worth its price, and no subsample shows it."""
    events = rng.normal(size=300_000) + np.repeat([0, 6, 7.6], [150_000, 143_000, 7000])
    fit = fit_mixture(events, range(1, 6), rng=0)
    bics = [fit_mixture(events, count, rng=0).bic for count in (2, 3)]
    assert bics[1] < bics[0] - 10
    assert fit.bic == pytest.approx(bics[1], abs=1)


def test_starts_that_break_down_raise_no_warning(rng):
    events = rng.normal(size=(100, 5))
    events[0] = 1e30
    assert np.isfinite(fit_mixture(events, 2, max_iter=10**30, rng=0).log_likelihood)
