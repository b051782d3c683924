"""The optimum and the CPU time of fits that have many local optima. Needs FASTPEM_DATA.

The study uses public calls alone, so it also runs on another release. To judge a change to the
starts, run it with `--save FILE` before the change and with `--against FILE` after it.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import h5py
import numpy as np

import fastpem
from benchmarks.studies import public_data
from benchmarks.suite.events import random_mixture
from fastpem import datasets, fit_background, fit_mixture

NOTABLE = 2.0  # A difference in BIC, which is 1 in log-likelihood.


def clusters(n_events, p, count, separation, form="full"):
    return lambda rng: random_mixture(p, count, rng, form, separation).sample(n_events, rng=rng)


def tiny_cluster(rng):
    far = rng.normal(size=3)
    small = rng.normal(6 * far / np.linalg.norm(far), 0.5, (60, 3))
    return rng.permutation(np.vstack([clusters(60_000, 3, 3, 1.5)(rng), small]))


def narrow_peak(rng):
    peak = rng.normal(rng.uniform(-2, 2), 0.05, 400)
    return rng.permutation(np.append(rng.normal(size=50_000), peak))


def concentric(n_events, p):
    return lambda rng: clusters(n_events, p, 3, 0)(rng) * rng.choice([1, 1.5], (n_events, 1))


def outliers(rng):
    events = clusters(20_000, 3, 4, 2)(rng)
    events[:100] *= 10
    events[100] = 1e6
    return events


def rounded(rng):
    events = clusters(4000, 2, 4, 2.5)(rng)
    events[:, 0] = (2 * events[:, 0]).round()
    return events


def weighted(rng):
    weights = rng.lognormal(0, 1, 20_000) * rng.choice([1, -1], 20_000, p=[0.9, 0.1])
    return clusters(20_000, 4, 5, 1.5)(rng), weights


def among_noise(n_events, form):
    def draw(rng):
        return np.hstack([clusters(n_events, 3, 3, 2, form)(rng), rng.normal(size=(n_events, 5))])

    return draw


@cache
def real_events(name):
    if name == "Z":
        return public_data.z_bosons()[["pt1", "eta1", "phi1", "pt2", "eta2", "phi2"]].to_numpy()
    if name == "dijets":
        return public_data.olympics_published()[1]
    if name == "dark matter":  # The last column has the weights.
        table = public_data.dark_matter()[0].loc[["WZ", "ZZ"]]
        return table[["lead_lep_pt", "mll", "ETmiss", "dRll", "totalWeight"]].to_numpy()
    paths = sorted(public_data.folder("nplm_dimuon").glob("*.h5"))[:20]
    return np.vstack([h5py.File(path)["HLF"][:, :6] for path in paths]).astype(float)


def real(name, n_events):
    def draw(rng):
        events = rng.choice(real_events(name), n_events, replace=False)
        return (events[:, :-1].copy(), events[:, -1]) if name == "dark matter" else events

    return draw


def poster(rng):
    return datasets.poster_subspaces(rng=rng).events


def sparse(rng):
    return datasets.sparse_clusters(rng=rng).events


DIAG, TIED, AUTO = {"covariance": "diag"}, {"covariance": "tied"}, {"penalty": "auto"}
MIXTURES = {  # How to draw the events, the number of components, and options.
    "100 events": (clusters(100, 2, 2, 2), 2, {}),
    "100 events, BIC": (clusters(100, 2, 3, 3), None, {}),
    "500 events": (clusters(500, 3, 4, 1.5), 4, {}),
    "separated": (clusters(20_000, 6, 4, 4), 4, {}),
    "separated, BIC": (clusters(5000, 3, 6, 5), None, {}),
    "overlapping": (clusters(20_000, 4, 6, 1), 6, {}),
    "overlapping, BIC": (clusters(30_000, 8, 8, 1), None, {}),
    "20 clusters": (clusters(10_000, 3, 20, 4), 20, {}),
    "tiny cluster": (tiny_cluster, 4, {}),
    "tiny cluster, BIC": (tiny_cluster, None, {}),
    "narrow peak": (narrow_peak, 2, {}),
    "concentric": (concentric(3000, 5), 3, {}),
    "concentric, BIC": (concentric(3000, 5), None, {}),
    "outliers": (outliers, 6, {}),
    "ties, BIC": (rounded, None, {}),
    "weights": (weighted, 5, {}),
    "30 variables": (clusters(1500, 30, 3, 0.5), 3, {}),
    "diagonal": (clusters(10_000, 20, 10, 0.7, "diag"), 10, DIAG),
    "diagonal, BIC": (clusters(5000, 5, 6, 1.5, "diag"), None, DIAG),
    "diagonal, 200 variables": (clusters(150, 200, 3, 0.3, "diag"), 3, DIAG),
    "tied": (clusters(10_000, 10, 8, 0.8, "tied"), 8, TIED),
    "tied, BIC": (clusters(5000, 5, 5, 1.5, "tied"), None, TIED),
    "tied, 60 variables": (clusters(600, 60, 3, 0.4, "tied"), 3, TIED),
    "poster": (poster, 2, {}),
    "poster, auto": (poster, None, AUTO),
    "sparse, auto": (sparse, None, DIAG | AUTO),
    "noise, auto": (among_noise(1000, "full"), 3, AUTO),
    "noise, diagonal, auto": (among_noise(15_000, "diag"), 3, DIAG | AUTO),
    "Z": (real("Z", 10_000), 8, {}),
    "Z, BIC": (real("Z", 1500), None, {}),
    "dijets": (real("dijets", 40_000), 6, {}),
    "dijets, diagonal": (real("dijets", 10_000), 10, DIAG),
    "dimuons": (real("dimuons", 20_000), 8, {}),
    "dimuons, tied": (real("dimuons", 10_000), 6, TIED),
    "dark matter": (real("dark matter", 15_000), 5, {}),
    "dark matter, BIC": (real("dark matter", 3000), None, {}),
}
BACKGROUNDS = {
    "background, 1,000 events": (clusters(1000, 4, 3, 1.5), None, {}),
    "background, clusters": (clusters(20_000, 3, 5, 1.5), None, {}),
    "background, 24 variables": (clusters(10_000, 24, 4, 0.5), None, {}),
    "background, Z": (real("Z", 8000), None, {}),
    "background, dijets": (real("dijets", 30_000), None, {}),
    "background, dijets, tied": (real("dijets", 5000), None, TIED),
    "background, dimuons": (real("dimuons", 15_000), 10, {}),
    "background, dark matter": (real("dark matter", 15_000), None, {}),
}
PROBLEMS = MIXTURES | BACKGROUNDS


def experiment(name, seed):
    """The criterion that the fit minimises, and its CPU time."""
    draw, n_components, options = PROBLEMS[name]
    drawn = draw(np.random.default_rng([seed, *name.encode()]))
    events, weights = drawn if isinstance(drawn, tuple) else (drawn, None)
    call = fit_mixture if name in MIXTURES else fit_background
    began = time.process_time()
    fit = call(events, n_components, weights=weights, rng=seed, progress=False, **options)
    seconds = time.process_time() - began
    if isinstance(fit, fastpem.Background):
        return fit.fit.bic, seconds
    return fit.bic + next(c.surcharge for c in fit.candidates if c.bic == fit.bic), seconds


def comparison(results, earlier):
    """The numbers of better and of worse fits, the median change in BIC, and the ratio of times."""
    changes = results[..., 0] - earlier[..., 0]
    ratios = results[..., 1].sum(axis=-1) / earlier[..., 1].sum(axis=-1)
    counts = (changes < -NOTABLE).sum(), (changes > NOTABLE).sum()
    return *counts, f"{np.median(changes):+.1f}", f"{np.exp(np.log(ratios).mean()):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the problems with one in their name")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path, help="a file saved with the same seeds")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.draws)
    earlier = json.loads(options.against.read_text()) if options.against else {}

    def print_row(*cells):
        print("", *cells, "", sep=" | ", flush=True)

    changes = ("better", "worse", "median change", "time ratio") if earlier else ()
    print_row("problem", "mean BIC", "CPU ms", *changes)
    results = {}
    for name in ("overlapping", "poster, auto"):  # The first fits compile or load the kernels.
        experiment(name, 0)
    for name in PROBLEMS:
        if not options.words or any(word in name for word in options.words):
            found = results[name] = np.array([experiment(name, seed) for seed in seeds])
            changes = comparison(found, np.array(earlier[name])) if earlier else ()
            print_row(
                name, f"{found[:, 0].mean():.1f}", f"{1e3 * found[:, 1].mean():.1f}", *changes
            )
    if earlier:
        both = (np.array([each[name] for name in results]) for each in (results, earlier))
        print_row("all", "", "", *comparison(*both))
    if options.save:
        options.save.write_text(json.dumps({name: results[name].tolist() for name in results}))


if __name__ == "__main__":
    main()
