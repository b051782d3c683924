import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

from fastpem import Mixture
from tests import reference


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
@pytest.mark.parametrize("removed", [False, True])
def test_scores_match_scipy(rng, form, removed):
    proportions, means, covariances = reference.random_mixture(rng, 4, 5, form)
    if removed:
        means[:, 1], covariances[:, 1], covariances[:, :, 1], covariances[:, 1, 1] = 7, 0, 0, 2
    events = reference.draw(rng, 700, proportions, means, covariances)
    terms = reference.log_terms(events, proportions, means, covariances)
    mixture = Mixture(proportions, means, covariances)
    expected = reference.log_density(events, proportions, means, covariances)
    assert_allclose(mixture.logpdf(events), expected, rtol=1e-12)
    assert_allclose(mixture.responsibilities(events), softmax(terms, axis=1), atol=1e-12)
    assert_array_equal(mixture.predict(events), terms.argmax(axis=1))


def test_a_score_depends_on_the_event_alone(rng):
    mixture = Mixture(*reference.random_mixture(rng, 3, 3))
    events, order = rng.normal(size=(20_000, 3)), rng.permutation(20_000)[:777]
    assert_array_equal(mixture.logpdf(events)[order], mixture.logpdf(events[order]))
    assert mixture.logpdf(events[:0]).shape == (0,)


def test_a_remote_event_has_a_finite_score(rng):
    parameters, far = reference.random_mixture(rng, 3, 2), np.array([[50.0, -50.0], [1e30, 0]])
    assert_allclose(Mixture(*parameters).logpdf(far), reference.log_density(far, *parameters))
    assert_allclose(Mixture(*parameters).responsibilities(far).sum(axis=1), 1)


def test_samples_are_exact_in_size_fresh_and_mixed(rng):
    covariance = [[1, 0.6], [0.6, 2]]
    mixture = Mixture([0.3, 0.7], [[-50, 0], [50, 1]], [np.eye(2), covariance])
    first, second = mixture.sample(20_001, rng=rng), mixture.sample(20_001, rng=rng)
    assert first.shape == (20_001, 2)
    assert not np.isin(first, second).any()
    right = first[:, 0] > 0
    assert np.mean(right[1:] != right[:-1]) == pytest.approx(2 * 0.3 * 0.7, abs=0.02)
    assert_allclose(np.cov(first[right].T), covariance, atol=0.08)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.6], [[0], [1]], [[[1]], [[1]]]), "sum to 1"),
        (([1.0], [0.0], [1.0]), "shapes"),
        (([1.0], [[np.nan]], [[[1]]]), "`means` must be finite"),
        (([1.0], [[0, 0]], [[[1, 2], [2, 1]]]), r"covariances\[0\]"),
        (([1.0], [[0, 0]], [[[1, 0.5], [0, 1]]]), "symmetric"),
        (([1.0], [[0]], [[[1]]], ["a", "b"]), "1 different names"),
    ],
)
def test_bad_parameters_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Mixture(*arguments)


def test_the_wrong_number_of_columns_is_refused():
    with pytest.raises(ValueError, match=r"Expected 2 columns .* found 3"):
        Mixture([1.0], [[0, 0]], [np.eye(2)]).logpdf(np.zeros((4, 3)))


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
@pytest.mark.parametrize("p", [1, 3, 4, 9])
def test_samples_are_gaussian_in_each_component(rng, form, p):
    proportions, means, covariances = reference.random_mixture(rng, 3, p, form, separation=1e4)
    mixture = Mixture(proportions, means, covariances)
    events = mixture.sample(30_001, rng=rng)
    labels = mixture.predict(events)
    assert stats.chisquare(np.bincount(labels), proportions * len(events)).pvalue > 1e-4
    roots = np.linalg.cholesky(covariances)[labels]
    normals = np.linalg.solve(roots, (events - means[labels])[..., None]).ravel()
    assert stats.kstest(normals, "norm").pvalue > 1e-4
    for lag in range(1, 17):  # Numbers that were made together must not show it.
        for power in (1, 2):
            pairs = normals[lag:] ** power, normals[:-lag] ** power
            assert abs(np.corrcoef(*pairs)[0, 1]) < 5 / np.sqrt(len(normals))
    assert mixture.sample(0).shape == (0, p)


def test_a_component_without_a_share_is_never_drawn():
    mixture = Mixture([0, 1, 0], [[-100], [0], [100]], np.ones((3, 1, 1)))
    assert np.abs(mixture.sample(5000, rng=0)).max() < 10


def test_the_size_of_a_sample_is_a_whole_number_of_any_type():
    mixture = Mixture([1], np.zeros((1, 4)), [np.eye(4)])
    assert_array_equal(mixture.sample(np.int16(20_000), rng=0), mixture.sample(20_000, rng=0))
    for size in (-1, 2.5, None):
        with pytest.raises(ValueError, match="`n_events` must be a whole number"):
            mixture.sample(size)


@pytest.mark.parametrize("flaw", [np.nan, np.inf, -np.inf, 1e61, -1e300])
@pytest.mark.parametrize("correlation", [0, 0.5])
@pytest.mark.parametrize("row", [0, 517, 999])
def test_logpdf_refuses_values_out_of_range(flaw, correlation, row, rng):
    covariance = np.array([[1, correlation, 0], [correlation, 1, 0], [0, 0, 1]])
    mixture = Mixture([0.5, 0.5], [[0, 0, 0], [1, 1, 0]], [covariance, covariance])
    for column in range(3):
        events = rng.normal(size=(1000, 3))
        events[row, column] = flaw
        with pytest.raises(ValueError, match=f"Column {column} of the events.* {row}"):
            mixture.logpdf(events)
