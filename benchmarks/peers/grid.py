"""The jobs that are compared: the fixed ones of the headline, and a grid that a seed draws."""

import numpy as np

from benchmarks.peers.cells import Cell

FORMS = ("full", "diag", "tied")
SHAPES = ((2, 5), (8, 8), (24, 12))

# Events, variables and components: the ends of each range, and what lies between.
_EDGES = [
    (100, 1, 1),
    (100, 2, 2),
    (1_000, 100, 2),
    (100_000, 100, 4),
    (100_000, 3, 64),
    (10_000_000, 1, 2),
    (10_000_000, 4, 1),
]
_REAL = [("full", 5_000, 5, 4), ("diag", 100_000, 6, 12), ("full", 300_000, 6, 8)]
_MOST_WORK = 2e9  # Events × components × variables², so that the peers finish.
_DRAWN = {
    ("passes", ""): 6,
    ("passes", "weighted"): 3,
    ("passes", "penalised"): 3,
    ("fit", ""): 12,
    ("logpdf", ""): 3,
    ("predict", ""): 3,
    ("sample", ""): 3,
}


def passes(seed):
    return [
        Cell("passes", form, 10**6, p, k, _separation(3, p), n_passes=20)
        for form in FORMS
        for p, k in SHAPES
    ]


def scoring(seed):
    tasks = ("logpdf", "predict", "sample")
    return [Cell(task, "full", 10**6, *shape) for task in tasks for shape in SHAPES]


def selection(seed):
    return [Cell("select", "full", n_events, 8, 12) for n_events in (10**5, 10**6)]


def real(seed):
    """Needs FASTPEM_DATA."""
    return [
        Cell(task, form, n_events, p, k, is_real=True)
        for task in ("passes", "fit", "logpdf")
        for form, n_events, p, k in _REAL
    ]


def grid(seed):
    rng = np.random.default_rng(seed)
    cells = [
        _cell(task, str(rng.choice(FORMS)), shape, rng)
        for shape in _EDGES
        for task in ("passes", "fit")
    ]
    for (task, extra), n_cells in _DRAWN.items():
        for index in range(n_cells):
            cells.append(
                _cell(task, FORMS[index % 3], _drawn_shape(rng), rng)._replace(extra=extra)
            )
    return cells


def _drawn_shape(rng):
    while True:
        n_events, p, k = np.exp(rng.uniform(np.log([100, 1, 1]), np.log([3e6, 100, 64]))).round()
        if 10 * k * (p + 1) <= n_events and n_events * k * (p * p + 50) <= _MOST_WORK:
            return int(n_events), int(p), int(k)


def _cell(task, form, shape, rng):
    """Armadillo and mclust skip passes once converged, so those jobs must not converge early."""
    distance = 3 if task == "passes" else rng.choice([3, 6, 10])
    n_passes = 10 if shape[2] > 1 else 2
    return Cell(task, form, *shape, _separation(distance, shape[1]), n_passes=n_passes)


def _separation(distance, p):
    """That which puts typical pairs of means so many standard deviations apart."""
    return float(distance / np.sqrt(2 * p))
