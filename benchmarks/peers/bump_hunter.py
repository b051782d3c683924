"""`search_sidebands` on one variable, beside pyBumpHunter over a fitted background."""

import contextlib
import io
import time
from functools import partial

import numpy as np
from pyBumpHunter import BumpHunter1D
from sklearn.linear_model import PoissonRegressor

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.sidebands import masses

N_EVENTS, MASS, N_TOYS = 20_000, 1600, 199
EDGES = np.geomspace(1000, 5000, 161)  # Bins of 1%.
SIGNALS = {"narrow": (0.007, 65), "medium": (0.02, 115), "wide": (0.04, 180), "none": (0.02, 0)}


def ours(values, seed):
    """A refusal counts as a miss."""
    try:
        return fastpem.search_sidebands(values, 0, n_toys=N_TOYS, rng=seed).p_value
    except ValueError:
        return 1.0


def bump_hunter(values, seed, edges=EDGES, n_toys=N_TOYS):
    """Windows of up to 12 bins, and a fitted cubic in log-log, as a dijet function."""
    counts = np.histogram(values, edges)[0]
    powers = np.linspace(-1, 1, len(counts))[:, None] ** [1, 2, 3]
    fitted = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(powers, counts).predict(powers)
    hunter = BumpHunter1D(
        rang=edges[[0, -1]], bins=edges, width_max=12, npe=n_toys, nworker=1, seed=seed
    )
    with contextlib.redirect_stdout(io.StringIO()):
        hunter.bump_scan(counts, fitted, is_hist=True)
    return hunter.global_Pval


def experiment(test, name, seed):
    (width, n_signal), rng = SIGNALS[name], np.random.default_rng([seed, 19])
    values = np.append(masses(rng, N_EVENTS), rng.normal(MASS, width * MASS, rng.poisson(n_signal)))
    started = time.perf_counter()
    return test(values, seed) <= 0.05, time.perf_counter() - started


if __name__ == "__main__":
    options = arguments(__doc__, 100, SIGNALS)
    print_row("width", "fastpem: power", "pyBumpHunter")
    for name in options.names:
        both = (
            over_seeds(partial(experiment, test, name), options.seeds)
            for test in (ours, bump_hunter)
        )
        print_row(name, *("{:.2f} in {:.2f} s".format(*np.mean(own, axis=0)) for own in both))
