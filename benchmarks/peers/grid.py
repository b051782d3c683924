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
    return [Cell("passes", f, 10**6, *shape, n_passes=20) for f in FORMS for shape in SHAPES]


def scoring(seed):
    tasks = ("logpdf", "predict", "sample")
    return [Cell(task, "full", 10**6, *shape) for task in tasks for shape in SHAPES]


def selection(seed):
    return [Cell("select", "full", n_events, 8, 12) for n_events in (10**5, 10**6)]


def grid(seed):
    rng = np.random.default_rng(seed)
    cells = [
        Cell(task, str(rng.choice(FORMS)), *shape, _separation(shape[1], rng))
        for shape in _EDGES
        for task in ("passes", "fit")
    ]
    for (task, extra), n_cells in _DRAWN.items():
        for index in range(n_cells):
            shape = _drawn_shape(rng)
            cells.append(Cell(task, FORMS[index % 3], *shape, _separation(shape[1], rng), extra))
    return cells


def _drawn_shape(rng):
    while True:
        n_events, p, k = np.exp(rng.uniform(np.log([100, 1, 1]), np.log([3e6, 100, 64]))).round()
        if 10 * k * (p + 1) <= n_events and n_events * k * (p * p + 50) <= _MOST_WORK:
            return int(n_events), int(p), int(k)


def _separation(p, rng):
    """Typical pairs of means are 3 or 10 standard deviations apart."""
    return float(rng.choice([3, 10]) / np.sqrt(2 * p))
