"""The Higgs boson's local significance and strength, beside a direct fit and beside pyhf."""

import numpy as np
import pyhf
from scipy import optimize, stats

import fastpem
from benchmarks.studies.common import arguments, print_row
from benchmarks.studies.public_data import four_leptons, higgs_bosons


def direct_significance(simulation, data, centre, width):
    """A Gaussian over the simulation in bins of 1 GeV, with free sizes."""
    edges = np.arange(np.floor(simulation["invMass"].min()), 201)
    counts = np.histogram(data["invMass"], edges)[0]
    background = np.histogram(simulation["invMass"], edges, weights=simulation["weight"])[0]
    ratios = (
        np.diff(stats.norm.cdf(edges, centre, width)) / background.clip(1e-9) * background.sum()
    )
    best = optimize.minimize_scalar(lambda f: -counts @ np.log1p(f * (ratios - 1)), bounds=(0, 0.5))
    return np.sqrt(-2 * best.fun)


def compared(seed):
    """Our local Z and the direct one; our strength and its error; pyhf's in two binnings."""
    samples, signal = four_leptons(), higgs_bosons()
    result = fastpem.search(*samples, variables=["invMass"], weights="weight", n_toys=0, rng=seed)
    (found,), predicted = result.signal.components, signal["weight"].sum()
    direct = direct_significance(*samples, found.location["invMass"], found.width["invMass"])
    ours = np.array([found.n_signal, np.ptp(result.signal.n_signal_interval) / 2]) / predicted
    theirs = []
    for variable in (None, "invMass"):
        workspace = fastpem.to_pyhf(result, *samples, signal, variable=variable, rng=seed)
        model = workspace.model()
        theirs.append(pyhf.infer.mle.fit(workspace.data(model), model)[model.config.poi_index])
    return result.local_significance, direct, *ours, *theirs


if __name__ == "__main__":
    print_row("local Z", "direct", "strength", "error", "pyhf, in the score", "in the mass")
    for seed in arguments(__doc__, 3).seeds:
        print_row(*(f"{figure:.2f}" for figure in compared(seed)))
