import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastpem import Mixture, Penalty, datasets, fit_mixture
from tests import reference

PAIRINGS = [
    ("tied", Penalty(means=12)),
    ("diag", Penalty(means=12, variances=6)),
    ("full", Penalty(means=12, eigenvalues=4)),
]


@pytest.fixture
def events(rng):
    """Two clusters in the first two of six variables, standardised."""
    values = rng.normal(size=(600, 6))
    values[:250, :2] += [4, -3]
    return (values - values.mean(axis=0)) / values.std(axis=0)


@pytest.mark.parametrize(("form", "penalty"), PAIRINGS)
def test_the_penalised_objective_never_falls(rng, events, form, penalty):
    start, weights = Mixture(*reference.random_mixture(rng, 3, 6, form)), rng.random(len(events))
    weights *= weights.sum() / (weights**2).sum()
    centre = np.average(events, axis=0, weights=weights)
    events = (events - centre) / np.sqrt(np.average((events - centre) ** 2, 0, weights))
    objectives = []
    for n_steps in range(25):
        options = {"covariance": form, "penalty": penalty, "tol": 0, "max_iter": n_steps}
        mixture = fit_mixture(events, weights=weights, start=start, **options).mixture
        means, variances = mixture.means, mixture.covariances.diagonal(axis1=1, axis2=2)
        objectives.append(
            weights @ reference.log_density(events, mixture.proportions, means, mixture.covariances)
            - penalty.means * np.linalg.norm(means - means.mean(axis=0), axis=0).sum()
            - penalty.variances * np.abs(np.log(variances)).sum()
            - penalty.eigenvalues * variances.sum()
        )
    assert np.diff(objectives).min() > -1e-8
    assert objectives[-1] > objectives[1] + 1


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
@pytest.mark.parametrize("strength", [0, 1e-9])
def test_no_strength_gives_the_plain_fit(rng, events, form, strength):
    start = Mixture(*reference.random_mixture(rng, 2, 6))
    plain, penalised = (
        fit_mixture(events, start=start, covariance=form, penalty=penalty, tol=0, max_iter=10)
        for penalty in (None, Penalty(means=strength))
    )
    assert_allclose(penalised.mixture.means, plain.mixture.means, atol=1e-8)
    assert_allclose(penalised.mixture.covariances, plain.mixture.covariances, atol=1e-8)


def test_strong_penalties_remove_every_variable(events):
    penalty = Penalty(means=1e4, variances=1e4)
    fit = fit_mixture(5 + 2 * events, 2, covariance="diag", penalty=penalty, rng=0)
    assert fit.selected_variables == ()
    assert_allclose(fit.mixture.means, 5)
    assert_allclose(fit.mixture.covariances, [4 * np.eye(6)] * 2)


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
@pytest.mark.parametrize("automatic", [True, False])
def test_noise_variables_are_removed(events, form, automatic):
    given = Penalty(means=60, variances=60 * (form == "diag"))
    n_components, penalty = (None, "auto") if automatic else (2, given)
    fit = fit_mixture(events, n_components, covariance=form, penalty=penalty, rng=0)
    assert (fit.mixture.n_components, fit.selected_variables) == (2, (0, 1))
    assert_allclose(fit.mixture.covariances[:, 2:], [np.eye(6)[2:]] * 2, atol=1e-12)
    assert fit.log_likelihood == pytest.approx(fit.mixture.logpdf(events).sum())
    if automatic:  # Refitted without shrinkage.
        gap = events[:250, 0].mean() - events[250:, 0].mean()
        assert np.ptp(fit.mixture.means[:, 0]) == pytest.approx(gap, abs=0.02)


def test_a_variable_that_differs_only_in_correlation_is_kept(rng):
    events = rng.normal(size=(1000, 3))
    events[:, 1] = 0.3 * events[:, 1] + np.where(rng.random(1000) < 0.5, 1, -1) * events[:, 0]
    assert fit_mixture(events, 2, penalty="auto", rng=0).selected_variables == (0, 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_posters_experiment(seed):
    train, test = (datasets.poster_subspaces(rng=[seed, part]) for part in range(2))
    penalties = (None, Penalty(eigenvalues=1), Penalty(means=100, eigenvalues=1))
    counts = [fit_mixture(train.events, 2, penalty=each, rng=0).n_parameters for each in penalties]
    assert counts == [89, 76, 68]
    fit = fit_mixture(train.events, penalty="auto", rng=0)
    assert (sorted(fit.ranks), fit.n_parameters) == ([4, 6], 68)
    assert (fit.mixture.means == fit.mixture.means[0]).all()
    assert np.mean(fit.mixture.predict(test.events) == test.labels) in (0, 1)


def test_noisy_trailing_eigenvalues_are_pooled():
    events = datasets.poster_subspaces(noise=0.05, rng=0).events
    fit = fit_mixture(events, 2, penalty="auto", rng=0)
    assert (sorted(fit.ranks), fit.n_parameters) == ([4, 6], 70)
    assert fit_mixture(events, 2, rng=0).ranks == (8, 8)


@pytest.mark.parametrize("variance", [1, 2])
def test_clusters_among_more_variables_than_events(variance):
    events, labels = datasets.sparse_clusters(variance=variance, rng=0)
    fit = fit_mixture(events, covariance="diag", penalty="auto", rng=0)
    selected = np.array(fit.selected_variables)
    assert (selected < 21).sum() >= 18
    assert (selected >= 21).sum() <= 13
    assert abs(np.corrcoef(fit.mixture.predict(events), labels)[0, 1]) > 0.9


@pytest.mark.parametrize(
    ("form", "penalty", "message"),
    [
        ("full", Penalty(variances=1), "acts on diagonal"),
        ("tied", Penalty(variances=1), "acts on diagonal"),
        ("diag", Penalty(eigenvalues=1), "acts on full"),
        ("tied", Penalty(eigenvalues=1), "acts on full"),
        ("full", "lasso", "must be"),
        ("full", 1.0, "must be"),
    ],
)
def test_meaningless_combinations_are_refused(events, form, penalty, message):
    with pytest.raises(ValueError, match=message):
        fit_mixture(events, covariance=form, penalty=penalty)


@pytest.mark.parametrize("strength", [-1, np.nan, np.inf, "1"])
def test_bad_strengths_are_refused(strength):
    with pytest.raises(ValueError, match="`means`"):
        Penalty(means=strength)


@pytest.mark.parametrize("form", ["diag", "tied", "full"])
def test_the_short_path_of_ample_events_finds_the_structure(rng, form):
    values = rng.normal(size=(12_000, 4))
    values[:5000, 0] += 4
    fit = fit_mixture(values, [1, 2], covariance=form, penalty="auto", rng=0)
    assert fit.selected_variables == (0,)
    assert_allclose(np.sort(fit.mixture.means[:, 0]), [0, 4], atol=0.1)
    assert fit.bic < fit_mixture(values, 2, covariance=form, rng=0).bic
