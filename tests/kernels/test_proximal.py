"""Each proximal step against a general optimiser of the objective that it claims to minimise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar

from fastpem import Penalty
from fastpem.em.constraints import Floor
from fastpem.em.shrinkage import Shrinkage
from fastpem.kernels.layout import Parameters
from fastpem.model.forms import form_named, full_matrices
from fastpem.model.structure import Structure
from tests import reference

SIZE = 60.0


def shrink(rng, form, strengths, anchors=(), n_pooled=0, n_components=3, p=4):
    """Random estimates, the covariances before the step, and the step's result."""
    proportions, means, scatters = reference.random_mixture(rng, n_components, p, form)
    means *= [1, 0.3, 0.1, 0.02][:p]
    current = reference.random_mixture(rng, n_components, p, form)
    estimates, before = (
        Parameters(proportions[None], m[None], form_named(form).pack(c[None], proportions[None]))
        for m, c in ((means, scatters), current[1:])
    )
    structure = Structure.free(form_named(form), n_components, p)
    structure.n_pooled[:] = n_pooled
    constraint = Shrinkage(Floor(np.full(p, 1e-10)), strengths, structure, np.array(anchors, float))
    result = constraint.apply(estimates, before, np.array([SIZE]), np.arange(1))
    offsets = means - result.means[0]
    scatters = scatters + offsets[:, :, None] * offsets[:, None]
    counts = SIZE * proportions
    return counts, means, current[2], reference.in_form(scatters, counts, form), result


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
@pytest.mark.parametrize("strength", [0.5, 5.0, 15.0])
@pytest.mark.parametrize("anchors", [(), (0.0, 0.3, 0.0, 0.0)])
def test_h1(rng, form, strength, anchors):
    counts, targets, covariances, _, result = shrink(rng, form, Penalty(means=strength), anchors)
    precisions = np.linalg.inv(covariances) * counts[:, None, None]

    def cost(flat, smoothing=0.0):
        means = flat.reshape(targets.shape)
        offsets = means if anchors else means - means.mean(axis=0)
        norms = np.sqrt((offsets**2).sum(axis=0) + np.array(anchors or 0.0) + smoothing**2)
        misfit = np.einsum("ki,kij,kj", means - targets, precisions, means - targets) / 2
        return misfit + strength * norms.sum()

    optimum = targets.ravel()
    for smoothing in (1e-1, 1e-2, 1e-3, 1e-4, 1e-5):  # Real differences would span the smoothing.
        optimum = minimize(cost, optimum, (smoothing,), jac="cs", tol=1e-10).x
    assert cost(result.means.ravel()) <= cost(optimum) + 1e-9
    assert_allclose(result.means.ravel(), optimum, atol=2e-4)


def test_h1_merges_means_exactly(rng):
    means = shrink(rng, "full", Penalty(means=15.0))[-1].means[0]
    assert (means[:, 3] == means[0, 3]).all()
    assert np.ptp(means[:, 0]) > 0.1


@pytest.mark.parametrize("strength", [0.5, 3.0, 50.0])
def test_h2(rng, strength):
    counts, _, _, scatters, result = shrink(rng, "diag", Penalty(means=2.0, variances=strength))
    for (k, j), variance in np.ndenumerate(result.variances[0]):

        def cost(log, count=counts[k], scatter=scatters[k, j, j]):
            return count * (log + scatter * np.exp(-log)) / 2 + strength * abs(log)

        optimum = minimize_scalar(cost, bounds=(-8, 8), options={"xatol": 1e-10}).x
        assert np.log(variance) == pytest.approx(optimum, abs=1e-6)


@pytest.mark.parametrize("strength", [0.3, 20.0])
@pytest.mark.parametrize("n_pooled", [0, 2])
def test_h3(rng, strength, n_pooled):
    penalty = Penalty(means=2.0, eigenvalues=strength)
    counts, _, _, scatters, result = shrink(rng, "full", penalty, n_pooled=n_pooled, p=3)

    def covariance(flat):
        if n_pooled:  # One free direction over a sphere.
            return np.outer(flat[:3], flat[:3]) + flat[3] ** 2 * np.eye(3)
        return flat.reshape(3, 3) @ flat.reshape(3, 3).T

    for count, scatter, found in zip(counts, scatters, full_matrices(result)[0], strict=True):

        def cost(flat, count=count, scatter=scatter):
            matrix = covariance(flat)
            misfit = np.linalg.slogdet(matrix)[1] + np.trace(np.linalg.solve(matrix, scatter))
            return count * misfit / 2 + strength * np.trace(matrix)

        start = np.array([0.3, 0.2, 0.1, 0.7]) if n_pooled else np.eye(3).ravel()
        assert_allclose(found, covariance(minimize(cost, start, jac="3-point").x), atol=1e-5)


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
def test_strength_zero_is_the_plain_step(rng, form):
    _, targets, _, scatters, result = shrink(rng, form, Penalty())
    assert_allclose(result.means[0], targets, atol=1e-10)
    assert_allclose(full_matrices(result)[0], scatters, atol=1e-10)
