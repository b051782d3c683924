"""The exact step of h1: shrink each variable's means, as a group, to a common centre.

The step minimises  sum_k (m_k - mu_k)' C_k^-1 (m_k - mu_k) / 2 + sum_j g_j |mu_j - c_j|,  with m_k
a component's plain mean, C_k its covariance over its count, and g_j a variable's strength. Since
g |d| is the least value of (|d|^2 / v + g^2 v) / 2 over v >= 0, this is a ridge regression with
one prior variance v_j per variable, and what is left is smooth and convex in v. Unlike coordinate
descent on the means, that problem is not stalled by a nearly singular covariance.

`anchors` are the squared norms of a frozen background's means. They join each group and fix its
centre at 0; without a frozen background they are empty.
"""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.kernels.compiler.jit import allocating, helper
from fastpem.kernels.em.matrices import cholesky, invert_factor
from fastpem.kernels.layout import copy_row

_UNSHRUNK = 1e14  # The prior variance that stands for strength 0, in standardised units.
_MOST_STEPS = 100


@helper
def _pull(targets: Floats, errors: Floats, prior: float, centred: bool) -> tuple[float, float]:
    """One variable's best centre, and the squared pull of its targets on that centre."""
    weighted = total = pull = 0.0
    for k in range(len(targets)):
        weighted += targets[k] / (errors[k] + prior)
        total += 1.0 / (errors[k] + prior)
    centre = weighted / total if centred else 0.0
    for k in range(len(targets)):
        pull += ((targets[k] - centre) / (errors[k] + prior)) ** 2
    return centre, pull


@helper
def shrink_independent(
    targets: Floats, errors: Floats, strengths: Floats, anchors: Floats, means: Floats
) -> None:
    """With diagonal C_k, given as `errors` (K, p), each v_j is a scalar root."""
    centred = len(anchors) == 0
    for j in range(len(strengths)):
        target, error, strength = targets[:, j], errors[:, j], strengths[j]
        anchor = 0.0 if centred or math.isinf(strength) else anchors[j]
        low = high = 0.0
        if strength == 0.0:
            high = _UNSHRUNK
        elif anchor > 0.0 or _pull(target, error, 0.0, centred)[1] > strength**2:
            squares = anchor
            for mean in target:
                squares += mean**2
            high = math.sqrt(squares) / strength
            for _ in range(60):
                middle = (low + high) / 2
                if _pull(target, error, middle, centred)[1] + anchor / middle**2 > strength**2:
                    low = middle
                else:
                    high = middle
        centre = _pull(target, error, high, centred)[0]
        for k in range(len(target)):
            means[k, j] = centre + high / (error[k] + high) * (target[k] - centre)


@allocating
def _whitener(matrix: Floats) -> Floats:
    """W with W'W the inverse. Applied in two halves it keeps digits that the inverse loses."""
    factor, whitener = matrix.copy(), np.zeros(matrix.shape)
    if cholesky(factor):
        invert_factor(factor, whitener)
    return whitener


@allocating
def _times(matrix: Floats, vector: Floats, transposed: bool) -> Floats:
    product = np.zeros(len(vector))
    for i in range(len(vector)):
        for k in range(len(vector)):
            product[i] += (matrix[k, i] if transposed else matrix[i, k]) * vector[k]
    return product


@allocating
def _solve(whitener: Floats, vector: Floats) -> Floats:
    return _times(whitener, _times(whitener, vector, False), True)


@allocating
def _ridge(
    targets: Floats, errors: Floats, priors: Floats, centred: bool
) -> tuple[float, Floats, Floats, Floats]:
    """Solve the ridge regression for given v.

    Returns its misfit, the centre, the pulls u_k = (C_k + diag v)^-1 (m_k - c), and the misfit's
    Hessian in v. Its gradient is -|u_j|^2 / 2.
    """
    n_components, p = targets.shape
    precisions, total, weighted = np.zeros((n_components, p, p)), np.zeros((p, p)), np.zeros(p)
    for k in range(n_components):
        covariance = errors[k].copy()
        for j in range(p):
            covariance[j, j] += priors[j]
        whitener = _whitener(covariance)
        for j in range(p):
            for other in range(p):
                for row in range(max(j, other), p):
                    precisions[k, j, other] += whitener[row, j] * whitener[row, other]
                total[j, other] += precisions[k, j, other]
                weighted[j] += precisions[k, j, other] * targets[k, other]
    centre_whitener = _whitener(total) if centred else np.zeros((p, p))
    centre = _solve(centre_whitener, weighted)

    misfit = 0.0
    pulls, hessian, coupling = np.zeros((n_components, p)), np.zeros((p, p)), np.zeros((p, p))
    for k in range(n_components):
        for j in range(p):
            for other in range(p):
                pulls[k, j] += precisions[k, j, other] * (targets[k, other] - centre[other])
        for j in range(p):
            misfit += pulls[k, j] * (targets[k, j] - centre[j]) / 2
            for other in range(p):
                coupling[j, other] += pulls[k, j] * precisions[k, j, other]
                hessian[j, other] += pulls[k, j] * precisions[k, j, other] * pulls[k, other]
    for j in range(p):  # The centre follows v, which takes curvature away.
        copy_row(_times(centre_whitener, coupling[j], False), coupling[j])
    for j in range(p):
        overlaps = _times(coupling, coupling[j], False)
        for other in range(p):
            hessian[j, other] -= overlaps[other]
    return misfit, centre, pulls, hessian


