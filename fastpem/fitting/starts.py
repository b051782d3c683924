"""Starting points for a mixture: fresh ones, and ones grown from a smaller fit."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.fitting.em import run_em
from fastpem.fitting.likelihood import OneSample
from fastpem.fitting.maximise import Floor
from fastpem.kernels import passes
from fastpem.kernels.estimates import plain_estimates
from fastpem.kernels.layout import ABSENT, Events, Parameters
from fastpem.model.forms import Form, full_matrices

_SEEDING_EVENTS = 1024
_LLOYD_STEPS = 4
_REMOTE = 50.0  # Standardised units.
_INSERTION_TRIALS = 24
_INSERTION_PASSES = 8
_INSERTION_SHRINKS = np.array([0.4, 0.4, 0.1, 0.01])  # Of the parent's covariance.


def draw_rows(events: Events, size: int, rng: np.random.Generator) -> Integers:
    """Rows from all over the events, in order, with probabilities that follow |weight|."""
    places = (np.arange(size) + rng.random(size)) / size
    if not len(events.weights):
        rows = (places * len(events.values)).astype(np.intp)
    else:
        cumulative = np.abs(events.weights)
        np.cumsum(cumulative, out=cumulative)
        rows = np.searchsorted(cumulative, places * cumulative[-1], side="right")
    return np.minimum(rows, len(events.values) - 1)


def wild_rows(events: Events) -> Integers:
    """Each variable's extreme events if they are remote. A start must meet them, or never cope."""
    rows = []
    for column, centre, scale in zip(events.columns, events.centre, events.scale, strict=True):
        distances = events.values[:, column] - centre
        extremes = (distances.argmin(), distances.argmax())
        rows += [row for row in extremes if abs(distances[row]) > _REMOTE * scale]
    return np.unique(np.array(rows, dtype=np.intp))


def subsample(
    events: Events, size: int, rng: np.random.Generator, including: Integers | None = None
) -> Events:
    """About `size` events that stand for all, or all if there are not many more."""
    if len(events.values) <= 1.5 * size:
        return events
    drawn = draw_rows(events, size, rng)
    drawn = drawn if including is None else np.append(drawn, including)
    rows, repeats = np.unique(drawn, return_counts=True)
    weights = ABSENT
    if len(events.weights):
        weights = np.sign(events.weights[rows]) * repeats
        weights *= weights.sum() / (weights**2).sum()
    return Events.plain(events.standardised(rows), weights)


def single_gaussian(events: Events, form: Form, floor: Floor) -> Parameters:
    p = len(events.columns)
    one = np.ones((1, 1))
    start = Parameters(one, np.zeros((1, 1, p)), form.from_variances(np.ones((1, 1, p)), one))
    return run_em(OneSample(events), floor, start, max_iter=2, tol=0).parameters


def fresh_starts(
    events: Events,
    n_components: int,
    n_starts: int,
    form: Form,
    floor: Floor,
    rng: np.random.Generator,
) -> Parameters:
    """Starts from k-means, which finds groups that differ in place, and starts that share a mean,
    which find groups that differ in shape."""
    whole = single_gaussian(events, form, floor)
    n_concentric = 0 if form.shared else n_starts // 2
    batches = [_k_means_starts(events, n_components, n_starts - n_concentric, whole, form, rng)]
    if n_concentric:
        batches.append(_concentric_starts(whole, n_components, n_concentric, form, rng))
    return floor.raised(Parameters.join(batches))


def _k_means_starts(
    events: Events,
    n_components: int,
    n_starts: int,
    whole: Parameters,
    form: Form,
    rng: np.random.Generator,
) -> Parameters:
    size = min(len(events.values), max(_SEEDING_EVENTS, 16 * n_components))
    points = events.standardised(np.append(draw_rows(events, size, rng), wild_rows(events)))
    seeds = np.array([_spread_seeds(points, n_components, rng) for _ in range(n_starts)])
    seeds[0] = _principal_seeds(points, n_components)

    # Lloyd's step is an E-step with narrow spheres, of which only the means are kept.
    proportions = np.full((n_starts, n_components), 1 / n_components)
    spheres = np.full((n_starts, n_components, 1, points.shape[1]), 1e-3)
    cells, sample = Parameters(proportions, seeds, spheres), Events.plain(points)
    for _ in range(_LLOYD_STEPS):
        moments = plain_estimates(passes.sufficient_statistics(sample, cells), cells)
        cells = cells._replace(means=moments.means)
    within = (moments.variances * moments.proportions[:, :, None]).sum(axis=1, keepdims=True)
    within = np.where(within > 0, within, whole.variances).repeat(n_components, axis=1)
    proportions = (moments.proportions + 0.1 * proportions) / 1.1
    return Parameters(proportions, moments.means, form.from_variances(within, proportions))


