import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastpem import Penalty, fit_background


def skewed(rng, n):
    """A gamma variable, one that depends on it without correlation, and an independent one."""
    x = rng.gamma(3, 2, n)
    return np.column_stack([x, rng.normal(0, np.sqrt(x)), rng.random(n)])


def test_density_and_samples_are_in_the_users_units(rng):
    background, fresh = fit_background(skewed(rng, 50_000), rng=0), skewed(rng, 5000)
    truth = stats.gamma(3, scale=2).logpdf(fresh[:, 0])
    truth += stats.norm(0, np.sqrt(fresh[:, 0])).logpdf(fresh[:, 1])
    assert np.mean(truth - background.logpdf(fresh)) == pytest.approx(0, abs=0.02)
    for drawn, real in zip(background.sample(5000, rng=1).T, fresh.T, strict=True):
        assert stats.ks_2samp(drawn, real).pvalue > 1e-3


def test_only_independent_variables_are_removed(rng):
    events = skewed(rng, 20_000)
    assert fit_background(events, rng=0).fit.selected_variables == (0, 1)
    assert fit_background(events, 3, penalty=None, rng=0).fit.selected_variables == (0, 1, 2)
    assert fit_background(events, 3, penalty=Penalty(means=400), rng=0).mixture.n_components == 3
    events[:, 1] = rng.normal(5, 3, len(events))
    assert fit_background(events, transform="standardize", rng=0).fit.selected_variables == (0, 2)


def test_a_tied_value_scores_its_probability(rng):
    background = fit_background(rng.poisson(2, 100_000), rng=0)
    assert_allclose(background.logpdf(np.arange(6)), stats.poisson(2).logpmf(range(6)), atol=0.05)


def test_standardising_alone_gives_a_gaussian(rng):
    events = rng.normal(100, 7, 2000)
    background = fit_background(events, 1, transform="standardize")
    assert_allclose(background.logpdf(events), stats.norm(*stats.norm.fit(events)).logpdf(events))


def test_negative_weights_are_subtracted(rng):
    wanted, unwanted = skewed(rng, 30_000), rng.normal([6, 0, 0.5], [1, 1, 0.1], (20_000, 3))
    weights = np.repeat([1, 1, -1], [30_000, 10_000, 10_000])
    weighted = fit_background(np.vstack([wanted, unwanted]), weights=weights, rng=0)
    fresh = skewed(rng, 5000)
    loss = fit_background(wanted, rng=0).logpdf(fresh) - weighted.logpdf(fresh)
    assert loss.mean() < 0.03


def test_it_keeps_its_own_events(rng):
    events = skewed(rng, 500)
    background, original = fit_background(events, rng=0), events.copy()
    events[:] = 0
    assert_array_equal(background.simulation.values, original)


def test_a_bad_transform_is_refused(rng):
    with pytest.raises(ValueError, match="`transform` must be"):
        fit_background(skewed(rng, 50), transform="standardise")