@helper
def _is_shrunk(strength: float) -> bool:
    return 0.0 < strength < math.inf


@helper
def _prior_cost(priors: Floats, strengths: Floats, anchors: Floats) -> float:
    cost = 0.0
    for j in range(len(priors)):
        if _is_shrunk(strengths[j]):
            cost += strengths[j] ** 2 * priors[j] / 2
            if len(anchors) and anchors[j] > 0.0:
                cost += anchors[j] / priors[j] / 2
    return cost


@allocating
def _newton_step(
    priors: Floats, pulls: Floats, hessian: Floats, strengths: Floats, anchors: Floats
) -> tuple[Floats, float]:
    """A projected Newton step to take off v, and the largest relative violation of optimality."""
    p = len(priors)
    gradient, violation = np.zeros(p), 0.0
    for j in range(p):
        slope = 0.0
        if _is_shrunk(strengths[j]):
            slope = strengths[j] ** 2 / 2
            for pull in pulls[:, j]:
                slope -= pull**2 / 2
            if len(anchors) and anchors[j] > 0.0:
                slope -= anchors[j] / priors[j] ** 2 / 2
                hessian[j, j] += anchors[j] / priors[j] ** 3
            if slope < 0.0 or priors[j] > 0.0:
                violation = max(violation, abs(slope) / strengths[j] ** 2)
        heads_for_zero = slope > 0.0 and slope >= hessian[j, j] * priors[j]
        if heads_for_zero or not _is_shrunk(strengths[j]):
            for other in range(p):
                hessian[j, other] = hessian[other, j] = 0.0
            hessian[j, j] = 1.0
            gradient[j] = priors[j] if heads_for_zero else 0.0
        else:
            hessian[j, j] *= 1.0 + 1e-9  # It may be singular.
            gradient[j] = slope
    return _solve(_whitener(hessian), gradient), violation


@allocating
def shrink_correlated(
    targets: Floats, errors: Floats, strengths: Floats, anchors: Floats, means: Floats
) -> None:
    """With full C_k, given as `errors` (K, p, p), find v by Newton's method from `means`."""
    n_components, p = targets.shape
    centred = len(anchors) == 0
    priors = np.empty(p)
    for j in range(p):
        centre = 0.0
        for mean in means[:, j]:
            centre += centred * (mean - means[0, j]) / n_components
        squares = 0.0 if centred else anchors[j]
        for mean in means[:, j]:
            squares += (mean - centred * means[0, j] - centre) ** 2
        priors[j] = math.sqrt(squares) / strengths[j] if strengths[j] > 0.0 else _UNSHRUNK

    misfit, centres, pulls, hessian = _ridge(targets, errors, priors, centred)
    cost = misfit + _prior_cost(priors, strengths, anchors)
    for _ in range(_MOST_STEPS):
        step, violation = _newton_step(priors, pulls, hessian, strengths, anchors)
        length = 1.0 if violation > 1e-9 else 0.0
        while length > 1e-4:
            trial = np.empty(p)
            for j in range(p):
                trial[j] = max(priors[j] - length * step[j], 0.0)
            solution = _ridge(targets, errors, trial, centred)
            trial_cost = solution[0] + _prior_cost(trial, strengths, anchors)
            if trial_cost < cost:
                priors, cost = trial, trial_cost
                centres, pulls, hessian = solution[1:]
                break
            length /= 2
        else:
            break
    for k in range(n_components):
        for j in range(p):
            means[k, j] = centres[j] + priors[j] * pulls[k, j]
