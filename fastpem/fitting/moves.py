"""Starts made from another fit, by inserting, splitting or merging components."""

import numpy as np

from fastpem.fitting.em import Stopping, run_em
from fastpem.fitting.likelihood import OneSample
from fastpem.fitting.maximise import Floor
from fastpem.fitting.subsamples import draw_rows
from fastpem.kernels import passes
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import Form, full_matrices

_INSERTION_TRIALS = 32
_FIRST_ROUND, _SECOND_ROUND = Stopping(max_iter=3), Stopping(max_iter=8)
_UNEXPLAINED = (
    0.01  # The share of events, of the least density, on which a quarter of trials start.
)
_INSERTION_SHRINKS = np.array([0.4, 0.4, 0.1, 0.01])  # Of the parent's covariance.
_SPLIT = 0.7  # Each half moves by so many of its parent's standard deviations.


def grown_start(
    events: Events,
    smaller: Parameters,
    n_components: int,
    form: Form,
    floor: Floor,
    rng: np.random.Generator,
) -> Parameters:
    """Add components to a lone fit where it leaves the most unexplained.

    Trial components start on random events, and are fitted with the smaller mixture frozen.
    """
    n_new = n_components - smaller.means.shape[1]
    n_trials = max(_INSERTION_TRIALS, 4 * n_new)
    log_density = passes.log_density(events, smaller)
    n_unexplained = int(_UNEXPLAINED * len(log_density))
    unexplained = log_density.argpartition(n_unexplained)[: n_unexplained + 1]
    rows = draw_rows(events, n_trials - n_trials // 4, rng), rng.choice(unexplained, n_trials // 4)
    points = events.standardised(np.concatenate(rows))
    parents = passes.likeliest(Events.plain(points), smaller)
    shrinks = rng.permutation(np.resize(_INSERTION_SHRINKS, n_trials))
    covariances = smaller.covariances[0, parents % smaller.covariances.shape[1], None]
    if not form.shared:
        shrinks **= min(1.0, 2 / points.shape[1])  # Many variables multiply up a small volume.
        covariances = covariances * shrinks[:, None, None, None]
    shares = 0.2 * smaller.proportions[0, parents] * shrinks
    new = floor.raised(Parameters(shares[:, None], points[:, None], covariances))
    frozen = OneSample(events._replace(log_background=log_density))
    least_share = form.fewest_events(points.shape[1]) / events.total_weight
    for stopping, n_best in ((_FIRST_ROUND, max(n_trials // 4, 2 * n_new)), (_SECOND_ROUND, n_new)):
        trials = run_em(frozen, floor, new, stopping)
        order = np.lexsort((-trials.objective, trials.parameters.proportions[:, 0] < least_share))
        # Trials of one parent tend to find the same thing, so the best of each parent goes first.
        repeats = np.ones(len(order), dtype=bool)
        repeats[np.unique(parents[order], return_index=True)[1]] = False
        best = order[np.argsort(repeats, kind="stable")][:n_best]
        new, parents = trials.parameters.take(best), parents[best]

    shares = np.clip(new.proportions.T, 1e-6, 0.5 / n_new)
    if not form.shared:
        covariances = np.concatenate([smaller.covariances, new.covariances.swapaxes(0, 1)], axis=1)
    return Parameters(
        np.concatenate([smaller.proportions * (1 - shares.sum()), shares], axis=1),
        np.concatenate([smaller.means, new.means.swapaxes(0, 1)], axis=1),
        smaller.covariances if form.shared else covariances,
    )


def split_starts(fit: Parameters, n_starts: int, form: Form) -> Parameters:
    """A lone fit with one component more: in each start, a bulky one is cut across its length."""
    variances, axes = np.linalg.eigh(full_matrices(fit)[0])
    parents = np.argsort(-fit.proportions[0] * variances[:, -1])[:n_starts]
    offsets = _SPLIT * np.sqrt(variances[parents, -1:]) * axes[parents, :, -1]
    each, n_components = np.arange(len(parents)), fit.means.shape[1]
    sources = np.column_stack([np.tile(np.arange(n_components), (len(parents), 1)), parents])
    proportions, means = fit.proportions[0, sources], fit.means[0, sources]
    covariances = fit.covariances[0, sources[:, :1] if form.shared else sources]
    between = offsets[:, None] ** 2 if form.diagonal else offsets[:, None] * offsets[..., None]
    for half, sign in ((parents, -1), (-1, 1)):
        proportions[each, half] /= 2
        means[each, half] += sign * offsets
        if not form.shared:
            covariances[each, half] -= between
    return Parameters(proportions, means, covariances)


def merged(fit: Parameters, form: Form, rank: int = 0) -> Parameters:
    """A lone fit with one component less: the most alike pair, or one of lower `rank`, merges."""
    shares, means = fit.proportions[0], fit.means[0]
    variances = np.broadcast_to(fit.variances[0], means.shape)
    first, second = np.triu_indices(len(shares), 1)
    total = shares[first] + shares[second]
    a, b = (shares[first] / total)[:, None], (shares[second] / total)[:, None]
    gaps = means[first] - means[second]
    joint = a * variances[first] + b * variances[second] + a * b * gaps**2
    loss = np.log(joint) - a * np.log(variances[first]) - b * np.log(variances[second])
    pair = (total * loss.sum(axis=1)).argsort()[rank]

    kept, gone, a, b, gap = first[pair], second[pair], a[pair, 0], b[pair, 0], gaps[pair]
    shares, means, covariances = (array[0].copy() for array in fit)
    shares[kept], means[kept] = total[pair], means[kept] - b * gap
    if not form.shared:
        between = gap**2 if form.diagonal else np.outer(gap, gap)
        covariances[kept] = a * covariances[kept] + b * covariances[gone] + a * b * between
        covariances = np.delete(covariances, gone, axis=0)
    return Parameters(
        np.delete(shares, gone)[None], np.delete(means, gone, axis=0)[None], covariances[None]
    )