def _spread_seeds(points: Floats, n_seeds: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++: each seed is the best of a few, drawn far from the earlier ones."""
    seeds = np.empty((n_seeds, points.shape[1]))
    distances = np.full(len(points), np.inf)
    trials = rng.integers(len(points), size=1)
    for index in range(n_seeds):
        offsets = points - points[trials, None]
        nearest = np.minimum(distances, np.einsum("tnp,tnp->tn", offsets, offsets))
        choice = nearest.sum(axis=1).argmin()
        seeds[index], distances = points[trials[choice]], nearest[choice]
        cumulative = distances.cumsum()
        trials = np.searchsorted(cumulative, rng.random(3) * cumulative[-1])
    return seeds


def _principal_seeds(points: Floats, n_seeds: int) -> Floats:
    """Seeds along the widest direction. Among many variables, single events are mostly noise."""
    centre = points.mean(axis=0)
    offsets = points - centre
    along = offsets[:, 0] + offsets.sum(axis=1)
    for _ in range(20):  # Power iteration.
        direction = np.einsum("n,np->p", along, offsets)
        direction /= np.sqrt((direction**2).sum()) or 1.0
        along = np.einsum("p,np->n", direction, offsets)
    return centre + np.outer(np.linspace(along.min(), along.max(), n_seeds + 2)[1:-1], direction)


def _concentric_starts(
    whole: Parameters, n_components: int, n_starts: int, form: Form, rng: np.random.Generator
) -> Parameters:
    """Each component gets the moments of a small random sample from the single Gaussian."""
    p = whole.means.shape[2]
    size = 8 if form.diagonal else 2 * p + 2
    draws = rng.standard_normal((n_starts, n_components, size, p))
    if form.diagonal:
        draws *= np.sqrt(whole.covariances)
        covariances = (whole.covariances + (draws**2).mean(axis=2, keepdims=True)) / 2
    else:
        draws = draws @ np.linalg.cholesky(full_matrices(whole)[0, 0]).T
        covariances = draws.swapaxes(2, 3) @ draws / size
    proportions = np.full((n_starts, n_components), 1 / n_components)
    return Parameters(proportions, whole.means + draws.mean(axis=2) / 2, covariances)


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
    n_trials = max(_INSERTION_TRIALS, 3 * n_new)
    points = events.standardised(draw_rows(events, n_trials, rng))
    parents = passes.responsibilities(Events.plain(points), smaller).argmax(axis=1)
    shrinks = rng.choice(_INSERTION_SHRINKS, size=n_trials)
    covariances = smaller.covariances[0, parents % smaller.covariances.shape[1], None]
    if not form.shared:
        shrinks **= min(1.0, 2 / points.shape[1])  # Many variables multiply up a small volume.
        covariances = covariances * shrinks[:, None, None, None]
    shares = 0.2 * smaller.proportions[0, parents] * shrinks
    trials = run_em(
        OneSample(events._replace(log_background=passes.log_density(events, smaller))),
        floor,
        floor.raised(Parameters(shares[:, None], points[:, None], covariances)),
        max_iter=_INSERTION_PASSES,
    )
    sizes = trials.parameters.proportions[:, 0] * events.total_weight
    thin = sizes < form.fewest_events(points.shape[1])
    order = np.lexsort((-trials.objective, thin))
    # Trials of one parent tend to find the same thing, so the best of each parent goes first.
    repeats = np.ones(n_trials, dtype=bool)
    repeats[np.unique(parents[order], return_index=True)[1]] = False
    new = trials.parameters.take(order[np.argsort(repeats, kind="stable")][:n_new])

    shares = np.clip(new.proportions.T, 1e-6, 0.5 / n_new)
    if not form.shared:
        covariances = np.concatenate([smaller.covariances, new.covariances.swapaxes(0, 1)], axis=1)
    return Parameters(
        np.concatenate([smaller.proportions * (1 - shares.sum()), shares], axis=1),
        np.concatenate([smaller.means, new.means.swapaxes(0, 1)], axis=1),
        smaller.covariances if form.shared else covariances,
    )


def merged(fit: Parameters, form: Form) -> Parameters:
    """A lone fit with one component less: the two that are most alike become one."""
    shares, means = fit.proportions[0], fit.means[0]
    variances = np.broadcast_to(fit.variances[0], means.shape)
    first, second = np.triu_indices(len(shares), 1)
    total = shares[first] + shares[second]
    a, b = (shares[first] / total)[:, None], (shares[second] / total)[:, None]
    gaps = means[first] - means[second]
    joint = a * variances[first] + b * variances[second] + a * b * gaps**2
    loss = np.log(joint) - a * np.log(variances[first]) - b * np.log(variances[second])
    pair = (total * loss.sum(axis=1)).argmin()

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
