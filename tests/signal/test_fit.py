import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import norm

from fastpem import Penalty, datasets, fit_background, fit_joint, fit_signal


def standard_error(signal):
    return np.ptp(signal.n_signal_interval) / 2


@pytest.fixture(scope="module")
def poster():
    return datasets.poster_anomaly(rng=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("penalty", ["auto", None, Penalty(means=20, eigenvalues=20)])
def test_the_posters_first_example(seed, penalty):
    simulation, data, is_signal = datasets.poster_anomaly(rng=seed)
    background = fit_background(simulation, transform="standardize", rng=0)
    signal = fit_signal(data, background, penalty=penalty, rng=0)
    assert (background.mixture.n_components, len(signal.components)) == (5, 1)
    binomial = np.sqrt(0.05 * 0.95 / len(data))
    assert abs(signal.fraction - 0.05) < 3 * binomial
    gaussian = fit_signal(data, background, 1, penalty=penalty, rng=0)
    assert standard_error(gaussian) / len(data) == pytest.approx(binomial, rel=0.2)
    assert gaussian.components[0].location == pytest.approx({0: 1.5, 1: 4.0}, abs=0.2)
    widths = np.ptp(np.percentile(data[is_signal], [16, 84], axis=0), axis=0) / 2
    assert_allclose(list(gaussian.components[0].width.values()), widths, atol=0.08)


def test_the_fit_maximises_the_likelihood(rng):
    background = fit_background(rng.normal(size=100_000), 1, transform="standardize")
    data = np.append(rng.normal(size=4800), rng.normal(1.5, 0.2, 200))
    signal, density = fit_signal(data, background, rng=0), np.exp(background.logpdf(data))

    def cost(point):
        return -np.log((1 - point[0]) * density + point[0] * norm.pdf(data, *point[1:])).sum()

    best = minimize(cost, [0.04, 1.5, 0.2], method="Nelder-Mead", tol=1e-7)
    assert signal.fraction == pytest.approx(best.x[0], rel=0.01)
    probes = np.linspace(1.2, 1.8, 5)
    expected = norm.logpdf(probes, *best.x[1:]) - background.logpdf(probes)
    assert_allclose(signal.log_ratio(probes), expected, atol=0.03)
    assert signal.signal_probability(data).sum() == pytest.approx(signal.n_signal, rel=0.01)

    def profile(count):
        fit = minimize(lambda shape: cost([count / 5000, *shape]), best.x[1:], method="Nelder-Mead")
        return fit.fun - best.fun

    assert_allclose([profile(end) for end in signal.n_signal_interval], 0.5, atol=0.06)


def test_the_background_is_unchanged(poster):
    background = fit_background(poster.simulation, rng=0)
    before = copy.deepcopy(background)
    assert fit_signal(poster.data, background, rng=0).background is background
    assert_array_equal(background.logpdf(poster.data), before.logpdf(poster.data))


def test_separate_signals_are_separate_components(rng):
    data = rng.exponential(size=(10_000, 3))
    data[:300, :2] = rng.normal([1, 2], 0.1, (300, 2))
    data[300:450, :2] = rng.normal([3, 0.5], 0.1, (150, 2))
    background = fit_background(rng.exponential(size=(50_000, 3)), rng=0)
    signal = fit_signal(data, background, rng=0)
    assert [c.n_signal for c in signal.components] == pytest.approx([300, 150], rel=0.15)
    assert [c.location[0] for c in signal.components] == pytest.approx([1, 3], abs=0.05)
    assert signal.selected_variables == (0, 1)
    assert list(signal.variable_ranking.items())[-1] == (2, 0.0)
    for count in (1, 3):
        assert len(fit_signal(data, background, count, rng=0).components) == count


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
@pytest.mark.parametrize("penalty", ["auto", None, Penalty(means=5)])
def test_the_joint_fit_of_the_posters_first_example(poster, form, penalty):
    options = {"covariance": form, "transform": "standardize", "penalty": penalty}
    signal = fit_joint(poster.simulation[:6000], poster.data, **options, rng=0)
    assert abs(signal.n_signal - 250) < 3 * standard_error(signal) < 75
    if form == "tied":
        assert_allclose(signal.mixture.covariances[0], signal.background.mixture.covariances[0])


def test_the_joint_fit_beats_the_frozen_one_on_both_samples(poster):
    simulation, options = poster.simulation[:2000], {"transform": "standardize", "penalty": None}

    def log_likelihood(signal):
        ratios = 1 - signal.fraction + signal.fraction * np.exp(signal.log_ratio(poster.data))
        both = np.vstack([simulation, poster.data])
        return signal.background.logpdf(both).sum() + np.log(ratios).sum()

    frozen = fit_signal(poster.data, fit_background(simulation, 5, **options, rng=0), 1, rng=0)
    joint = fit_joint(simulation, poster.data, 5, 1, **options, rng=0)
    assert log_likelihood(joint) > log_likelihood(frozen) + 5


@pytest.mark.parametrize("penalty", ["auto", Penalty(means=150)])
def test_a_signal_in_a_variable_that_the_background_removed(rng, poster, penalty):
    simulation = np.column_stack([poster.simulation, rng.normal(size=(20_000, 2))])
    data = np.column_stack(
        [poster.data[~poster.is_signal], rng.normal(size=(5000, 2))[~poster.is_signal]]
    )
    data[:200, 3] = rng.normal(2.5, 0.2, 200)
    options = {"transform": "standardize", "rng": 0}
    assert fit_background(simulation, **options).fit.selected_variables == (0, 1)
    signal = fit_joint(simulation, data, penalty=penalty, **options)
    assert signal.selected_variables == (0, 1, 3)
    assert next(iter(signal.variable_ranking)) == 3
    assert signal.components[0].location[3] == pytest.approx(2.5, abs=0.1)


def test_the_noise_of_a_small_simulation_is_no_further_signal(rng):
    for _ in range(6):
        simulation = rng.normal(size=1000)
        data = np.append(rng.normal(size=3000), rng.normal(1, 0.2, 600))
        signal = fit_joint(simulation, data, rng=rng)
        assert len(signal.components) == 1
        assert abs(signal.n_signal - 600) < 3.5 * standard_error(signal)


def test_a_mixture_is_no_background(poster):
    with pytest.raises(ValueError, match="fit_background"):
        fit_signal(poster.data, fit_background(poster.simulation, 1).mixture)
